"""EndpointSlices."""

from ipaddress import IPv4Address, IPv6Address

from lagproof.apiserver.kinds import meta
from lagproof.apiserver.kinds.kind import Kind
from lagproof.apiserver.shape import (
    BOOL,
    INT,
    OBJECT,
    STR,
    STRINGS,
    ListOf,
    always,
    optional,
    struct,
)
from lagproof.apiserver.status import Json
from lagproof.apiserver.validation import DNS_LABEL, DNS_SUBDOMAIN, Field

_MAX_ENDPOINTS = 1000
_FAMILIES: dict[str, type[IPv4Address | IPv6Address]] = {"IPv4": IPv4Address, "IPv6": IPv6Address}


def _default(endpoint_slice: Json) -> None:
    for port in endpoint_slice["ports"] or ():
        meta.set_defaults(port, name="", protocol="TCP")


def _validate(endpoint_slice: Field, old: Json | None) -> None:
    address_type, endpoints = endpoint_slice["addressType"], endpoint_slice["endpoints"]
    if address_type.required():
        address_type.one_of("FQDN", *_FAMILIES)
    if old:
        address_type.unchanged(old["addressType"])
    if len(endpoints.value or ()) > _MAX_ENDPOINTS:
        endpoints.too_many(_MAX_ENDPOINTS)
    for endpoint in endpoints:
        endpoint["addresses"].required()
        endpoint["nodeName"].matches(DNS_SUBDOMAIN)
        endpoint["hostname"].matches(DNS_LABEL)
        for address in endpoint["addresses"]:
            _validate_address(address, address_type.value)
    names: set[str] = set()
    for port in endpoint_slice["ports"]:
        if port["name"].value:
            port["name"].matches(DNS_LABEL)
        port["name"].unique(names)
        port["protocol"].protocol()


def _validate_address(address: Field, address_type: str) -> None:
    # Kubernetes refuses loopback addresses. Pods that are plain processes have no other.
    if family := _FAMILIES.get(address_type):
        try:
            family(address.value)
        except ValueError:
            address.invalid(f"must be an {address_type} address")


ENDPOINT_SLICE = Kind(
    name="EndpointSlice",
    plural="endpointslices",
    group="discovery.k8s.io",
    shape=meta.top_level(
        addressType=STR,
        endpoints=always(
            ListOf(
                struct(
                    addresses=STRINGS,
                    conditions=always(
                        struct(
                            ready=optional(BOOL), serving=optional(BOOL), terminating=optional(BOOL)
                        )
                    ),
                    hostname=optional(STR),
                    nodeName=optional(STR),
                    zone=optional(STR),
                    targetRef=meta.REFERENCE,
                    hints=OBJECT,
                )
            )
        ),
        ports=always(
            ListOf(
                struct(
                    name=optional(STR),
                    protocol=optional(STR),
                    port=optional(INT),
                    appProtocol=optional(STR),
                )
            )
        ),
    ),
    default=_default,
    validate=_validate,
    generation_fields=lambda obj: (obj["endpoints"], obj["ports"], obj["metadata"].get("labels")),
)
