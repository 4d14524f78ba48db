"""Fits many replicas on one machine without changing what their strategy or PDB means."""

import math

import msgspec

from lagproof.controllers.deployment.plan import bounds
from lagproof.controllers.pods import amount
from lagproof.kube import DeploymentSpec, PodDisruptionBudgetSpec, RollingUpdate

MOST_REPLICAS = 6


def scaled(spec: DeploymentSpec, replicas: int) -> DeploymentSpec:
    """Keeps the proportions, and whether pods may be added, be missing, or all be gone."""
    if replicas == spec.replicas or spec.strategy.type == "Recreate" or not spec.replicas:
        return msgspec.structs.replace(spec, replicas=replicas)
    least, most = bounds(spec)
    unavailable = _scaled_count(spec.replicas - least, spec.replicas, replicas)
    # maxUnavailable may have been scaled to 0, and a rollout needs that or maxSurge to be above 0.
    surge = math.ceil((most - spec.replicas) * replicas / spec.replicas)
    if not surge and not unavailable:
        surge = 1
    strategy = msgspec.structs.replace(
        spec.strategy, rolling_update=RollingUpdate(surge, unavailable)
    )
    return msgspec.structs.replace(spec, replicas=replicas, strategy=strategy)


def scaled_unavailable(limit: int | str, declared: int, replicas: int) -> int:
    """A StatefulSet's `maxUnavailable`. Its percentage rounds down, but never to none."""
    count = amount(limit, declared, round_up=False)
    return max(_scaled_count(max(count, 1), declared, replicas), 1)


def scaled_budget(
    spec: PodDisruptionBudgetSpec, declared: int, replicas: int
) -> PodDisruptionBudgetSpec:
    """Keeps the proportion, and whether no pod, some or all may be evicted at once."""
    if spec.max_unavailable is not None:
        allowed = amount(spec.max_unavailable, declared, round_up=True)
    elif spec.min_available is not None:
        allowed = max(declared - amount(spec.min_available, declared, round_up=True), 0)
    else:
        return spec
    if allowed:
        allowed = max(_scaled_count(allowed, declared, replicas), 1)
    return msgspec.structs.replace(spec, min_available=None, max_unavailable=allowed)


def _scaled_count(count: int, declared: int, replicas: int) -> int:
    if count and count >= declared:
        return replicas
    return min(max(1, count * replicas // declared), replicas - 1) if count else 0
