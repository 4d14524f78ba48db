"""Deployments, ReplicaSets and ControllerRevisions.

A pod template is plain JSON: it is copied from one object to the next and hashed, so it must
stay whole. `Pod.from_dict(template)` gives a typed view of it.
"""

# ruff: noqa: RUF012 (msgspec copies empty defaults)

from msgspec import field

from lagproof.kube.meta import Condition, Json, Model, Object, Resource
from lagproof.kube.selectors import LabelSelector


class ReplicaSetSpec(Model):
    selector: LabelSelector
    template: Json = {}
    replicas: int = 1
    min_ready_seconds: int = 0


class ReplicaSetStatus(Model):
    observed_generation: int = 0
    replicas: int = 0
    fully_labeled_replicas: int = 0
    ready_replicas: int = 0
    available_replicas: int = 0
    conditions: list[Condition] = []


class ReplicaSet(Object, kw_only=True):
    resource = Resource("apps/v1", "ReplicaSet", "replicasets")

    spec: ReplicaSetSpec
    status: ReplicaSetStatus = field(default_factory=ReplicaSetStatus)


class RollingUpdateDeployment(Model):
    max_surge: int | str = "25%"
    max_unavailable: int | str = "25%"


class DeploymentStrategy(Model):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdateDeployment | None = None


class DeploymentSpec(Model):
    selector: LabelSelector
    template: Json
    replicas: int = 1
    strategy: DeploymentStrategy = field(default_factory=DeploymentStrategy)
    min_ready_seconds: int = 0
    paused: bool = False
    revision_history_limit: int = 10
    progress_deadline_seconds: int = 600


class DeploymentStatus(Model):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    ready_replicas: int = 0
    available_replicas: int = 0
    unavailable_replicas: int = 0
    collision_count: int = 0
    conditions: list[Condition] = []


class Deployment(Object, kw_only=True):
    resource = Resource("apps/v1", "Deployment", "deployments")

    spec: DeploymentSpec
    status: DeploymentStatus = field(default_factory=DeploymentStatus)

    @property
    def rolled_out(self) -> bool:
        """Whether the current spec is fully available, and old pods are at most terminating."""
        status = self.status
        counts = {status.replicas, status.updated_replicas, status.available_replicas}
        observed = status.observed_generation >= self.metadata.generation
        return observed and counts == {self.spec.replicas}


class ControllerRevision(Object, kw_only=True):
    """One template of a StatefulSet or DaemonSet, as a patch that restores it."""

    resource = Resource("apps/v1", "ControllerRevision", "controllerrevisions")

    data: Json = field(default_factory=dict)
    revision: int = 0
