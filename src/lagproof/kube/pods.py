"""The Pod and its status."""

# ruff: noqa: RUF012 (msgspec copies empty defaults)

from datetime import datetime

from msgspec import field

from lagproof.kube.containers import Container
from lagproof.kube.meta import Condition, Model, Object, Resource, find_condition
from lagproof.kube.scheduling import Affinity, Toleration, TopologySpreadConstraint
from lagproof.kube.volumes import Volume


class PodReadinessGate(Model):
    condition_type: str


class HostAlias(Model):
    ip: str
    hostnames: list[str] = []


class PodSpec(Model):
    containers: list[Container] = []
    init_containers: list[Container] = []
    volumes: list[Volume] = []
    hostname: str = ""
    subdomain: str = ""
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: list[Toleration] = []
    service_account_name: str = ""
    restart_policy: str = "Always"
    termination_grace_period_seconds: int = 30
    readiness_gates: list[PodReadinessGate] = []
    share_process_namespace: bool = False
    host_network: bool = False
    host_pid: bool = field(default=False, name="hostPID")
    host_aliases: list[HostAlias] = []
    enable_service_links: bool = True
    topology_spread_constraints: list[TopologySpreadConstraint] = []

    @property
    def sidecars(self) -> list[Container]:
        """The init containers that keep running beside the main ones."""
        return [each for each in self.init_containers if each.restart_policy == "Always"]


class ContainerStateWaiting(Model):
    reason: str = ""
    message: str = ""


class ContainerStateRunning(Model):
    started_at: datetime | None = None


class ContainerStateTerminated(Model):
    exit_code: int
    signal: int = 0
    reason: str = ""
    message: str = ""
    started_at: datetime | None = None
    finished_at: datetime | None = None


class ContainerState(Model):
    waiting: ContainerStateWaiting | None = None
    running: ContainerStateRunning | None = None
    terminated: ContainerStateTerminated | None = None


class ContainerStatus(Model, omit_defaults=False):
    name: str
    ready: bool = False
    started: bool = False
    restart_count: int = 0
    image: str = ""
    image_id: str = field(default="", name="imageID")
    state: ContainerState = field(default_factory=ContainerState)
    last_state: ContainerState = field(default_factory=ContainerState)


class PodIP(Model):
    ip: str


class PodStatus(Model):
    phase: str = ""
    reason: str = ""
    message: str = ""
    pod_ip: str = field(default="", name="podIP")
    pod_ips: list[PodIP] = field(default_factory=list, name="podIPs")
    host_ip: str = field(default="", name="hostIP")
    start_time: datetime | None = None
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []


class Pod(Object, kw_only=True):
    resource = Resource("v1", "Pod", "pods")

    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def ready(self) -> bool:
        """The Ready condition, which deletion by itself does not change."""
        condition = find_condition(self.status.conditions, "Ready")
        return condition is not None and condition.status == "True"

    @property
    def terminal(self) -> bool:
        """Whether every container has ended for good."""
        return self.status.phase in ("Succeeded", "Failed")
