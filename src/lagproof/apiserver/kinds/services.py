"""Services, with their cluster IPs and node ports."""

import random
from collections.abc import Iterable
from ipaddress import IPv4Network, ip_address

from lagproof.apiserver.kinds import meta
from lagproof.apiserver.kinds.kind import Kind
from lagproof.apiserver.shape import (
    BOOL,
    INT,
    INT_OR_STR,
    OBJECT,
    STR,
    STRING_MAP,
    STRINGS,
    ListOf,
    always,
    atomic,
    optional,
    struct,
)
from lagproof.apiserver.status import ApiError, Json
from lagproof.apiserver.validation import DNS_LABEL, DNS_SUBDOMAIN, SERVICE_NAME, Field

_NETWORK = IPv4Network("10.96.0.0/16")
# The first addresses are left to manifests that ask for one, such as 10.96.0.10 for DNS.
_DYNAMIC_HOSTS = range(257, _NETWORK.num_addresses - 1)
_NODE_PORTS = range(30000, 32768)
_EXTERNAL = ("NodePort", "LoadBalancer")
_ADDRESS_FIELDS = ("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy")


def _default(service: Json) -> None:
    spec = service["spec"]
    meta.set_defaults(spec, type="ClusterIP", sessionAffinity="None")
    for port in spec.get("ports", ()):
        meta.set_defaults(port, protocol="TCP", targetPort=port["port"])
    if spec["sessionAffinity"] == "ClientIP":
        affinity = spec.setdefault("sessionAffinityConfig", {}).setdefault("clientIP", {})
        affinity.setdefault("timeoutSeconds", 10800)
    else:
        spec.pop("sessionAffinityConfig", None)
    if spec["type"] != "ExternalName":
        spec.setdefault("internalTrafficPolicy", "Cluster")
    if spec["type"] in _EXTERNAL or (spec["type"] == "ClusterIP" and "externalIPs" in spec):
        spec.setdefault("externalTrafficPolicy", "Cluster")
    if spec["type"] == "LoadBalancer":
        spec.setdefault("allocateLoadBalancerNodePorts", True)


def _allocate(service: Field, old: Json | None, others: Iterable[Json]) -> None:
    spec = service["spec"]
    if old:
        _inherit(spec.value, old["spec"])
    if spec["type"].value == "ExternalName":
        return
    specs = [other["spec"] for other in others]
    _allocate_address(spec, {other.get("clusterIP") for other in specs})
    if spec["type"].value in _EXTERNAL:
        taken = {port.get("nodePort") for other in specs for port in other.get("ports", ())}
        _allocate_node_ports(spec, taken)


def _inherit(spec: Json, old: Json) -> None:
    """Keep the allocated IP and node ports in an update, unless the new type does not use them."""

    def drop_unchanged(*names: str) -> None:
        for name in names:
            if spec.get(name) == old.get(name):
                spec.pop(name, None)

    if spec["type"] == "ExternalName":
        drop_unchanged(*_ADDRESS_FIELDS, "internalTrafficPolicy")
    else:
        meta.set_defaults(spec, **{name: old[name] for name in _ADDRESS_FIELDS if name in old})
    if spec["type"] != "LoadBalancer":
        drop_unchanged("allocateLoadBalancerNodePorts")
    if old["type"] not in _EXTERNAL:
        return
    if spec["type"] not in _EXTERNAL and "externalIPs" not in spec:
        drop_unchanged("externalTrafficPolicy")
    allocated = {port.get("name"): port.get("nodePort") for port in old["ports"]}
    for port in spec.get("ports", ()):
        before = allocated.get(port.get("name"))
        if before and spec["type"] in _EXTERNAL:
            port.setdefault("nodePort", before)
        elif port.get("nodePort") in allocated.values():
            port.pop("nodePort", None)


def _allocate_address(spec: Field, taken: set[str | None]) -> None:
    address = spec["clusterIP"].value
    if address is None:
        offsets = _from_random_start(_DYNAMIC_HOSTS)
        address = next((ip for i in offsets if (ip := str(_NETWORK[i])) not in taken), None)
        if address is None:
            raise ApiError(500, "InternalError", f"no cluster IP is left in {_NETWORK}")
    elif address != "None":
        # Accept any range, since the manifest was written for another cluster's Service CIDR.
        try:
            ip_address(address)
        except ValueError:
            spec["clusterIPs"].entry("0").with_value(address).invalid("must be an IP or None")
        if address in taken:
            spec["clusterIPs"].with_value(address).invalid("is already allocated")
    selectorless = address == "None" and not spec["selector"]
    spec.value.update(clusterIP=address, clusterIPs=[address])
    meta.set_defaults(
        spec.value,
        ipFamilies=["IPv4", "IPv6"] if selectorless else ["IPv4"],
        ipFamilyPolicy="RequireDualStack" if selectorless else "SingleStack",
    )


def _allocate_node_ports(spec: Field, taken: set[int | None]) -> None:
    for port in spec["ports"]:
        wanted = port["nodePort"]
        if wanted and (wanted.value in taken or wanted.value not in _NODE_PORTS):
            wanted.invalid(f"must be a free port from {_NODE_PORTS[0]} to {_NODE_PORTS[-1]}")
    if spec["allocateLoadBalancerNodePorts"].value is False:
        return
    taken = taken | {port["nodePort"].value for port in spec["ports"]}
    free = (number for number in _from_random_start(_NODE_PORTS) if number not in taken)
    for port in spec["ports"]:
        if not port["nodePort"]:
            port.value["nodePort"] = next(free, None)
            if not port["nodePort"]:
                port["nodePort"].invalid("no node port is left")


def _from_random_start(numbers: range) -> Iterable[int]:
    """Start at a random place, so that a number that was just freed is unlikely to be reused."""
    start = random.randrange(len(numbers))
    yield from numbers[start:]
    yield from numbers[:start]


def _validate(service: Field, old: Json | None) -> None:
    spec = service["spec"]
    service_type, address = spec["type"].value, spec["clusterIP"].value
    first_address = spec["clusterIPs"].entry("0").with_value(address)
    spec["type"].one_of("ClusterIP", "ExternalName", *_EXTERNAL)
    spec["sessionAffinity"].one_of("ClientIP", "None")
    spec["internalTrafficPolicy"].one_of("Cluster", "Local")
    spec["externalTrafficPolicy"].one_of("Cluster", "Local")
    meta.validate_labels(spec["selector"])
    if service_type == "ExternalName":
        if spec["externalName"].required():
            name = spec["externalName"]
            name.with_value(name.value.removesuffix(".")).matches(DNS_SUBDOMAIN)
        if address:
            spec["clusterIPs"].forbidden("an ExternalName Service has no cluster IP")
    elif address != "None":
        spec["ports"].required()
    elif service_type in _EXTERNAL:
        first_address.invalid(f"a {service_type} Service cannot be headless")
    if old and address and old["spec"].get("clusterIP", address) != address:
        first_address.invalid("may not change once set")
    _validate_ports(spec["ports"], service_type)


def _validate_ports(ports: Field, service_type: str) -> None:
    names: set[str] = set()
    listeners: set[tuple[int, str]] = set()
    for port in ports:
        if len(ports.value) > 1:
            port["name"].required()
        port["name"].matches(DNS_LABEL)
        port["name"].unique(names)
        port["port"].port()
        port["targetPort"].port()
        port["protocol"].protocol()
        port.with_value((port["port"].value, port["protocol"].value)).unique(listeners)
        if port["nodePort"] and service_type == "ClusterIP":
            port["nodePort"].forbidden("a ClusterIP Service has no node ports")


_PORT = struct(
    name=STR,
    protocol=STR,
    appProtocol=optional(STR),
    port=always(INT),
    targetPort=INT_OR_STR,
    nodePort=INT,
)

SERVICE = Kind(
    name="Service",
    plural="services",
    short_names=("svc",),
    categories=("all",),
    subresources=("status",),
    name_syntax=SERVICE_NAME,
    selectors={"spec.clusterIP": "", "spec.type": ""},
    shape=meta.top_level(
        spec=always(
            struct(
                type=STR,
                selector=atomic(STRING_MAP),
                ports=ListOf(
                    _PORT,
                    merge_key="port",
                    more_keys=("protocol",),
                    key_defaults={"protocol": "TCP"},
                ),
                clusterIP=STR,
                clusterIPs=STRINGS,
                ipFamilies=STRINGS,
                ipFamilyPolicy=STR,
                externalIPs=STRINGS,
                externalName=STR,
                sessionAffinity=STR,
                sessionAffinityConfig=struct(clientIP=struct(timeoutSeconds=optional(INT))),
                publishNotReadyAddresses=BOOL,
                internalTrafficPolicy=STR,
                externalTrafficPolicy=STR,
                trafficDistribution=STR,
                healthCheckNodePort=INT,
                loadBalancerIP=STR,
                loadBalancerClass=STR,
                loadBalancerSourceRanges=STRINGS,
                allocateLoadBalancerNodePorts=optional(BOOL),
            )
        ),
        status=always(
            struct(
                loadBalancer=always(struct(ingress=ListOf(OBJECT))), conditions=meta.conditions()
            )
        ),
    ),
    default=_default,
    allocate=_allocate,
    validate=_validate,
    initial_status=lambda _: {"loadBalancer": {}},
    returns_deleted=True,
    create_on_update=True,
)
