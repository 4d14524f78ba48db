"""Namespaces, nodes and events."""

from collections.abc import Iterable

from lagproof.apiserver.kinds import meta
from lagproof.apiserver.kinds.kind import Kind
from lagproof.apiserver.kinds.scheduling import validate_taints
from lagproof.apiserver.shape import (
    BOOL,
    INT,
    MICRO_TIME,
    OBJECT,
    QUANTITY,
    STR,
    STRINGS,
    TIME,
    ListOf,
    MapOf,
    always,
    struct,
)
from lagproof.apiserver.status import Json
from lagproof.apiserver.validation import DNS_LABEL, PATH_SEGMENT, Field


def _default_namespace(namespace: Json) -> None:
    metadata = namespace["metadata"]
    if "name" in metadata:
        metadata.setdefault("labels", {})["kubernetes.io/metadata.name"] = metadata["name"]
    namespace["status"].setdefault("phase", "Active")


def _set_namespace_finalizer(namespace: Field, old: Json | None, _: Iterable[Json]) -> None:
    """spec.finalizers keeps a deleted namespace until it is empty. Clients cannot change it."""
    namespace.value["spec"] = old["spec"] if old else {"finalizers": ["kubernetes"]}


NAMESPACE = Kind(
    name="Namespace",
    plural="namespaces",
    short_names=("ns",),
    namespaced=False,
    subresources=("status",),
    name_syntax=DNS_LABEL,
    selectors={"status.phase": ""},
    shape=meta.top_level(
        spec=always(struct(finalizers=STRINGS)),
        status=always(struct(phase=STR, conditions=meta.conditions())),
    ),
    default=_default_namespace,
    allocate=_set_namespace_finalizer,
    initial_status=lambda _: {"phase": "Active"},
    delete_collection=False,
)


def _default_node(node: Json) -> None:
    if "capacity" in node["status"]:
        node["status"].setdefault("allocatable", node["status"]["capacity"])


def _validate_node(node: Field, _: Json | None) -> None:
    # Kubernetes reports taints under `metadata`.
    validate_taints(node["metadata"]["taints"].with_value(node["spec"]["taints"].value))


NODE = Kind(
    name="Node",
    plural="nodes",
    short_names=("no",),
    namespaced=False,
    subresources=("status",),
    selectors={"spec.unschedulable": "false"},
    shape=meta.top_level(
        spec=always(
            struct(
                unschedulable=BOOL,
                podCIDR=STR,
                podCIDRs=ListOf(STR, merge_as_set=True),
                providerID=STR,
                taints=ListOf(struct(key=always(STR), value=STR, effect=STR, timeAdded=TIME)),
            )
        ),
        status=always(
            struct(
                phase=STR,
                capacity=MapOf(QUANTITY),
                allocatable=MapOf(QUANTITY),
                conditions=meta.conditions(lastHeartbeatTime=always(TIME)),
                addresses=ListOf(struct(type=always(STR), address=always(STR)), merge_key="type"),
                nodeInfo=OBJECT,
                daemonEndpoints=OBJECT,
            )
        ),
    ),
    default=_default_node,
    validate=_validate_node,
)


def _validate_event(event: Field, _: Json | None) -> None:
    involved = event["involvedObject"]["namespace"]
    # Events about cluster-scoped objects live in `default`.
    if (
        not event["eventTime"]
        and (involved.value or "default") != event["metadata"]["namespace"].value
    ):
        involved.invalid("must be the event's namespace")


EVENT = Kind(
    name="Event",
    plural="events",
    short_names=("ev",),
    name_syntax=PATH_SEGMENT,
    selectors=dict.fromkeys(
        [
            *(f"involvedObject.{name}" for name in meta.REFERENCE.fields),
            "reason",
            "reportingComponent",
            "type",
        ],
        "",
    ),
    shape=meta.top_level(
        involvedObject=always(meta.REFERENCE),
        related=meta.REFERENCE,
        type=STR,
        reason=STR,
        message=STR,
        action=STR,
        count=INT,
        source=always(struct(component=STR, host=STR)),
        firstTimestamp=always(TIME),
        lastTimestamp=always(TIME),
        eventTime=always(MICRO_TIME),
        series=struct(count=INT, lastObservedTime=always(MICRO_TIME)),
        reportingComponent=always(STR),
        reportingInstance=always(STR),
    ),
    validate=_validate_event,
    create_on_update=True,
)
