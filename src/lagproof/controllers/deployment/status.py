"""A Deployment's status: its replica counts, and its Available and Progressing conditions."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from lagproof.controllers.deployment.plan import bounds
from lagproof.controllers.deployment.revisions import Revisions
from lagproof.controllers.status import with_condition, without_condition
from lagproof.kube import Condition, Deployment, DeploymentStatus, find_condition

_NO_DEADLINE = 2**31 - 1

_COMPLETE = "NewReplicaSetAvailable"
_CREATED = "NewReplicaSetCreated"
_UPDATED = "ReplicaSetUpdated"
_PAUSED = "DeploymentPaused"
_TIMED_OUT = "ProgressDeadlineExceeded"


def status_of(
    deployment: Deployment, revisions: Revisions, now: datetime, *, created: bool = False
) -> DeploymentStatus:
    """`created` says that this reconcile created the new ReplicaSet."""
    sets = revisions.all
    available = sum(each.status.available_replicas for each in sets)
    status = DeploymentStatus(
        observed_generation=deployment.metadata.generation,
        replicas=sum(each.status.replicas for each in sets),
        updated_replicas=revisions.new.status.replicas if revisions.new else 0,
        ready_replicas=sum(each.status.ready_replicas for each in sets),
        available_replicas=available,
        unavailable_replicas=max(0, sum(each.spec.replicas for each in sets) - available),
        collision_count=deployment.status.collision_count,
    )

    if available >= bounds(deployment.spec).min_available:
        verdict = "True", "MinimumReplicasAvailable", "Enough pods are available."
    else:
        verdict = "False", "MinimumReplicasUnavailable", "Too few pods are available."
    conditions = with_condition(deployment.status.conditions, Condition("Available", *verdict), now)

    if deployment.spec.progress_deadline_seconds == _NO_DEADLINE:
        conditions = without_condition(conditions, "Progressing")
    elif progress := _progress(deployment, status, revisions, now, created):
        renew = progress[1] in (_CREATED, _UPDATED)  # Each advance restarts the deadline.
        conditions = with_condition(
            conditions, Condition("Progressing", *progress), now, renew=renew
        )

    failures = (find_condition(each.status.conditions, "ReplicaFailure") for each in sets[::-1])
    if failure := next(filter(None, failures), None):
        status.conditions = with_condition(conditions, failure, now)
    else:
        status.conditions = without_condition(conditions, "ReplicaFailure")
    return status


def deadline(deployment: Deployment) -> datetime | None:
    """When the progress deadline expires. None if no rollout is under way."""
    condition = find_condition(deployment.status.conditions, "Progressing")
    if condition is None or condition.reason in (_COMPLETE, _PAUSED, _TIMED_OUT):
        return None
    if condition.last_update_time is None:
        return None
    return condition.last_update_time + timedelta(seconds=deployment.spec.progress_deadline_seconds)


def _progress(
    deployment: Deployment,
    status: DeploymentStatus,
    revisions: Revisions,
    now: datetime,
    created: bool,
) -> tuple[str, str, str] | None:
    """The Progressing condition's status, reason and message, or None to leave it."""
    current = find_condition(deployment.status.conditions, "Progressing")
    reason = current.reason if current else None
    subject = f"ReplicaSet {revisions.new.metadata.name}" if revisions.new else "The Deployment"
    if deployment.metadata.terminating:
        return None
    if deployment.spec.paused:
        return None if reason == _TIMED_OUT else ("Unknown", _PAUSED, "The rollout is paused.")
    if reason == _PAUSED:
        return "Unknown", "DeploymentResumed", "The rollout has resumed."
    if created:
        return "True", _CREATED, f"{subject} was created."
    if reason == _COMPLETE and status.replicas == status.updated_replicas:
        return None  # Scaling, or losing a pod, does not reopen a finished rollout.
    if replace(deployment, status=status).rolled_out:
        return "True", _COMPLETE, f"{subject} is rolled out."
    if _advanced(deployment.status, status):
        return "True", _UPDATED, f"{subject} is rolling out."
    if reason is None and revisions.new:
        return "True", "FoundNewReplicaSet", f"{subject} has the current template."
    if (due := deadline(deployment)) and due <= now:
        return "False", _TIMED_OUT, f"{subject} made no progress within the deadline."
    return None


def _advanced(before: DeploymentStatus, after: DeploymentStatus) -> bool:
    return (
        after.updated_replicas > before.updated_replicas
        or after.replicas - after.updated_replicas < before.replicas - before.updated_replicas
        or after.ready_replicas > before.ready_replicas
        or after.available_replicas > before.available_replicas
    )
