"""The defaults of a pod's spec, in a pod or in a template."""

from lagproof.apiserver.kinds.meta import set_defaults
from lagproof.apiserver.kinds.pod_shape import VOLUME_SOURCES
from lagproof.apiserver.status import Json

PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
HOOKS = ("postStart", "preStop")


def containers_of(spec: Json) -> list[Json]:
    return [*spec.get("initContainers", ()), *(spec["containers"] or ())]


def default_spec(spec: Json) -> None:
    set_defaults(
        spec,
        restartPolicy="Always",
        terminationGracePeriodSeconds=30,
        dnsPolicy="ClusterFirst",
        schedulerName="default-scheduler",
        securityContext={},
    )
    if account := spec.get("serviceAccountName") or spec.get("serviceAccount"):
        spec.update(serviceAccountName=account, serviceAccount=account)
    for container in containers_of(spec):
        _default_container(container)
    for volume in spec.get("volumes", ()):
        _default_volume(volume)


def _default_container(container: Json) -> None:
    set_defaults(
        container,
        imagePullPolicy=_pull_policy(container.get("image", "")),
        terminationMessagePath="/dev/termination-log",
        terminationMessagePolicy="File",
    )
    for port in container.get("ports", ()):
        port.setdefault("protocol", "TCP")
    for variable in container.get("env", ()):
        _default_field_source(variable.get("valueFrom", {}))
    probes = [container[name] for name in PROBES if name in container]
    for probe in probes:
        set_defaults(
            probe, timeoutSeconds=1, periodSeconds=10, successThreshold=1, failureThreshold=3
        )
    for handler in (*probes, *(container.get("lifecycle", {}).get(name, {}) for name in HOOKS)):
        if "httpGet" in handler:
            set_defaults(handler["httpGet"], path="/", scheme="HTTP")


def _pull_policy(image: str) -> str:
    name, _, digest = image.partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    return "Always" if tag == "latest" or (image and not tag and not digest) else "IfNotPresent"


def _default_field_source(holder: Json) -> None:
    if "fieldRef" in holder:
        holder["fieldRef"].setdefault("apiVersion", "v1")


def _default_volume(volume: Json) -> None:
    if volume.keys().isdisjoint(VOLUME_SOURCES):
        volume["emptyDir"] = {}
    for name in ("configMap", "secret", "downwardAPI", "projected"):
        if name in volume:
            volume[name].setdefault("defaultMode", 0o644)
    for holder in (volume, *volume.get("projected", {}).get("sources", ())):
        for item in holder.get("downwardAPI", {}).get("items", ()):
            _default_field_source(item)
    for source in volume.get("projected", {}).get("sources", ()):
        if "serviceAccountToken" in source:
            source["serviceAccountToken"].setdefault("expirationSeconds", 3600)
