"""StatefulSets, and the ControllerRevisions that hold their history and that of DaemonSets."""

from lagproof.apiserver.kinds import meta, templates
from lagproof.apiserver.kinds.kind import Kind
from lagproof.apiserver.kinds.persistent_volume_claims import PVC, validate_pvc_spec
from lagproof.apiserver.kinds.pod_defaults import default_spec
from lagproof.apiserver.shape import (
    INT,
    INT_OR_STR,
    LONG,
    STR,
    UNKNOWN,
    ListOf,
    always,
    optional,
    struct,
)
from lagproof.apiserver.status import Json
from lagproof.apiserver.validation import DNS_LABEL, Field

_STATEFUL_MUTABLE = (
    "replicas",
    "ordinals",
    "template",
    "updateStrategy",
    "revisionHistoryLimit",
    "persistentVolumeClaimRetentionPolicy",
    "minReadySeconds",
)
_RETENTION = ("whenDeleted", "whenScaled")


def _default_stateful_set(stateful_set: Json) -> None:
    spec = stateful_set["spec"]
    default_spec(spec["template"]["spec"])
    meta.set_defaults(spec, replicas=1, revisionHistoryLimit=10, podManagementPolicy="OrderedReady")
    strategy = spec["updateStrategy"]
    if "type" not in strategy:  # Kubernetes defaults `rollingUpdate` only in this case.
        meta.set_defaults(strategy, type="RollingUpdate", rollingUpdate={})
    if strategy["type"] == "RollingUpdate" and "rollingUpdate" in strategy:
        strategy["rollingUpdate"].setdefault("partition", 0)
    retention = spec.setdefault("persistentVolumeClaimRetentionPolicy", {})
    meta.set_defaults(retention, **dict.fromkeys(_RETENTION, "Retain"))
    for pvc in spec.get("volumeClaimTemplates", ()):
        pvc.update(apiVersion=PVC.api_version, kind=PVC.name)
        PVC.default(pvc)


def _validate_stateful_set(stateful_set: Field, old: Json | None) -> None:
    spec = stateful_set["spec"]
    pvcs = spec["volumeClaimTemplates"]
    templates.validate_long_running_workload(spec, [pvc["metadata"]["name"].value for pvc in pvcs])
    for pvc in pvcs:
        validate_pvc_spec(pvc["spec"])
    spec["replicas"].at_least(0)
    spec["ordinals"]["start"].at_least(0)
    if spec["serviceName"].value:
        spec["serviceName"].matches(DNS_LABEL)
    spec["podManagementPolicy"].one_of("OrderedReady", "Parallel")
    for policy in spec["persistentVolumeClaimRetentionPolicy"].given(_RETENTION):
        policy.one_of("Retain", "Delete")

    strategy = spec["updateStrategy"]
    strategy.with_value(strategy["type"].value).one_of("RollingUpdate", "OnDelete")
    rolling = strategy["rollingUpdate"]
    if strategy["type"].value == "RollingUpdate":
        rolling["partition"].at_least(0)
        if rolling["maxUnavailable"].int_or_percent_up_to_100() == 0:
            rolling["maxUnavailable"].invalid("cannot be 0")
    elif strategy["type"].value == "OnDelete" and rolling:
        rolling.invalid("needs the type RollingUpdate")

    templates.validate_counts(stateful_set["status"], "currentReplicas", "updatedReplicas")
    if old:
        templates.validate_collision_count(stateful_set, old)
        fixed = {*spec.value, *old["spec"]}.difference(_STATEFUL_MUTABLE)
        if any(spec[name].value != old["spec"].get(name) for name in fixed):
            spec.forbidden(f"an update may change only {', '.join(_STATEFUL_MUTABLE)}")


STATEFUL_SET = Kind(
    name="StatefulSet",
    plural="statefulsets",
    group="apps",
    short_names=("sts",),
    categories=("all",),
    subresources=("scale", "status"),
    name_syntax=DNS_LABEL,
    shape=meta.top_level(
        spec=always(
            struct(
                **templates.REVISIONED_SPEC,
                replicas=optional(INT),
                serviceName=always(STR),
                podManagementPolicy=STR,
                volumeClaimTemplates=ListOf(PVC.shape),
                persistentVolumeClaimRetentionPolicy=struct(**dict.fromkeys(_RETENTION, STR)),
                ordinals=struct(start=always(INT)),
                updateStrategy=always(
                    struct(
                        type=STR,
                        rollingUpdate=struct(
                            partition=optional(INT), maxUnavailable=optional(INT_OR_STR)
                        ),
                    )
                ),
            )
        ),
        status=always(
            struct(
                **templates.REVISIONED_STATUS,
                replicas=always(INT),
                availableReplicas=always(INT),
                readyReplicas=INT,
                currentReplicas=INT,
                updatedReplicas=INT,
                currentRevision=STR,
                updateRevision=STR,
            )
        ),
    ),
    default=_default_stateful_set,
    validate=_validate_stateful_set,
    initial_status=lambda _: {"replicas": 0, "availableReplicas": 0},
    generation_fields=lambda stateful_set: stateful_set["spec"],
)


def _validate_revision(revision: Field, old: Json | None) -> None:
    data = revision["data"]
    if not data:
        data.missing()
    elif not isinstance(data.value, dict):
        data.invalid("must be an object")
    revision["revision"].at_least(0)
    if old:
        data.unchanged(old["data"])


CONTROLLER_REVISION = Kind(
    name="ControllerRevision",
    plural="controllerrevisions",
    group="apps",
    shape=meta.top_level(data=UNKNOWN, revision=always(LONG)),
    validate=_validate_revision,
)
