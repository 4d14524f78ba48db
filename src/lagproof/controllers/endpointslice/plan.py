"""Which endpoints a Service has, and the fewest EndpointSlice writes that publish them."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lagproof.kube import (
    SERVICE_NAME_LABEL,
    Endpoint,
    EndpointConditions,
    EndpointPort,
    EndpointSlice,
    ObjectMeta,
    ObjectReference,
    Pod,
    Service,
    ServicePort,
)

MANAGED_BY_LABEL = "endpointslice.kubernetes.io/managed-by"
# Kubernetes' own value, so that either controller can take over the other's EndpointSlices.
MANAGER = "endpointslice-controller.k8s.io"
SLICE_SIZE = 100

_HEADLESS_LABEL = "service.kubernetes.io/headless"


@dataclass
class Plan:
    """Writes, to be made in this order so that no endpoint is missing in between."""

    create: list[EndpointSlice] = field(default_factory=list)
    update: list[EndpointSlice] = field(default_factory=list)
    delete: list[EndpointSlice] = field(default_factory=list)


class _SliceKey(NamedTuple):
    """What all the endpoints in one EndpointSlice must have in common."""

    address_type: str
    ports: tuple[tuple[str, int | None, str, str | None], ...]

    @classmethod
    def of(cls, address_type: str, ports: Iterable[EndpointPort]) -> "_SliceKey":
        described = ((each.name, each.port, each.protocol, each.app_protocol) for each in ports)
        return cls(address_type, tuple(sorted(described, key=lambda port: port[0])))


def plan_writes(service: Service, pods: Iterable[Pod], existing: Sequence[EndpointSlice]) -> Plan:
    """`pods` are those that the Service selects. EndpointSlices are never rebalanced."""
    wanted = _endpoints(service, pods)
    slices: dict[_SliceKey, list[EndpointSlice]] = defaultdict(list)
    for each in existing:
        slices[_SliceKey.of(each.address_type, each.ports)].append(each)

    writes = Plan()
    for key, endpoints in wanted.items():
        _distribute(service, key, endpoints, slices.pop(key, []), writes)
    for unwanted in slices.values():
        writes.delete += unwanted

    # One update is cheaper than a create and a delete, and readers see it as one step.
    for new in list(writes.create):
        spare = next((old for old in writes.delete if old.address_type == new.address_type), None)
        if spare is not None:
            writes.create.remove(new)
            writes.delete.remove(spare)
            writes.update.append(_edited(spare, new.metadata.labels, new.endpoints))
            writes.update[-1].ports = new.ports
    return writes


def _endpoints(service: Service, pods: Iterable[Pod]) -> dict[_SliceKey, dict[str, Endpoint]]:
    """Every endpoint, by the key of its EndpointSlice and then by its pod's UID."""
    families = service.spec.ip_families or [_family(service.spec.cluster_ip)]
    wanted: dict[_SliceKey, dict[str, Endpoint]] = defaultdict(dict)
    for pod in pods:
        if pod.terminal:
            continue
        ports = [
            EndpointPort(port.name, number, port.protocol, port.app_protocol)
            for port in service.spec.ports
            if (number := _target_port(port, pod)) is not None
        ]
        addresses = [each.ip for each in pod.status.pod_ips] or [pod.status.pod_ip]
        for address in addresses:
            if address and (family := _family(address)) in families:
                wanted[_SliceKey.of(family, ports)][pod.metadata.uid] = _endpoint(
                    service, pod, address
                )
    for family in families:
        # An empty EndpointSlice distinguishes "no endpoints" from "not yet reconciled".
        if not any(key.address_type == family for key in wanted):
            wanted[_SliceKey(family, ())] = {}
    return wanted


def _endpoint(service: Service, pod: Pod, address: str) -> Endpoint:
    meta = pod.metadata
    ready = service.spec.publish_not_ready_addresses or (pod.ready and not meta.terminating)
    return Endpoint(
        addresses=[address],
        conditions=EndpointConditions(ready=ready, serving=pod.ready, terminating=meta.terminating),
        target_ref=ObjectReference(
            kind="Pod", namespace=meta.namespace, name=meta.name, uid=meta.uid
        ),
        hostname=pod.spec.hostname if pod.spec.subdomain == service.metadata.name else "",
        node_name=pod.spec.node_name,
    )


def _target_port(port: ServicePort, pod: Pod) -> int | None:
    if isinstance(port.target_port, int) or not port.target_port:
        return int(port.target_port or port.port)
    for container in (*pod.spec.containers, *pod.spec.sidecars):
        for offered in container.ports:
            if (offered.name, offered.protocol) == (port.target_port, port.protocol):
                return offered.container_port
    return None


def _distribute(
    service: Service,
    key: _SliceKey,
    endpoints: dict[str, Endpoint],
    slices: list[EndpointSlice],
    writes: Plan,
) -> None:
    labels = _labels(service)
    unplaced = dict(endpoints)
    changed: list[EndpointSlice] = []
    untouched: list[EndpointSlice] = []
    for each in slices:
        uids = (old.target_ref.uid for old in each.endpoints if old.target_ref)
        kept = [unplaced.pop(uid) for uid in uids if uid in unplaced]
        is_placeholder = not endpoints and each is slices[0]
        if not kept and not is_placeholder:
            writes.delete.append(each)
        elif kept == each.endpoints and labels == each.metadata.labels:
            untouched.append(each)
        else:
            changed.append(_edited(each, labels, kept))

    # Each EndpointSlice that is written is sent to every node, so first fill those that change
    # anyway.
    rest = list(unplaced.values())
    for each in sorted(changed, key=lambda each: -len(each.endpoints)):
        room = max(0, SLICE_SIZE - len(each.endpoints))
        each.endpoints += rest[:room]
        del rest[:room]
    writes.update += changed

    while rest:
        batch, rest = rest[:SLICE_SIZE], rest[SLICE_SIZE:]
        with_room = [each for each in untouched if len(each.endpoints) + len(batch) <= SLICE_SIZE]
        if with_room:
            fullest = max(with_room, key=lambda each: len(each.endpoints))
            writes.update.append(_edited(fullest, labels, fullest.endpoints + batch))
        else:
            writes.create.append(_new_slice(service, key, batch))
    if not endpoints and not slices:
        writes.create.append(_new_slice(service, key, []))


def _new_slice(service: Service, key: _SliceKey, endpoints: list[Endpoint]) -> EndpointSlice:
    return EndpointSlice(
        metadata=ObjectMeta(generate_name=f"{service.metadata.name}-", labels=_labels(service)),
        address_type=key.address_type,
        ports=[EndpointPort(*port) for port in key.ports],
        endpoints=endpoints,
    )


def _edited(old: EndpointSlice, labels: dict[str, str], endpoints: list[Endpoint]) -> EndpointSlice:
    new = copy.copy(old)
    new.metadata = copy.copy(old.metadata)
    new.metadata.labels = labels
    new.endpoints = endpoints
    return new


def _labels(service: Service) -> dict[str, str]:
    labels = {name: v for name, v in service.metadata.labels.items() if name != _HEADLESS_LABEL}
    if service.spec.cluster_ip == "None":
        labels[_HEADLESS_LABEL] = ""
    return labels | {SERVICE_NAME_LABEL: service.metadata.name, MANAGED_BY_LABEL: MANAGER}


def _family(address: str) -> str:
    return "IPv6" if ":" in address else "IPv4"
