"""Which endpoints each Service port leads to."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from lagproof.kube import Endpoint, EndpointSlice, Key, Service, ServicePort

_OTHER_PROXY_LABEL = "service.kubernetes.io/service-proxy-name"
_TOPOLOGY_ANNOTATIONS = (
    "service.kubernetes.io/topology-mode",
    "service.kubernetes.io/topology-aware-hints",
)
_DEFAULT_AFFINITY = 10800  # Seconds.
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = re.compile(rf"{_OCTET}(?:\.{_OCTET}){{3}}")


class Frontend(NamedTuple):
    service: Key
    port: int
    protocol: str = "TCP"


class Destination(NamedTuple):
    ip: str
    port: int
    pod: str  # The UID; empty for an endpoint that is no pod.


Destinations = tuple[Destination, ...]

# Where a connection to the cluster IP may go. With no destination it goes nowhere.
Table = Mapping[Frontend, Destinations]


class Route(NamedTuple):
    """All that the rules of one frontend depend on."""

    address: str  # The cluster IP; empty if there is none in IPv4.
    node_port: int
    anywhere: Destinations  # Under the traffic policy Cluster.
    local: Destinations  # Under the traffic policy Local.
    internal_local: bool
    external_local: bool
    affinity: int  # Seconds; 0 for none.
    serving: Destinations  # Existing UDP flows may stay on these, even if they get no new ones.
    hairpins: frozenset[str]  # The addresses that may be on this node.

    @property
    def internal(self) -> Destinations:
        return self.local if self.internal_local else self.anywhere

    @property
    def external(self) -> Destinations:
        return self.local if self.external_local else self.anywhere

    @property
    def used(self) -> frozenset[Destination]:
        """The endpoints that a new connection may reach."""
        # Under either policy, a client inside the cluster reaches any endpoint through a node port.
        return frozenset(self.internal + (self.external + self.anywhere if self.node_port else ()))


def is_ipv4(text: str) -> bool:
    """Strict, since the text goes into rules. Five times as quick as `ipaddress`."""
    return _IPV4.fullmatch(text) is not None


def routes_of(
    service: Service, slices: Collection[EndpointSlice], node_name: str = ""
) -> dict[Frontend, Route]:
    """With no node name, every endpoint counts as local."""
    spec = service.spec
    if not _proxied(service) or _OTHER_PROXY_LABEL in service.metadata.labels:
        return {}
    address = next(filter(is_ipv4, [spec.cluster_ip, *spec.cluster_ips]), "")
    affinity = spec.session_affinity_config.client_ip.timeout_seconds or _DEFAULT_AFFINITY
    routes = {}
    for port in spec.ports:
        listed = list(_endpoints(port, slices))
        here = [(e, to) for e, to in listed if node_name in ("", e.node_name)]
        routes[Frontend(service.metadata.key, port.port, port.protocol)] = Route(
            address=address,
            node_port=port.node_port if address else 0,
            anywhere=_choose(listed),
            local=_choose(here),
            internal_local=spec.internal_traffic_policy == "Local",
            external_local=spec.external_traffic_policy == "Local",
            affinity=affinity if spec.session_affinity == "ClientIP" else 0,
            serving=_unique(
                to for e, to in listed if port.protocol == "UDP" and e.conditions.serving
            ),
            hairpins=frozenset(
                to.ip for e, to in listed if not node_name or e.node_name in ("", node_name)
            ),
        )
    return routes


def unsupported(service: Service, slices: Collection[EndpointSlice]) -> list[str]:
    """The names of what the Service asks for and the kernel's rules do not give."""
    spec, meta = service.spec, service.metadata
    if not _proxied(service):
        return []
    if _OTHER_PROXY_LABEL in meta.labels:
        return [_OTHER_PROXY_LABEL]
    listed = [e for each in slices if each.address_type == "IPv4" for e in each.endpoints]
    asked = {
        "IPv6": any(":" in address for address in [spec.cluster_ip, *spec.cluster_ips]),
        "SCTP": any(port.protocol == "SCTP" for port in spec.ports),
        "externalIPs": spec.external_ips,
        "LoadBalancer addresses": spec.type == "LoadBalancer",
        "loadBalancerSourceRanges": spec.load_balancer_source_ranges,
        "healthCheckNodePort": spec.health_check_node_port,
        "trafficDistribution": spec.traffic_distribution,
        "FQDN endpoints": any(each.address_type == "FQDN" for each in slices),
        "malformed endpoint addresses": not all(map(_has_address, listed)),
    } | {
        name: meta.annotations.get(name, "").lower() not in ("", "disabled")
        for name in _TOPOLOGY_ANNOTATIONS
    }
    return [name for name, used in asked.items() if used]


def _proxied(service: Service) -> bool:
    return service.spec.cluster_ip != "None" and service.spec.type != "ExternalName"


def _has_address(endpoint: Endpoint) -> bool:
    return bool(endpoint.addresses) and is_ipv4(endpoint.addresses[0])


def _endpoints(
    wanted: ServicePort, slices: Iterable[EndpointSlice]
) -> Iterator[tuple[Endpoint, Destination]]:
    for each in slices:
        for port in each.ports if each.address_type == "IPv4" else ():
            number = port.port or 0  # The API server does not check its range.
            if 0 < number < 65536 and (port.name, port.protocol) == (wanted.name, wanted.protocol):
                for e in filter(_has_address, each.endpoints):
                    pod = e.target_ref.uid if e.target_ref else ""
                    yield e, Destination(e.addresses[0], number, pod)


def _choose(endpoints: list[tuple[Endpoint, Destination]]) -> Destinations:
    """The ready endpoints. If there are none, the terminating ones that are still serving."""
    return _unique(to for e, to in endpoints if e.conditions.ready) or _unique(
        to for e, to in endpoints if e.conditions.serving and e.conditions.terminating
    )


def _unique(destinations: Iterable[Destination]) -> Destinations:
    # An endpoint that is moving between EndpointSlices is briefly in both.
    return tuple(sorted(set(destinations)))
