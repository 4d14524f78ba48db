"""What a Job needs next, given its pods. No I/O.

A finished pod is counted in three steps, each safe to repeat: its UID is added to
`uncountedTerminatedPods`; its finalizer is removed; the UID is removed and `succeeded` or `failed`
goes up. An Indexed Job's successes need no UID, since a set of indexes cannot hold one twice.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import islice

from msgspec.structs import replace

from lagproof.controllers.job import pods as job_pods
from lagproof.controllers.job.pods import index_of, is_indexed, is_tracked, outcome
from lagproof.controllers.pods import is_active
from lagproof.kube import Condition, Job, JobStatus, Pod, UncountedPods, find_condition

_MAX_CHANGES = 500  # In one reconcile. It also limits the UIDs that the status must hold.

_FAILING, _SUCCEEDING = "FailureTarget", "SuccessCriteriaMet"
_FINAL = {_FAILING: "Failed", _SUCCEEDING: "Complete"}
_BACKOFF_LIMIT = ("BackoffLimitExceeded", "Job has reached the specified backoff limit")
_DEADLINE = ("DeadlineExceeded", "Job was active longer than specified deadline")
_COMPLETIONS = ("CompletionsReached", "Reached expected number of succeeded pods")


@dataclass
class Plan:
    """The writes of one reconcile. All but `create` must wait until `status` is written."""

    status: JobStatus
    create: list[int | None] = field(default_factory=list)  # Each new pod's index.
    release: list[Pod] = field(default_factory=list)  # Pods whose finalizer is removed.
    delete_uncounted: list[Pod] = field(default_factory=list)  # Surplus pods.
    # Active pods of a Job that is ending.
    delete_as_failed: list[Pod] = field(default_factory=list)
    # Pods that get the finalizer back: their deletion was interrupted, and they are needed again.
    track: list[Pod] = field(default_factory=list)
    requeue_at: list[datetime] = field(default_factory=list)


def plan_job(job: Job, pods: Sequence[Pod], not_before: datetime, now: datetime) -> Plan:
    """`not_before` is when the back-off after failures ends."""
    active = [pod for pod in pods if is_active(pod)]
    status = replace(
        job.status,
        active=len(active),
        ready=sum(pod.ready for pod in active),
        terminating=sum(pod.metadata.terminating and not pod.terminal for pod in pods),
    )
    result = Plan(status)
    result.release, all_counted = _count(job, pods, status)
    target = _target_condition(status)
    if target is None:
        _follow_suspension(job, status, now)
        if not all_counted:
            # The counts are incomplete. Removing finalizers triggers another reconcile.
            return result
        target = _new_target(job, status, active, now)
        if target:
            _put(status, target, now)

    if target:
        result.delete_as_failed = active[:_MAX_CHANGES]
        _finish(status, target, pods, now)
    elif not job.metadata.terminating:
        _scale_pods(job, pods, result, not_before, now)
        if deadline := _deadline(job, status):
            result.requeue_at.append(deadline)
    return result


def _count(job: Job, pods: Sequence[Pod], status: JobStatus) -> tuple[list[Pod], bool]:
    """Count finished pods in `status`.

    Returns the pods whose finalizer is to be removed, and whether every finished pod was counted.
    """
    tracked = {pod.metadata.uid: pod for pod in pods if is_tracked(pod)}
    before = status.uncounted_terminated_pods or UncountedPods()
    uncounted = UncountedPods(
        [uid for uid in before.succeeded if uid in tracked],
        [uid for uid in before.failed if uid in tracked],
    )
    status.uncounted_terminated_pods = uncounted
    status.succeeded += len(before.succeeded) - len(uncounted.succeeded)
    status.failed += len(before.failed) - len(uncounted.failed)
    release = [tracked.pop(uid) for uid in (*uncounted.succeeded, *uncounted.failed)]

    target = _target_condition(status)
    failing = target is not None and target.type == _FAILING
    due = [
        pod
        for pod in tracked.values()
        if outcome(job, pod) or job.metadata.terminating or (target and pod.metadata.terminating)
    ]
    room = max(_MAX_CHANGES - len(release), 0)
    done = _completed_indexes(job, status)
    for pod in due[:room]:
        index, result = index_of(job, pod), outcome(job, pod)
        if is_indexed(job) and index is None:
            continue
        if result == "Failed" or (result is None and failing):
            uncounted.failed.append(pod.metadata.uid)
        elif result and is_indexed(job) and index is not None:
            done.add(index)
        elif result:
            uncounted.succeeded.append(pod.metadata.uid)
    if is_indexed(job):
        status.succeeded, status.completed_indexes = len(done), job_pods.format_indexes(done)
    return release + due[:room], len(due) <= room


def _completed_indexes(job: Job, status: JobStatus) -> set[int]:
    return job_pods.parse_indexes(status.completed_indexes, job.spec.completions or 0)


def _totals(status: JobStatus) -> tuple[int, int]:
    """Successes and failures, with those that are yet to be counted."""
    uncounted = status.uncounted_terminated_pods or UncountedPods()
    return status.succeeded + len(uncounted.succeeded), status.failed + len(uncounted.failed)


def _target_condition(status: JobStatus) -> Condition | None:
    return next((c for c in status.conditions if c.type in _FINAL and c.status == "True"), None)


def _follow_suspension(job: Job, status: JobStatus, now: datetime) -> None:
    condition = find_condition(status.conditions, "Suspended")
    was_suspended = condition is not None and condition.status == "True"
    if job.spec.suspend:
        if not was_suspended:
            _put(status, Condition("Suspended", "True", "JobSuspended", "Job suspended"), now)
        return
    if was_suspended:
        _put(status, Condition("Suspended", "False", "JobResumed", "Job resumed"), now)
    if was_suspended or status.start_time is None:
        status.start_time = now.replace(microsecond=0)


def _deadline(job: Job, status: JobStatus) -> datetime | None:
    seconds = job.spec.active_deadline_seconds
    if seconds is None or status.start_time is None or job.spec.suspend:
        return None
    return status.start_time + timedelta(seconds=min(seconds, 2**32))  # Still a valid date.


def _new_target(
    job: Job, status: JobStatus, active: Sequence[Pod], now: datetime
) -> Condition | None:
    spec = job.spec
    succeeded, failed = _totals(status)
    in_place = spec.template["spec"].get("restartPolicy") == "OnFailure"
    restarts = sum(map(job_pods.restarts, active)) if in_place else 0
    if failed > spec.backoff_limit or restarts >= max(spec.backoff_limit, 1):
        return Condition(_FAILING, "True", *_BACKOFF_LIMIT)
    if (deadline := _deadline(job, status)) and deadline <= now:
        return Condition(_FAILING, "True", *_DEADLINE)
    if not active and succeeded >= (1 if spec.completions is None else spec.completions):
        return Condition(_SUCCEEDING, "True", *_COMPLETIONS)
    return None


def _finish(status: JobStatus, target: Condition, pods: Sequence[Pod], now: datetime) -> None:
    """Set the final condition, but only once no pod is running and every pod is counted."""
    if any(is_tracked(pod) or not pod.terminal for pod in pods):
        return
    _put(status, replace(target, type=_FINAL[target.type]), now)
    status.start_time = status.start_time or now.replace(microsecond=0)
    if target.type == _SUCCEEDING:
        # The controller that set startTime may have had a clock that was ahead.
        status.completion_time = max(now.replace(microsecond=0), status.start_time)


def _scale_pods(
    job: Job, pods: Sequence[Pod], result: Plan, not_before: datetime, now: datetime
) -> None:
    """Bring the active pods to the number that is wanted, by deleting or else by creating."""
    status = result.status
    active = job_pods.least_advanced_first(filter(is_active, pods))
    wanted = _wanted(job, status)
    surplus, kept = _split_by_index(job, active) if is_indexed(job) else ([], active)
    excess = max(len(kept) - wanted, 0)
    result.delete_uncounted = (surplus + kept[:excess])[:_MAX_CHANGES]
    result.track = [pod for pod in kept[excess:] if not is_tracked(pod)]

    placed = (
        [pod for pod in pods if not pod.terminal] if job_pods.awaits_termination(job) else active
    )
    missing = min(wanted - len(placed), _MAX_CHANGES)
    if result.delete_uncounted or missing <= 0:
        return
    if now < not_before:
        result.requeue_at.append(not_before)
    elif is_indexed(job):
        taken = _completed_indexes(job, status) | {index_of(job, pod) for pod in placed}
        free = (index for index in range(job.spec.completions or 0) if index not in taken)
        result.create = list(islice(free, missing))
    else:
        result.create = [None] * missing


def _wanted(job: Job, status: JobStatus) -> int:
    spec = job.spec
    parallelism = 1 if spec.parallelism is None else spec.parallelism
    succeeded, _ = _totals(status)
    if spec.suspend:
        return 0
    if spec.completions is None:  # A work queue: one success means that the queue is empty.
        return status.active if succeeded else parallelism
    return max(min(parallelism, spec.completions - succeeded), 0)


def _split_by_index(job: Job, active: Sequence[Pod]) -> tuple[list[Pod], list[Pod]]:
    """The surplus pods, which have no valid index or share one with a pod to keep, and the rest."""
    by_index = {index_of(job, pod): pod for pod in active}
    by_index.pop(None, None)
    kept = {pod.metadata.uid for pod in by_index.values()}
    return (
        [pod for pod in active if pod.metadata.uid not in kept],
        [pod for pod in active if pod.metadata.uid in kept],
    )


def _put(status: JobStatus, condition: Condition, now: datetime) -> None:
    now = now.replace(microsecond=0)
    others = [each for each in status.conditions if each.type != condition.type]
    status.conditions = [*others, replace(condition, last_probe_time=now, last_transition_time=now)]
