"""The `scale` and `binding` subresources."""

from typing import Any

from lagproof.apiserver import selectors, status
from lagproof.apiserver.kinds import BINDING, SCALE, Kind, meta
from lagproof.apiserver.registry import Registry, check_name_matches_url, check_preconditions
from lagproof.apiserver.shape import now
from lagproof.apiserver.status import Json
from lagproof.apiserver.store import Key
from lagproof.apiserver.validation import DNS_SUBDOMAIN, Field

_SCALE_METADATA = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp")


def scale_of(obj: Json) -> Json:
    replicas = obj["spec"]["replicas"]
    return {
        "kind": SCALE.name,
        "apiVersion": SCALE.api_version,
        "metadata": {name: obj["metadata"][name] for name in _SCALE_METADATA},
        "spec": {"replicas": replicas} if replicas else {},
        "status": {
            "replicas": obj["status"].get("replicas", 0),
            "selector": selectors.as_text(obj["spec"]["selector"]),
        },
    }


def rescale(registry: Registry, kind: Kind, key: Key, scale: Json) -> Json:
    metadata = scale["metadata"]
    check_name_matches_url(metadata, key)
    obj = registry.get(kind, key)
    replicas = Field(scale)["spec"]["replicas"]
    replicas.at_least(0)
    if replicas.causes:
        raise SCALE.invalid(key.name, replicas.causes)
    check_preconditions(
        kind, obj, uid=metadata.get("uid"), resource_version=metadata.get("resourceVersion")
    )
    obj["spec"]["replicas"] = replicas.value or 0
    return scale_of(registry.update(kind, key, obj, "scale"))


def scale_as_config(kind: Kind, body: Any) -> Json:
    """An applied Scale as a configuration of the workload, which is what records its owner."""
    metadata = SCALE.decode(body)["metadata"]
    identity = {name: metadata[name] for name in _SCALE_METADATA if name in metadata}
    config: Json = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": identity}
    replicas = Field(body)["spec"]["replicas"]
    return config | {"spec": {"replicas": replicas.value}} if replicas else config


def bind(registry: Registry, kind: Kind, key: Key, body: Any) -> Json:
    """Assign a pod to a node. This is the only way to set `spec.nodeName` after creation."""
    binding = BINDING.decode(body)
    metadata = binding["metadata"]
    check_name_matches_url(metadata, key)
    root = Field(binding)
    target = root["target"]
    target["kind"].one_of("Node")
    if target["name"].required():
        target["name"].matches(DNS_SUBDOMAIN)
    meta.validate_annotations(root["metadata"]["annotations"])
    if root.causes:
        raise BINDING.invalid(key.name, root.causes)

    pod = registry.get(kind, key)
    check_preconditions(
        kind, pod, uid=metadata.get("uid"), resource_version=metadata.get("resourceVersion")
    )
    if why := _why_unbindable(pod):
        raise status.conflict(status.about("", "pods/binding", key.name), why)
    pod["spec"]["nodeName"] = target["name"].value
    if annotations := metadata.get("annotations"):
        pod["metadata"].setdefault("annotations", {}).update(annotations)
    others = [c for c in pod["status"].get("conditions", ()) if c["type"] != "PodScheduled"]
    scheduled = {"type": "PodScheduled", "status": "True", "lastProbeTime": None}
    pod["status"]["conditions"] = [*others, scheduled | {"lastTransitionTime": now()}]
    registry.save(kind, pod)
    return status.success() | {"code": 201}


def _why_unbindable(pod: Json) -> str | None:
    if "deletionTimestamp" in pod["metadata"]:
        return "the pod is being deleted"
    if node := pod["spec"].get("nodeName"):
        return f"the pod is already assigned to node {node!r}"
    if pod["spec"].get("schedulingGates"):
        return "the pod has scheduling gates"
    return None
