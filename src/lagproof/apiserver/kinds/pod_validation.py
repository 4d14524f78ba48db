"""Validation of a pod's spec, limited to the fields that decide how it starts, serves and stops."""

import re
from collections.abc import Collection

from lagproof.apiserver import quantity
from lagproof.apiserver.kinds.pod_defaults import HOOKS, PROBES
from lagproof.apiserver.kinds.pod_shape import VOLUME_SOURCES
from lagproof.apiserver.kinds.scheduling import validate_scheduling
from lagproof.apiserver.validation import (
    DATA_KEY,
    DNS_LABEL,
    DNS_SUBDOMAIN,
    ENV_NAME,
    HEADER_NAME,
    PORT_NAME,
    QUALIFIED_NAME,
    Field,
)

_PROBE_ACTIONS = ("exec", "httpGet", "tcpSocket", "grpc")
_HOOK_ACTIONS = ("exec", "httpGet", "tcpSocket", "sleep")
_PROBE_NUMBERS = (
    "initialDelaySeconds",
    "timeoutSeconds",
    "periodSeconds",
    "successThreshold",
    "failureThreshold",
)
_ENV_SOURCES = ("fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef", "fileKeyRef")
_ENV_FIELD = re.compile(
    r"metadata\.(name|namespace|uid|(labels|annotations)\['.+'\])"
    r"|spec\.(nodeName|serviceAccountName)|status\.(hostIP|podIP)s?"
)


def validate_spec(spec: Field, pvc_names: Collection[str] = ()) -> None:
    spec["restartPolicy"].one_of("Always", "OnFailure", "Never")
    spec["dnsPolicy"].one_of("ClusterFirstWithHostNet", "ClusterFirst", "Default", "None")
    spec["activeDeadlineSeconds"].at_least(1)
    spec["nodeName"].matches(DNS_SUBDOMAIN)
    spec["serviceAccountName"].matches(DNS_SUBDOMAIN)
    spec["hostname"].matches(DNS_LABEL)
    spec["subdomain"].matches(DNS_LABEL)
    validate_scheduling(spec)
    for gate in spec["readinessGates"]:
        gate["conditionType"].matches(QUALIFIED_NAME)

    volumes: set[str] = set()
    for volume in spec["volumes"]:
        _validate_name(volume["name"], volumes)
        _validate_volume(volume)
    volumes.update(pvc_names)

    spec["containers"].required()
    grace = spec["terminationGracePeriodSeconds"].value
    names: set[str] = set()
    for container in (*spec["containers"], *spec["initContainers"]):
        _validate_name(container["name"], names)
        _validate_container(container, volumes)
    for container in spec["containers"]:
        _validate_lifecycle(container, grace)
    for container in spec["initContainers"]:
        if container["restartPolicy"].value == "Always":
            _validate_lifecycle(container, grace)
        else:
            for field in container.given(("lifecycle", *PROBES)):
                field.forbidden("needs restartPolicy: Always in an init container")


def _validate_name(name: Field, seen: set[str]) -> None:
    if name.required():
        name.matches(DNS_LABEL)
        name.unique(seen)


def _validate_container(container: Field, volumes: set[str]) -> None:
    container["image"].required()
    container["imagePullPolicy"].one_of("Always", "IfNotPresent", "Never")
    container["terminationMessagePolicy"].one_of("File", "FallbackToLogsOnError")
    container["restartPolicy"].one_of("Always", "OnFailure", "Never")
    port_names: set[str] = set()
    for port in container["ports"]:
        port["name"].matches(PORT_NAME)
        port["name"].unique(port_names)
        if port["containerPort"].required():
            port["containerPort"].port()
        port["hostPort"].port()
        port["protocol"].protocol()
    for variable in container["env"]:
        _validate_variable(variable)
    for source in container["envFrom"]:
        _validate_env_source(source, container["envFrom"])
    _validate_mounts(container["volumeMounts"], volumes)
    _validate_resources(container["resources"])


def _validate_variable(variable: Field) -> None:
    if variable["name"].required():
        variable["name"].matches(ENV_NAME)
    source = variable["valueFrom"]
    if not source:
        return
    if len(source.given(_ENV_SOURCES)) != 1:
        source.invalid(f"must have exactly one of {', '.join(_ENV_SOURCES)}")
    elif variable["value"]:
        source.invalid("cannot be combined with `value`")
    path = source["fieldRef"]["fieldPath"]
    if source["fieldRef"] and path.required() and not _ENV_FIELD.fullmatch(path.value):
        path.invalid("is not a field that a variable can hold")
    if source["resourceFieldRef"]:
        source["resourceFieldRef"]["resource"].required()
    for reference in source.given(("configMapKeyRef", "secretKeyRef")):
        reference["name"].with_value(reference["name"].value or "").matches(DNS_SUBDOMAIN)
        if reference["key"].required():
            reference["key"].matches(DATA_KEY)


def _validate_env_source(source: Field, sources: Field) -> None:
    source["prefix"].matches(ENV_NAME)
    references = source.given(("configMapRef", "secretRef"))
    if len(references) != 1:
        sources.invalid("each item must have exactly one of configMapRef and secretRef")
    for reference in references:
        if reference["name"].required():
            reference["name"].matches(DNS_SUBDOMAIN)


def _validate_mounts(mounts: Field, volumes: set[str]) -> None:
    paths = set()
    for mount in mounts:
        mount["name"].required()
        if mount["name"].value not in volumes:
            mount["name"].not_found("no volume has this name")
        path = mount["mountPath"]
        if path.required() and path.value in paths:
            path.invalid("must be unique")
        paths.add(path.value)
        # Kubernetes reports these two without the mount's index.
        for inner in mounts.with_value(mount.value).given(("subPath", "subPathExpr")):
            _validate_inner_path(inner)


def _validate_inner_path(path: Field) -> None:
    if path.value.startswith("/") or ".." in path.value.split("/"):
        path.invalid("must be a relative path without '..'")


def _validate_resources(resources: Field) -> None:
    for amounts in resources.given(("limits", "requests")):
        for name, text in amounts.value.items():
            if quantity.amount(text) < 0:
                amounts.entry(name).with_value(text).invalid("must not be negative")
    limits = resources["limits"].value or {}
    for name, text in (resources["requests"].value or {}).items():
        if name in limits and quantity.amount(text) > quantity.amount(limits[name]):
            resources["requests"].with_value(text).invalid(
                f"is over the {name} limit, {limits[name]}"
            )


def _validate_volume(volume: Field) -> None:
    _, *extra_sources = volume.given(VOLUME_SOURCES)  # Defaulting has added one if none was given.
    for extra in extra_sources:
        extra.forbidden("a volume can have only one source")
    for source, name in (
        ("configMap", "name"),
        ("secret", "secretName"),
        ("hostPath", "path"),
        ("persistentVolumeClaim", "claimName"),
    ):
        if volume[source]:
            volume[source][name].required()
    for files in volume.given(("configMap", "secret", "downwardAPI", "projected")):
        _validate_mode(files["defaultMode"])
    for holder in (volume, *volume["projected"]["sources"]):
        for item in (*holder["configMap"]["items"], *holder["secret"]["items"]):
            item["key"].required()
            _validate_file(item)
        for item in holder["downwardAPI"]["items"]:
            _validate_file(item)


def _validate_file(item: Field) -> None:
    _validate_mode(item["mode"])
    if item["path"].required():
        _validate_inner_path(item["path"])


def _validate_mode(mode: Field) -> None:
    if mode and not 0 <= mode.value <= 0o777:
        mode.invalid("must be between 0 and 0777 in octal")


def _validate_lifecycle(container: Field, grace: int) -> None:
    for hook in container["lifecycle"].given(HOOKS):
        _validate_action(hook, _HOOK_ACTIONS, grace)
    for name in PROBES:
        probe = container[name]
        if not probe:
            continue
        _validate_action(probe, _PROBE_ACTIONS, grace)
        for number in probe.given(_PROBE_NUMBERS):
            number.at_least(0)
        own_grace = probe["terminationGracePeriodSeconds"]
        own_grace.at_least(1)
        if name == "readinessProbe":
            if own_grace:
                own_grace.invalid("has no meaning for a readiness probe")
        elif probe["successThreshold"].value != 1:
            probe["successThreshold"].invalid("must be 1")


def _validate_action(handler: Field, actions: tuple[str, ...], grace: int) -> None:
    given = [name for name in actions if handler[name]]
    if not given:
        handler.missing(f"must have one of {', '.join(actions)}")
        return
    first, *extra_actions = given
    for name in extra_actions:
        handler[name].forbidden(f"cannot be combined with {first}")
    action = handler[first]
    match first:
        case "exec":
            action["command"].required()
        case "sleep":
            seconds = action["seconds"].value
            if not 0 <= seconds <= grace:
                why = f"must be between 0 and terminationGracePeriodSeconds ({grace})"
                action.with_value(seconds).invalid(why)
        case "httpGet":
            action["port"].port()
            action["scheme"].one_of("HTTP", "HTTPS")
            for header in action["httpHeaders"]:
                action["httpHeaders"].with_value(header["name"].value).matches(HEADER_NAME)
        case _:
            action["port"].port()
