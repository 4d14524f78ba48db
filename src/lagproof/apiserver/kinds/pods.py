"""Pods: the defaults and validation that apply to a pod but not to a pod template."""

from collections.abc import Iterable
from ipaddress import ip_address

from lagproof.apiserver import quantity
from lagproof.apiserver.kinds import meta, pod_shape
from lagproof.apiserver.kinds.kind import Kind
from lagproof.apiserver.kinds.pod_defaults import containers_of, default_spec
from lagproof.apiserver.kinds.pod_validation import validate_spec
from lagproof.apiserver.shape import always, now
from lagproof.apiserver.status import Json
from lagproof.apiserver.validation import Field

_MUTABLE = ("activeDeadlineSeconds", "tolerations", "schedulingGates")


def _default(pod: Json) -> None:
    spec, status = pod["spec"], pod["status"]
    default_spec(spec)
    spec.setdefault("enableServiceLinks", True)
    if spec["terminationGracePeriodSeconds"] < 0:
        spec["terminationGracePeriodSeconds"] = 1
    for container in containers_of(spec):
        resources = container["resources"]
        if "limits" in resources:
            resources["requests"] = resources["limits"] | resources.get("requests", {})
        if spec.get("hostNetwork"):
            for port in container.get("ports", ()):
                port.setdefault("hostPort", port["containerPort"])
    # If podIP and podIPs disagree, podIP wins, since old clients change only that field.
    first = status["podIPs"][0]["ip"] if "podIPs" in status else None
    if address := status.get("podIP", first):
        status["podIP"] = address
        if address != first:
            status["podIPs"] = [{"ip": address}]


def _initial_status(pod: Json) -> Json:
    status: Json = {"phase": "Pending", "qosClass": _qos_class(pod["spec"])}
    if "schedulingGates" in pod["spec"]:
        gated = {"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}
        status["conditions"] = [gated | {"lastProbeTime": None, "lastTransitionTime": now()}]
    return status


def _qos_class(spec: Json) -> str:
    amounts = [
        [
            quantity.amount(container["resources"].get(side, {}).get(name, "0"))
            for side in ("requests", "limits")
        ]
        for container in containers_of(spec)
        for name in ("cpu", "memory")
    ]
    if not any(request or limit for request, limit in amounts):
        return "BestEffort"
    return "Guaranteed" if all(0 < request == limit for request, limit in amounts) else "Burstable"


def _keep_qos_class(pod: Field, old: Json | None, _: Iterable[Json]) -> None:
    if old:
        pod["status"].value.setdefault("qosClass", old["status"]["qosClass"])


def _validate(pod: Field, old: Json | None) -> None:
    spec = pod["spec"]
    if old is None or spec.value != old["spec"]:
        validate_spec(spec)
    if old is None:
        if spec["ephemeralContainers"]:
            spec["ephemeralContainers"].forbidden("cannot be set on a new pod")
        return
    if _immutable_fields(spec.value) != _immutable_fields(old["spec"]):
        spec.forbidden(f"an update may change only images, {', '.join(_MUTABLE)}")
    pod["status"]["qosClass"].unchanged(old["status"]["qosClass"])
    for address in pod["status"]["podIPs"]:
        try:
            ip_address(address["ip"].value)
        except ValueError:
            address.with_value(address["ip"].value).invalid("must be an IP address")


def _immutable_fields(spec: Json) -> Json:
    fixed = {name: value for name, value in spec.items() if name not in _MUTABLE}
    for name in ("containers", "initContainers"):
        fixed[name] = [container | {"image": ""} for container in spec.get(name) or ()]
    return fixed


def _grace_period(pod: Json, requested: int | None) -> int:
    # No kubelet has containers to stop, so none would finish the deletion.
    if "nodeName" not in pod["spec"] or pod["status"].get("phase") in ("Succeeded", "Failed"):
        return 0
    return int(pod["spec"]["terminationGracePeriodSeconds"]) if requested is None else requested


POD = Kind(
    name="Pod",
    plural="pods",
    short_names=("po",),
    categories=("all",),
    subresources=("binding", "eviction", "status"),
    selectors={
        "spec.nodeName": "",
        "spec.restartPolicy": "",
        "spec.schedulerName": "",
        "spec.serviceAccountName": "",
        "spec.hostNetwork": "false",
        "status.phase": "",
        "status.podIP": "",
        "status.nominatedNodeName": "",
    },
    shape=meta.top_level(spec=pod_shape.SPEC, status=pod_shape.STATUS),
    default=_default,
    allocate=_keep_qos_class,
    validate=_validate,
    initial_status=_initial_status,
    status_cannot_change=("ownerReferences", "deletionTimestamp"),
    generation_fields=lambda pod: pod["spec"],
    grace_period=_grace_period,
    returns_deleted=True,
)

BINDING = Kind(
    name="Binding", plural="bindings", shape=meta.top_level(target=always(meta.REFERENCE))
)
