"""What every workload controller needs to know about its pods. No I/O."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from lagproof.kube import DaemonSet, Job, Json, Pod, ReplicaSet, StatefulSet, find_condition


def is_active(pod: Pod) -> bool:
    """Whether a pod counts as a replica. A terminating one is replaced at once."""
    return not pod.terminal and not pod.metadata.terminating


def pod_from_template(
    owner: DaemonSet | Job | ReplicaSet | StatefulSet, template: Json | None = None
) -> Pod:
    """A new pod from the owner's template, or from an earlier one. It is a deep copy."""
    template = owner.spec.template if template is None else template
    given = template.get("metadata") or {}
    metadata = {name: given.get(name) for name in ("labels", "annotations", "finalizers")}
    metadata["generateName"] = f"{owner.metadata.name}-"
    metadata = {name: value for name, value in metadata.items() if value}
    return Pod.from_dict({"metadata": metadata, "spec": template.get("spec")})


def amount(limit: int | str, total: int, *, round_up: bool) -> int:
    """Resolve a count or a percentage of `total`, such as `maxUnavailable`."""
    if isinstance(limit, int):
        return limit
    return (int(limit.removesuffix("%")) * total + (99 if round_up else 0)) // 100


def available_at(pod: Pod, min_ready_seconds: int) -> datetime | None:
    """When a ready pod becomes available, given minReadySeconds.

    The Ready timestamp is truncated to a whole second, so the wait is up to a second short, as it
    is in Kubernetes.
    """
    since = ready_since(pod)
    return since + timedelta(seconds=min_ready_seconds) if since else None


def is_available(pod: Pod, min_ready_seconds: int, now: datetime) -> bool:
    if min_ready_seconds == 0:
        return pod.ready
    at = available_at(pod, min_ready_seconds)
    return at is not None and at <= now


def seconds_to_next_available(
    pods: Iterable[Pod], min_ready_seconds: int, now: datetime
) -> float | None:
    """Seconds until the next ready pod becomes available. None if no pod is waiting to."""
    if min_ready_seconds == 0:
        return None
    times = (available_at(pod, min_ready_seconds) for pod in pods)
    return min(((at - now).total_seconds() for at in times if at and at > now), default=None)


def ready_since(pod: Pod) -> datetime | None:
    condition = find_condition(pod.status.conditions, "Ready")
    return condition.last_transition_time if condition and condition.status == "True" else None
