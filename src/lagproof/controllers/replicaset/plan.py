"""A ReplicaSet's decisions: which pods count, which go first, and what its status is."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cmp_to_key
from typing import Any

from lagproof.controllers.pods import available_at, is_active, is_available, ready_since
from lagproof.kube import (
    Condition,
    ContainerStatus,
    Pod,
    ReplicaSet,
    ReplicaSetStatus,
    find_condition,
)

_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_PHASE_RANKS = {"Unknown": 1, "Running": 2}


def deletion_order(pods: Sequence[Pod], siblings: Iterable[Pod], now: datetime) -> list[Pod]:
    """Sort pods in the order of deletion. `siblings` are the whole Deployment's active pods."""
    pods_on_node = Counter(pod.spec.node_name for pod in siblings)
    rank = {
        pod.metadata.uid: (
            bool(pod.spec.node_name),
            _PHASE_RANKS.get(pod.status.phase, 0),
            pod.ready,
            _deletion_cost(pod),
            -pods_on_node[pod.spec.node_name],
        )
        for pod in pods
    }

    def by_age(a: Pod, b: Pod, time_of: Callable[[Pod], datetime | None]) -> int:
        if time_of(a) == time_of(b):
            return 0
        first, second = ((_age_bucket(time_of(pod), now), pod.metadata.uid) for pod in (a, b))
        return _compare(first, second)

    # This cannot be a sort key. Age decides only between pods whose timestamps differ, and within
    # one age bucket the UID then decides, before restarts are compared.
    def compare(a: Pod, b: Pod) -> int:
        return (
            _compare(rank[a.metadata.uid], rank[b.metadata.uid])
            or by_age(a, b, ready_since)
            or _compare(_restarts(b), _restarts(a))
            or by_age(a, b, lambda pod: pod.metadata.creation_timestamp)
            or _compare(a.metadata.uid, b.metadata.uid)
        )

    return sorted(pods, key=cmp_to_key(compare))


@dataclass
class PodCounts:
    """A ReplicaSet's active pods, counted."""

    active: int = 0
    fully_labeled: int = 0
    ready: int = 0
    available: int = 0
    next_available: datetime | None = None  # When the next ready pod becomes available.


def count_pods(replica_set: ReplicaSet, pods: Iterable[Pod], now: datetime) -> PodCounts:
    wait = replica_set.spec.min_ready_seconds
    labels = ((replica_set.spec.template.get("metadata") or {}).get("labels") or {}).items()
    counts = PodCounts()
    for pod in filter(is_active, pods):
        counts.active += 1
        counts.fully_labeled += labels <= pod.metadata.labels.items()
        if pod.ready:
            counts.ready += 1
            if is_available(pod, wait, now):
                counts.available += 1
            elif at := available_at(pod, wait):
                counts.next_available = min(at, counts.next_available or at)
    return counts


def status_of(
    replica_set: ReplicaSet, counts: PodCounts, failure: tuple[str, str] | None, now: datetime
) -> ReplicaSetStatus:
    """`failure` is the reason and message, if this reconcile could not create or delete a pod."""
    conditions = replica_set.status.conditions
    if failure is None:
        conditions = [each for each in conditions if each.type != "ReplicaFailure"]
    elif find_condition(conditions, "ReplicaFailure") is None:
        # Keep the first message. Each names a different pod, so updating it would trigger
        # reconciles without end.
        since = now.replace(microsecond=0)
        conditions = [*conditions, Condition("ReplicaFailure", "True", *failure, since)]

    return ReplicaSetStatus(
        observed_generation=replica_set.metadata.generation,
        replicas=counts.active,
        fully_labeled_replicas=counts.fully_labeled,
        ready_replicas=counts.ready,
        available_replicas=counts.available,
        conditions=conditions,
    )


def _compare(a: Any, b: Any) -> int:
    return int(a > b) - int(a < b)


def _deletion_cost(pod: Pod) -> int:
    try:
        return int(pod.metadata.annotations.get(_DELETION_COST, 0))
    except ValueError:
        return 0


def _restarts(pod: Pod) -> tuple[int, int]:
    def most(statuses: Iterable[ContainerStatus]) -> int:
        return max((status.restart_count for status in statuses), default=0)

    sidecars = {container.name for container in pod.spec.sidecars}
    of_sidecars = (each for each in pod.status.init_container_statuses if each.name in sidecars)
    return most(pod.status.container_statuses), most(of_sidecars)


def _age_bucket(time: datetime | None, now: datetime) -> int:
    """Ages of the same power of two count as equal, which spreads deletions over nodes."""
    if time is None:
        return -2
    nanoseconds = (now - time).total_seconds() * 1e9
    return int(math.log2(nanoseconds)) if nanoseconds >= 1 else -1
