"""Deployments and ReplicaSets, and the body of the `scale` subresource."""

from lagproof.apiserver.kinds import meta, pod_shape, templates
from lagproof.apiserver.kinds.kind import Kind
from lagproof.apiserver.kinds.pod_defaults import default_spec
from lagproof.apiserver.shape import BOOL, INT, LONG, STR, TIME, always, optional, struct
from lagproof.apiserver.status import Json
from lagproof.apiserver.validation import Field

_SPEC = {
    "replicas": optional(INT),
    "minReadySeconds": INT,
    "selector": meta.LABEL_SELECTOR,
    "template": pod_shape.TEMPLATE,
}
_STATUS = {
    "observedGeneration": LONG,
    "readyReplicas": INT,
    "availableReplicas": INT,
    "terminatingReplicas": optional(INT),
}


def _default_workload(workload: Json) -> None:
    workload["spec"].setdefault("replicas", 1)
    default_spec(workload["spec"]["template"]["spec"])


def _validate_workload(workload: Field, old: Json | None) -> None:
    spec = workload["spec"]
    spec["replicas"].at_least(0)
    templates.validate_long_running_workload(spec)
    if old:
        spec["selector"].unchanged(old["spec"]["selector"])


def _validate_replica_set(replica_set: Field, old: Json | None) -> None:
    _validate_workload(replica_set, old)
    templates.validate_counts(replica_set["status"], "fullyLabeledReplicas")


REPLICA_SET = Kind(
    name="ReplicaSet",
    plural="replicasets",
    group="apps",
    short_names=("rs",),
    categories=("all",),
    subresources=("scale", "status"),
    selectors={"status.replicas": "0"},
    shape=meta.top_level(
        spec=always(struct(**_SPEC)),
        status=always(
            struct(
                **_STATUS,
                replicas=always(INT),
                fullyLabeledReplicas=INT,
                conditions=meta.conditions(),
            )
        ),
    ),
    default=_default_workload,
    validate=_validate_replica_set,
    initial_status=lambda _: {"replicas": 0},
    generation_fields=lambda replica_set: replica_set["spec"],
)


def _default_deployment(deployment: Json) -> None:
    _default_workload(deployment)
    spec = deployment["spec"]
    meta.set_defaults(spec, revisionHistoryLimit=10, progressDeadlineSeconds=600)
    if spec["strategy"].setdefault("type", "RollingUpdate") == "RollingUpdate":
        bounds = spec["strategy"].setdefault("rollingUpdate", {})
        meta.set_defaults(bounds, maxSurge="25%", maxUnavailable="25%")


def _validate_deployment(deployment: Field, old: Json | None) -> None:
    _validate_workload(deployment, old)
    templates.validate_counts(deployment["status"], "updatedReplicas")
    spec = deployment["spec"]
    _validate_strategy(spec["strategy"])
    spec["revisionHistoryLimit"].at_least(0)
    if spec["progressDeadlineSeconds"].value <= (spec["minReadySeconds"].value or 0):
        spec["progressDeadlineSeconds"].invalid("must be greater than minReadySeconds")


def _validate_strategy(strategy: Field) -> None:
    strategy_type, bounds = strategy["type"].value, strategy["rollingUpdate"]
    strategy.with_value(strategy_type).one_of("Recreate", "RollingUpdate")
    if strategy_type == "Recreate" and bounds:
        bounds.forbidden("cannot be set when the type is Recreate")
    if strategy_type != "RollingUpdate":
        return
    field = bounds["maxUnavailable"]
    surge, unavailable = bounds["maxSurge"].int_or_percent(), field.int_or_percent_up_to_100()
    if surge == 0 and unavailable == 0:
        field.invalid("may not be 0 when maxSurge is 0")


DEPLOYMENT = Kind(
    name="Deployment",
    plural="deployments",
    group="apps",
    short_names=("deploy",),
    categories=("all",),
    subresources=("scale", "status"),
    shape=meta.top_level(
        spec=always(
            struct(
                **_SPEC,
                strategy=templates.SURGE_STRATEGY,
                paused=BOOL,
                revisionHistoryLimit=optional(INT),
                progressDeadlineSeconds=optional(INT),
            )
        ),
        status=always(
            struct(
                **_STATUS,
                replicas=INT,
                updatedReplicas=INT,
                unavailableReplicas=INT,
                collisionCount=optional(INT),
                conditions=meta.conditions(lastUpdateTime=always(TIME)),
            )
        ),
    ),
    default=_default_deployment,
    validate=_validate_deployment,
    initial_status=lambda _: {},
    status_cannot_change=("labels",),
    # Annotations count, because the controller copies them to its ReplicaSets.
    generation_fields=lambda obj: (obj["spec"], obj["metadata"].get("annotations")),
)

SCALE = Kind(
    name="Scale",
    plural="scales",
    group="autoscaling",
    shape=meta.top_level(
        spec=always(struct(replicas=INT)), status=struct(replicas=INT, selector=STR)
    ),
)
