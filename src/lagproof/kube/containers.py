"""A container's specification: command, environment, probes and hooks."""

# ruff: noqa: RUF012 (msgspec copies empty defaults)

from msgspec import field, to_builtins

from lagproof.kube.meta import Model

Quantity = str | int | float  # "250m", or a bare number as manifests may write it.


class ContainerPort(Model):
    container_port: int
    name: str = ""
    protocol: str = "TCP"
    host_port: int = 0


class ObjectFieldSelector(Model):
    field_path: str


class ResourceFieldSelector(Model):
    resource: str
    container_name: str = ""
    divisor: Quantity = "0"  # The API writes "0" for unset, which means 1.


class ConfigMapKeySelector(Model):
    """One key of a ConfigMap or Secret."""

    key: str
    name: str = ""
    optional: bool = False


SecretKeySelector = ConfigMapKeySelector


class FileKeySelector(Model):
    """One variable of an env file that an init container wrote to an emptyDir."""

    volume_name: str
    path: str
    key: str
    optional: bool = False


class EnvVarSource(Model):
    field_ref: ObjectFieldSelector | None = None
    resource_field_ref: ResourceFieldSelector | None = None
    config_map_key_ref: ConfigMapKeySelector | None = None
    secret_key_ref: SecretKeySelector | None = None
    file_key_ref: FileKeySelector | None = None


class EnvVar(Model):
    name: str
    value: str = ""
    value_from: EnvVarSource | None = None


class ConfigMapEnvSource(Model):
    """A whole ConfigMap or Secret."""

    name: str = ""
    optional: bool = False


SecretEnvSource = ConfigMapEnvSource


class EnvFromSource(Model):
    prefix: str = ""
    config_map_ref: ConfigMapEnvSource | None = None
    secret_ref: SecretEnvSource | None = None


class ResourceRequirements(Model):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class VolumeMount(Model):
    name: str
    mount_path: str
    sub_path: str = ""
    sub_path_expr: str = ""
    read_only: bool = False


class HTTPHeader(Model):
    name: str
    value: str = ""


class HTTPGetAction(Model):
    port: int | str
    path: str = "/"
    host: str = ""
    scheme: str = "HTTP"
    http_headers: list[HTTPHeader] = []


class TCPSocketAction(Model):
    port: int | str
    host: str = ""


class ExecAction(Model):
    command: list[str] = []


class GRPCAction(Model):
    port: int
    service: str = ""


class SleepAction(Model):
    seconds: int = 0


class Probe(Model):
    http_get: HTTPGetAction | None = None
    tcp_socket: TCPSocketAction | None = None
    exec: ExecAction | None = None
    grpc: GRPCAction | None = None
    initial_delay_seconds: int = 0
    period_seconds: int = 10
    timeout_seconds: int = 1
    success_threshold: int = 1
    failure_threshold: int = 3
    termination_grace_period_seconds: int | None = None


class LifecycleHandler(Model):
    sleep: SleepAction | None = None
    exec: ExecAction | None = None
    http_get: HTTPGetAction | None = None
    tcp_socket: TCPSocketAction | None = None


class Lifecycle(Model):
    post_start: LifecycleHandler | None = None
    pre_stop: LifecycleHandler | None = None
    stop_signal: str = ""


class Container(Model):
    name: str
    image: str = ""
    command: list[str] = []
    args: list[str] = []
    working_dir: str = ""
    ports: list[ContainerPort] = []
    env: list[EnvVar] = []
    env_from: list[EnvFromSource] = []
    resources: ResourceRequirements = field(default_factory=ResourceRequirements)
    volume_mounts: list[VolumeMount] = []
    startup_probe: Probe | None = None
    readiness_probe: Probe | None = None
    liveness_probe: Probe | None = None
    lifecycle: Lifecycle | None = None
    restart_policy: str = ""  # "Always" makes an init container a sidecar.


def pre_stop_of(container: Container) -> LifecycleHandler | None:
    return container.lifecycle.pre_stop if container.lifecycle else None


def action_of(handler: LifecycleHandler | Probe | None) -> str | None:
    """The action that a hook or probe uses, as a manifest spells it, such as `httpGet`."""
    written = to_builtins(handler) or {}
    actions = ("sleep", "exec", "httpGet", "tcpSocket", "grpc")
    return next((action for action in actions if action in written), None)
