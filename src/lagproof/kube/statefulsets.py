"""StatefulSets. Their pod and PVC templates are plain JSON, as in `apps`."""

# ruff: noqa: RUF012 (msgspec copies empty defaults)

from msgspec import field

from lagproof.kube.meta import Condition, Json, Model, Object, Resource
from lagproof.kube.selectors import LabelSelector


class RollingUpdateStatefulSetStrategy(Model):
    partition: int = 0
    max_unavailable: int | str | None = None  # The server drops it if its feature gate is off.


class StatefulSetUpdateStrategy(Model):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdateStatefulSetStrategy | None = None


class StatefulSetPersistentVolumeClaimRetentionPolicy(Model):
    when_deleted: str = "Retain"
    when_scaled: str = "Retain"


class StatefulSetOrdinals(Model):
    start: int = 0


class StatefulSetSpec(Model):
    selector: LabelSelector
    template: Json
    replicas: int = 1
    service_name: str = ""
    volume_claim_templates: list[Json] = []
    pod_management_policy: str = "OrderedReady"
    update_strategy: StatefulSetUpdateStrategy = field(default_factory=StatefulSetUpdateStrategy)
    min_ready_seconds: int = 0
    revision_history_limit: int = 10
    persistent_volume_claim_retention_policy: StatefulSetPersistentVolumeClaimRetentionPolicy = (
        field(default_factory=StatefulSetPersistentVolumeClaimRetentionPolicy)
    )
    ordinals: StatefulSetOrdinals = field(default_factory=StatefulSetOrdinals)

    @property
    def partition(self) -> int:
        """How many pods, from the lowest ordinal, a rolling update leaves unchanged."""
        rolling = self.update_strategy.rolling_update
        return rolling.partition if rolling else 0


class StatefulSetStatus(Model):
    observed_generation: int = 0
    replicas: int = 0
    ready_replicas: int = 0
    available_replicas: int = 0
    current_replicas: int = 0
    updated_replicas: int = 0
    current_revision: str = ""
    update_revision: str = ""
    collision_count: int | None = None
    conditions: list[Condition] = []


class StatefulSet(Object, kw_only=True):
    resource = Resource("apps/v1", "StatefulSet", "statefulsets")

    spec: StatefulSetSpec
    status: StatefulSetStatus = field(default_factory=StatefulSetStatus)

    @property
    def rolled_out(self) -> bool:
        """Whether `kubectl rollout status` would return: all ready, and updated to the partition.

        kubectl does not wait for `minReadySeconds`, and rejects `OnDelete`. For that strategy, this
        is true once every pod has been replaced.
        """
        spec, status = self.spec, self.status
        if status.observed_generation < max(self.metadata.generation, 1):
            return False
        if status.ready_replicas < spec.replicas:
            return False
        if spec.update_strategy.type == "OnDelete" or spec.update_strategy.rolling_update:
            return status.updated_replicas >= spec.replicas - spec.partition
        return status.update_revision == status.current_revision
