"""A Deployment's decisions: how large each of its ReplicaSets should be next."""

from dataclasses import dataclass, field
from typing import NamedTuple

from lagproof.controllers.deployment.revisions import (
    DESIRED_REPLICAS,
    MAX_REPLICAS,
    Revisions,
    creation_order,
    int_annotation,
    is_scaled_to_zero,
)
from lagproof.controllers.pods import amount
from lagproof.kube import Deployment, DeploymentSpec, ReplicaSet, RollingUpdate


class Bounds(NamedTuple):
    """The limits of a rollout. Terminating pods count toward neither."""

    min_available: int
    max_replicas: int


@dataclass(frozen=True)
class Step:
    create: int | None = None  # The size of a ReplicaSet to create for the current template.
    sizes: dict[str, int] = field(default_factory=dict)  # By ReplicaSet name.


def bounds(spec: DeploymentSpec) -> Bounds:
    if spec.strategy.type == "Recreate":
        return Bounds(spec.replicas, spec.replicas)
    limits = spec.strategy.rolling_update or RollingUpdate()
    surge = amount(limits.max_surge, spec.replicas, round_up=True)
    unavailable = amount(limits.max_unavailable, spec.replicas, round_up=False)
    if surge == unavailable == 0:  # Rounded percentages must not block the rollout.
        unavailable = 1
    return Bounds(max(0, spec.replicas - unavailable), spec.replicas + surge)


def next_step(deployment: Deployment, revisions: Revisions, *, old_pods_remain: bool) -> Step:
    """The next scaling step. Its effects trigger the reconcile that takes the step after it."""
    spec = deployment.spec
    if deployment.metadata.terminating:
        return Step()
    rescaled = any(
        int_annotation(each, DESIRED_REPLICAS) not in (None, spec.replicas)
        for each in _in_use(revisions.all)
    )
    if spec.paused or rescaled:
        return Step(sizes=_scale(deployment, revisions))
    if spec.strategy.type == "Recreate":
        return _recreate(spec, revisions, old_pods_remain)
    return _roll(spec, revisions)


def resize(replica_set: ReplicaSet, spec: DeploymentSpec, size: int) -> bool:
    """Set its replicas, and annotate it with the Deployment's. Returns whether it changed."""
    wanted = {DESIRED_REPLICAS: str(spec.replicas), MAX_REPLICAS: str(bounds(spec).max_replicas)}
    annotations = replica_set.metadata.annotations
    changed = replica_set.spec.replicas != size or not wanted.items() <= annotations.items()
    replica_set.spec.replicas = size
    annotations.update(wanted)
    return changed


def _recreate(spec: DeploymentSpec, revisions: Revisions, old_pods_remain: bool) -> Step:
    if old_pods_remain or not all(map(is_scaled_to_zero, revisions.old)):
        return Step(sizes={each.metadata.name: 0 for each in _in_use(revisions.old)})
    if revisions.new is None:
        return Step(create=spec.replicas)
    if revisions.new.spec.replicas == spec.replicas:
        return Step()
    return Step(sizes={revisions.new.metadata.name: spec.replicas})


def _roll(spec: DeploymentSpec, revisions: Revisions) -> Step:
    limits, new = bounds(spec), revisions.new
    surge_left = max(0, limits.max_replicas - sum(each.spec.replicas for each in revisions.all))
    if new is None:
        return Step(create=min(surge_left, spec.replicas))
    size = min(new.spec.replicas + surge_left, spec.replicas)
    if size != new.spec.replicas:
        return Step(sizes={new.metadata.name: size})

    # As in Kubernetes, unavailable old pods count toward the minimum, and unavailable new pods do
    # not. Remove unavailable old pods first, then available ones.
    old = _in_use(revisions.old)
    spare = sum(each.spec.replicas for each in old) + _available(new) - limits.min_available
    spare_available = sum(map(_available, revisions.all)) - limits.min_available
    cuts = dict.fromkeys((each.metadata.name for each in old), 0)
    for each in old:
        cut = max(0, min(spare, each.spec.replicas - _available(each)))
        cuts[each.metadata.name] += cut
        spare -= cut
    for each in old:
        cut = max(0, min(spare_available, _available(each)))
        cuts[each.metadata.name] += cut
        spare_available -= cut
    shrunk = (each for each in old if cuts[each.metadata.name])
    return Step(
        sizes={rs.metadata.name: rs.spec.replicas - cuts[rs.metadata.name] for rs in shrunk}
    )


def _scale(deployment: Deployment, revisions: Revisions) -> dict[str, int]:
    """Follow a change of `replicas` without advancing the rollout."""
    spec, new = deployment.spec, revisions.new
    in_use = _in_use(revisions.all)
    if len(in_use) <= 1:
        return {each.metadata.name: spec.replicas for each in in_use or revisions.all[-1:]}
    if new and {new.spec.replicas, _available(new), int_annotation(new, DESIRED_REPLICAS)} == {
        spec.replicas
    }:
        return {each.metadata.name: 0 for each in _in_use(revisions.old)}
    if spec.strategy.type == "Recreate":
        return {each.metadata.name: each.spec.replicas for each in in_use}
    return _in_proportion(deployment, in_use)


def _in_proportion(deployment: Deployment, in_use: list[ReplicaSet]) -> dict[str, int]:
    total = bounds(deployment.spec).max_replicas if deployment.spec.replicas else 0
    left = total - sum(each.spec.replicas for each in in_use)
    growing = left > 0
    # The largest comes first. Among equals, growth favours the newer and shrinking the older.
    ordered = sorted(in_use, key=creation_order, reverse=growing)
    ordered.sort(key=lambda each: -each.spec.replicas)
    sizes = {}
    for each in ordered:
        size = each.spec.replicas
        former_total = int_annotation(each, MAX_REPLICAS) or deployment.status.replicas
        change = 0
        if left and former_total:
            share = (2 * size * total + former_total) // (2 * former_total)  # Halves round up.
            change = min(share - size, left) if growing else max(share - size, left)
        sizes[each.metadata.name] = size + change
        left -= change
    largest = ordered[0].metadata.name
    sizes[largest] = max(0, sizes[largest] + left)
    return sizes


def _in_use(replica_sets: list[ReplicaSet]) -> list[ReplicaSet]:
    return [each for each in replica_sets if each.spec.replicas > 0]


def _available(replica_set: ReplicaSet) -> int:
    # Just after a scale-down, the status still counts pods that are about to be deleted.
    return min(replica_set.status.available_replicas, replica_set.spec.replicas)
