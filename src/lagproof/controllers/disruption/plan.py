"""What a PodDisruptionBudget allows, given its pods. No I/O."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from lagproof.controllers.pods import amount
from lagproof.controllers.status import with_transition
from lagproof.kube import Condition, Pod, PodDisruptionBudget, PodDisruptionBudgetStatus

# The API server records an eviction in the status before it deletes the pod. After this long, the
# deletion is assumed to have failed.
DELETION_TIMEOUT = timedelta(minutes=2)

_ALLOWED = "DisruptionAllowed"


def needs_replica_count(pdb: PodDisruptionBudget) -> bool:
    """Whether its limit is relative to the replicas that the pods' workloads ask for."""
    return pdb.spec.max_unavailable is not None or isinstance(pdb.spec.min_available, str)


def pending_evictions(pdb: PodDisruptionBudget, pods: Sequence[Pod]) -> dict[str, datetime]:
    """The time of each eviction whose pod is not yet seen to be terminating."""
    not_terminating = {pod.metadata.name for pod in pods if not pod.metadata.terminating}
    return {name: at for name, at in pdb.status.disrupted_pods.items() if name in not_terminating}


def status_of(
    pdb: PodDisruptionBudget,
    pods: Sequence[Pod],
    scale: int,
    disrupted: Mapping[str, datetime],
    now: datetime,
) -> PodDisruptionBudgetStatus:
    """`scale` is the sum of the workloads' replicas, where `needs_replica_count`."""
    spec, generation = pdb.spec, pdb.metadata.generation
    if spec.max_unavailable is not None:
        expected = scale
        desired = max(scale - amount(spec.max_unavailable, scale, round_up=True), 0)
    elif spec.min_available is not None:
        expected = scale if needs_replica_count(pdb) else len(pods)
        desired = amount(spec.min_available, scale, round_up=True)
    else:
        expected = desired = 0
    healthy = sum(
        pod.ready and not pod.metadata.terminating and pod.metadata.name not in disrupted
        for pod in pods
    )
    allowed = max(healthy - desired, 0) if expected else 0
    reason = "SufficientPods" if allowed else "InsufficientPods"
    condition = Condition(_ALLOWED, str(allowed > 0), reason, observed_generation=generation)
    return PodDisruptionBudgetStatus(
        observed_generation=generation,
        disruptions_allowed=allowed,
        current_healthy=healthy,
        desired_healthy=desired,
        expected_pods=expected,
        disrupted_pods=dict(disrupted),
        conditions=with_transition(pdb.status.conditions, condition, now),
    )


def failed_status(
    status: PodDisruptionBudgetStatus, why: str, now: datetime
) -> PodDisruptionBudgetStatus:
    """The status of a PodDisruptionBudget that cannot be computed. It allows no disruption."""
    seen = status.observed_generation
    failed = Condition(_ALLOWED, "False", "SyncFailed", why, observed_generation=seen)
    conditions = with_transition(status.conditions, failed, now)
    return replace(status, disruptions_allowed=0, conditions=conditions)
