"""Namespaces, Nodes, ConfigMaps, Secrets, PersistentVolumeClaims and Events."""

# ruff: noqa: RUF012 (msgspec copies empty defaults)

from datetime import datetime

from msgspec import field

from lagproof.kube.containers import Quantity, ResourceRequirements
from lagproof.kube.meta import Condition, Model, Object, ObjectReference, Resource
from lagproof.kube.scheduling import Taint


class NamespaceStatus(Model):
    phase: str = ""


class Namespace(Object, kw_only=True):
    resource = Resource("v1", "Namespace", "namespaces", namespaced=False)

    status: NamespaceStatus = field(default_factory=NamespaceStatus)


class NodeSpec(Model):
    unschedulable: bool = False
    taints: list[Taint] = []


class NodeAddress(Model):
    type: str
    address: str


class NodeStatus(Model):
    conditions: list[Condition] = []
    addresses: list[NodeAddress] = []
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}


class Node(Object, kw_only=True):
    resource = Resource("v1", "Node", "nodes", namespaced=False)

    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class ConfigMap(Object, kw_only=True):
    resource = Resource("v1", "ConfigMap", "configmaps")

    data: dict[str, str] = field(default_factory=dict)
    binary_data: dict[str, bytes] = field(default_factory=dict)


class Secret(Object, kw_only=True):
    resource = Resource("v1", "Secret", "secrets")

    type: str = "Opaque"
    data: dict[str, bytes] = field(default_factory=dict)  # Base64 only on the wire.


class PersistentVolumeClaimSpec(Model):
    access_modes: list[str] = []
    resources: ResourceRequirements = field(default_factory=ResourceRequirements)
    storage_class_name: str | None = None
    volume_name: str = ""


class PersistentVolumeClaimStatus(Model):
    phase: str = ""


class PersistentVolumeClaim(Object, kw_only=True):
    resource = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")

    spec: PersistentVolumeClaimSpec = field(default_factory=PersistentVolumeClaimSpec)
    status: PersistentVolumeClaimStatus = field(default_factory=PersistentVolumeClaimStatus)


class EventSource(Model):
    component: str = ""
    host: str = ""


class Event(Object, kw_only=True):
    resource = Resource("v1", "Event", "events")

    involved_object: ObjectReference = field(default_factory=ObjectReference)
    type: str = ""  # "Normal" or "Warning".
    reason: str = ""
    message: str = ""
    source: EventSource = field(default_factory=EventSource)
    count: int = 0
    first_timestamp: datetime | None = None
    last_timestamp: datetime | None = None
