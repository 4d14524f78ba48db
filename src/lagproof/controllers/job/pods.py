"""A Job's pods: their indexes, their outcomes, and the delay after failures. No I/O."""

import re
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Literal

from lagproof.controllers.pods import available_at, pod_from_template
from lagproof.kube import Job, Pod, find_condition

# This finalizer keeps a pod in the API until the Job's status has counted it.
FINALIZER = "batch.kubernetes.io/job-tracking"
INDEX = "batch.kubernetes.io/job-completion-index"

_INDEX_VARIABLE = "JOB_COMPLETION_INDEX"
_MAX_PREFIX_LENGTH = 58  # The API server truncates a longer `generateName`, and with it the index.
_DELAYS = (10, 20, 40, 80, 160, 320, 600)
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


def is_indexed(job: Job) -> bool:
    return job.spec.completion_mode == "Indexed"


def is_tracked(pod: Pod) -> bool:
    return FINALIZER in pod.metadata.finalizers


def index_of(job: Job, pod: Pod) -> int | None:
    """The pod's completion index. None if it has none, or if that is out of range."""
    text = pod.metadata.annotations.get(INDEX, "")
    valid = re.fullmatch("[0-9]{1,10}", text) and int(text) < (job.spec.completions or 0)
    return int(text) if valid else None


def parse_indexes(text: str, completions: int) -> set[int]:
    indexes: set[int] = set()
    for first, last in re.findall("([0-9]+)(?:-([0-9]+))?", text):
        indexes.update(range(int(first), min(int(last or first) + 1, completions)))
    return indexes


def format_indexes(indexes: Collection[int]) -> str:
    """Such as `0,1,3-5`: only a run of three or more is shortened."""
    parts = []
    for _, pairs in groupby(enumerate(sorted(indexes)), lambda pair: pair[1] - pair[0]):
        run = [str(index) for _, index in pairs]
        parts += run if len(run) < 3 else [f"{run[0]}-{run[-1]}"]
    return ",".join(parts)


def new_pod(job: Job, index: int | None) -> Pod:
    pod = pod_from_template(job)
    pod.metadata.finalizers = list(dict.fromkeys([*pod.metadata.finalizers, FINALIZER]))
    if index is None:
        return pod
    meta, suffix = pod.metadata, f"-{index}-"
    meta.generate_name = job.metadata.name[: _MAX_PREFIX_LENGTH - len(suffix)] + suffix
    meta.labels[INDEX] = meta.annotations[INDEX] = str(index)
    pod.spec.hostname = f"{job.metadata.name}-{index}"
    manifest = pod.to_dict()
    source = {"fieldRef": {"fieldPath": f"metadata.labels['{INDEX}']"}}
    for container in (*manifest["spec"].get("initContainers", ()), *manifest["spec"]["containers"]):
        variables = container.setdefault("env", [])
        if all(variable["name"] != _INDEX_VARIABLE for variable in variables):
            variables.append({"name": _INDEX_VARIABLE, "valueFrom": source})
    return Pod.from_dict(manifest)


def awaits_termination(job: Job) -> bool:
    """Whether a terminating pod is replaced only once it has fully terminated."""
    return job.spec.pod_replacement_policy == "Failed"


def outcome(job: Job, pod: Pod) -> Literal["Succeeded", "Failed"] | None:
    if pod.status.phase == "Succeeded":
        return "Succeeded"
    counts_as_failed = pod.metadata.terminating and not awaits_termination(job)
    return "Failed" if pod.terminal or counts_as_failed else None


def restarts(pod: Pod) -> int:
    statuses = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    return sum(status.restart_count for status in statuses)


def least_advanced_first(pods: Iterable[Pod]) -> list[Pod]:
    def rank(pod: Pod) -> tuple[bool, bool, bool, bool, datetime, int, datetime]:
        return (
            not pod.spec.node_name,
            pod.status.phase not in ("Unknown", "Running"),
            pod.status.phase != "Running",
            not pod.ready,
            available_at(pod, 0) or _LONG_AGO,
            max((status.restart_count for status in pod.status.container_statuses), default=0),
            pod.metadata.creation_timestamp or _LONG_AGO,
        )

    return sorted(pods, key=rank, reverse=True)


def ended_at(pod: Pod) -> datetime:
    """The best evidence of when a pod stopped working."""
    meta = pod.metadata
    states = [status.state.terminated for status in pod.status.container_statuses]
    times = [state.finished_at for state in states if state and state.finished_at]
    if times and len(times) == len(states):
        return max(times)
    ready = find_condition(pod.status.conditions, "Ready")
    if ready and ready.status == "False" and ready.last_transition_time:
        return ready.last_transition_time
    if meta.deletion_timestamp:
        return meta.deletion_timestamp - timedelta(seconds=meta.deletion_grace_period_seconds or 0)
    return meta.creation_timestamp or _LONG_AGO


class Backoff:
    """One Job's pod failures since its last success, remembered because the pods may be deleted."""

    def __init__(self) -> None:
        self._success = _LONG_AGO
        self._failures: dict[str, datetime] = {}  # By UID, so seeing a pod again adds nothing.

    def record(self, job: Job, pods: Iterable[Pod]) -> None:
        for pod in pods:
            if pod.metadata.terminating and not is_tracked(pod):
                continue  # It is recorded already, or the controller deleted it as surplus.
            match outcome(job, pod):
                case "Succeeded":
                    self._success = max(self._success, ended_at(pod))
                case "Failed":
                    self._failures.setdefault(pod.metadata.uid, ended_at(pod))
        recent = [(at, uid) for uid, at in self._failures.items() if at > self._success]
        self._failures = {uid: at for at, uid in sorted(recent)[-len(_DELAYS) :]}

    @property
    def until(self) -> datetime:
        """No pod is created before this."""
        if not self._failures:
            return _LONG_AGO
        return max(self._failures.values()) + timedelta(seconds=_DELAYS[len(self._failures) - 1])
