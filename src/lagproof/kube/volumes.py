"""The volume sources that a node can fill from the API alone."""

# ruff: noqa: RUF012 (msgspec copies empty defaults)

from msgspec import field

from lagproof.kube.containers import ObjectFieldSelector, Quantity, ResourceFieldSelector
from lagproof.kube.meta import Json, Model


class KeyToPath(Model):
    key: str
    path: str
    mode: int | None = None


class ConfigMapVolumeSource(Model):
    name: str = ""
    items: list[KeyToPath] = []
    default_mode: int = 0o644
    optional: bool = False


class SecretVolumeSource(Model):
    secret_name: str = ""
    items: list[KeyToPath] = []
    default_mode: int = 0o644
    optional: bool = False


class EmptyDirVolumeSource(Model):
    medium: str = ""
    size_limit: Quantity | None = None


class DownwardAPIVolumeFile(Model):
    path: str
    field_ref: ObjectFieldSelector | None = None
    resource_field_ref: ResourceFieldSelector | None = None
    mode: int | None = None


class DownwardAPIVolumeSource(Model):
    items: list[DownwardAPIVolumeFile] = []
    default_mode: int = 0o644  # Within a projection, the projected volume's mode applies.


class ConfigMapProjection(Model):
    """A ConfigMap or Secret within a projected volume."""

    name: str = ""
    items: list[KeyToPath] = []
    optional: bool = False


SecretProjection = ConfigMapProjection


class VolumeProjection(Model):
    config_map: ConfigMapProjection | None = None
    secret: SecretProjection | None = None
    downward_api: DownwardAPIVolumeSource | None = field(default=None, name="downwardAPI")
    service_account_token: Json | None = None


class ProjectedVolumeSource(Model):
    sources: list[VolumeProjection] = []
    default_mode: int = 0o644


class Volume(Model):
    """Every source is None for a kind of volume that is not modelled."""

    name: str
    config_map: ConfigMapVolumeSource | None = None
    secret: SecretVolumeSource | None = None
    empty_dir: EmptyDirVolumeSource | None = None
    projected: ProjectedVolumeSource | None = None
    downward_api: DownwardAPIVolumeSource | None = field(default=None, name="downwardAPI")
