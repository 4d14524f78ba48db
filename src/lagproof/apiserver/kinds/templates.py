"""The fields and validation that workloads with a pod template share."""

from collections.abc import Collection

from lagproof.apiserver import selectors
from lagproof.apiserver.kinds import meta, pod_shape
from lagproof.apiserver.kinds.pod_validation import validate_spec
from lagproof.apiserver.shape import INT, INT_OR_STR, LONG, STR, always, optional, struct
from lagproof.apiserver.status import Json
from lagproof.apiserver.validation import Field

# The fields that StatefulSets and DaemonSets have in common.
REVISIONED_SPEC = {
    "selector": meta.LABEL_SELECTOR,
    "template": pod_shape.TEMPLATE,
    "minReadySeconds": INT,
    "revisionHistoryLimit": optional(INT),
}
REVISIONED_STATUS = {
    "observedGeneration": LONG,
    "collisionCount": optional(INT),
    "conditions": meta.conditions(),
}
_SURGE_BOUNDS = struct(maxSurge=optional(INT_OR_STR), maxUnavailable=optional(INT_OR_STR))
SURGE_STRATEGY = always(struct(type=STR, rollingUpdate=_SURGE_BOUNDS))


def validate_selector(selector: Field, labels: Field) -> None:
    earlier_errors = len(selector.causes)
    meta.validate_selector(selector)
    if len(selector.causes) > earlier_errors:
        selector.invalid("is not a valid label selector")
        return
    if not selector:
        selector.missing()
    elif not selector.given(("matchLabels", "matchExpressions")):
        selector.invalid("must not be empty")
    if not selector or not selectors.selects(selector.value, labels.value or {}):
        labels.invalid("`selector` does not match the template's labels")


def validate_template(template: Field, pvc_names: Collection[str] = ()) -> None:
    """`pvc_names` are the volumes that the StatefulSet controller will add to each pod."""
    # Kubernetes leaves `metadata` out of these two paths.
    metadata = template.with_value(template["metadata"].value)
    meta.validate_labels(metadata["labels"])
    meta.validate_annotations(metadata["annotations"])
    validate_spec(template["spec"], pvc_names)
    if containers := template["spec"]["ephemeralContainers"]:
        containers.forbidden("cannot be set in a template")


def validate_long_running_workload(spec: Field, pvc_names: Collection[str] = ()) -> None:
    """Validate the spec of a Deployment, ReplicaSet, StatefulSet or DaemonSet."""
    spec["minReadySeconds"].at_least(0)
    validate_selector(spec["selector"], spec["template"]["metadata"]["labels"])
    validate_template(spec["template"], pvc_names)
    pod = spec["template"]["spec"]
    if pod["restartPolicy"].value in ("OnFailure", "Never"):
        pod["restartPolicy"].one_of("Always")
    if deadline := pod["activeDeadlineSeconds"]:
        deadline.forbidden("cannot be set in this template")


def validate_counts(status: Field, *subsets: str) -> None:
    """Validate replica counts. `subsets` names further counts that cannot exceed `replicas`."""
    for count in status.given(("observedGeneration", "replicas", "terminatingReplicas")):
        count.at_least(0)
    for count in status.given(("readyReplicas", "availableReplicas", *subsets)):
        count.at_least(0)
        if count.value > (status["replicas"].value or 0):
            count.invalid("cannot be greater than status.replicas")
    if (status["availableReplicas"].value or 0) > (status["readyReplicas"].value or 0):
        status["availableReplicas"].invalid("cannot be greater than status.readyReplicas")


def validate_collision_count(workload: Field, old: Json) -> None:
    count = workload["status"]["collisionCount"]
    count.with_value(count.value or 0).at_least(old["status"].get("collisionCount", 0))
