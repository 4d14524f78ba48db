"""DaemonSets. Their pod template is plain JSON, as a Deployment's is."""

# ruff: noqa: RUF012 (msgspec copies empty defaults)

from msgspec import field

from lagproof.kube.meta import Condition, Json, Model, Object, Resource
from lagproof.kube.selectors import LabelSelector


class RollingUpdateDaemonSet(Model):
    max_unavailable: int | str = 1
    max_surge: int | str = 0


class DaemonSetUpdateStrategy(Model):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdateDaemonSet | None = None


class DaemonSetSpec(Model):
    selector: LabelSelector
    template: Json
    update_strategy: DaemonSetUpdateStrategy = field(default_factory=DaemonSetUpdateStrategy)
    min_ready_seconds: int = 0
    revision_history_limit: int = 10


class DaemonSetStatus(Model):
    """Each number counts nodes, not pods."""

    observed_generation: int = 0
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    number_misscheduled: int = 0
    number_ready: int = 0
    number_available: int = 0
    number_unavailable: int = 0
    collision_count: int = 0
    conditions: list[Condition] = []


class DaemonSet(Object, kw_only=True):
    resource = Resource("apps/v1", "DaemonSet", "daemonsets")

    spec: DaemonSetSpec
    status: DaemonSetStatus = field(default_factory=DaemonSetStatus)

    @property
    def rolled_out(self) -> bool:
        """Whether `kubectl rollout status` would return: each node's pod is new and available.

        kubectl rejects `OnDelete`. For that strategy, this is true once every pod has been
        replaced.
        """
        status = self.status
        observed = status.observed_generation >= max(self.metadata.generation, 1)
        done = min(status.updated_number_scheduled, status.number_available)
        return observed and done >= status.desired_number_scheduled
