"""PodDisruptionBudgets."""

# ruff: noqa: RUF012 (msgspec copies empty defaults)

from datetime import datetime

from msgspec import field

from lagproof.kube.meta import Condition, Model, Object, Resource
from lagproof.kube.selectors import LabelSelector


class PodDisruptionBudgetSpec(Model):
    selector: LabelSelector | None = None  # None selects no pod, and an empty one every pod.
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = ""


class PodDisruptionBudgetStatus(Model):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0
    disrupted_pods: dict[str, datetime] = {}  # Evicted, and not yet seen to be deleted.
    conditions: list[Condition] = []


class PodDisruptionBudget(Object, kw_only=True):
    resource = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")

    spec: PodDisruptionBudgetSpec = field(default_factory=PodDisruptionBudgetSpec)
    status: PodDisruptionBudgetStatus = field(default_factory=PodDisruptionBudgetStatus)

    def selects(self, pod: Object) -> bool:
        selector, meta = self.spec.selector, pod.metadata
        near = meta.namespace == self.metadata.namespace
        return near and selector is not None and selector.matches(meta.labels)
