"""Deletes conntrack entries that still lead to an endpoint which the rules no longer have."""

import errno
import socket
import struct
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from lagproof.proxy.netlink import DUMP, Netlink, attribute, attributes, nested
from lagproof.proxy.ruleset import Address

# From linux/netfilter/nfnetlink_conntrack.h.
_GET, _DELETE = 1 << 8 | 1, 1 << 8 | 2
_ORIGINAL, _REPLY, _STATUS, _ID, _ZONE, _FILTER, _STATUS_MASK = 1, 2, 3, 12, 18, 25, 26
_IP, _PROTOCOL = 1, 2  # Within a tuple.
_SOURCE_IP, _DESTINATION_IP = 1, 2
_NUMBER, _SOURCE_PORT, _DESTINATION_PORT = 1, 2, 3
_FILTER_ORIGINAL, _BY_NUMBER, _BY_DESTINATION_PORT = 1, 1 << 3, 1 << 5
_SEEN_REPLY = 1 << 1

_NUMBERS = {"TCP": socket.IPPROTO_TCP, "UDP": socket.IPPROTO_UDP}
_FOREIGN = (errno.EADDRNOTAVAIL, errno.ENETUNREACH, errno.EINVAL, errno.EACCES)

Flow = dict[int, bytes]


def clear(netlink: Netlink, protocol: str, allowed: Mapping[Address, frozenset[Address]]) -> int:
    """Delete each flow to a key of `allowed` that leads to none of its endpoints, and count them.

    A key with an empty IP is a node port. A TCP flow is deleted only if its SYN was never answered.
    """
    number = _NUMBERS[protocol]
    is_local = cache(_is_this_node)

    def stale(flow: Flow) -> bool:
        # A kernel before 5.19 ignores some of the filter, so all of it is checked here too.
        if attributes(attributes(flow[_ORIGINAL])[_PROTOCOL])[_NUMBER][0] != number:
            return False
        if protocol == "TCP" and int.from_bytes(flow[_STATUS]) & _SEEN_REPLY:
            return False
        ip, port = _end(flow[_ORIGINAL], _DESTINATION_IP, _DESTINATION_PORT)
        valid = allowed.get((ip, port))
        if valid is None and ("", port) in allowed and is_local(ip):
            valid = allowed["", port]
        return valid is not None and _end(flow[_REPLY], _SOURCE_IP, _SOURCE_PORT) not in valid

    wanted = _filter(protocol, {port for _, port in allowed})
    cleared = 0
    for flow in list(filter(stale, netlink.query(_GET, wanted, DUMP))):
        name = nested(_ORIGINAL, flow[_ORIGINAL])
        name += attribute(_ZONE, flow[_ZONE]) if _ZONE in flow else b""
        with suppress(FileNotFoundError):  # The flow has expired since the listing.
            (current,) = netlink.query(_GET, name)  # It may have been answered since the listing.
            if stale(current):
                list(netlink.query(_DELETE, name + attribute(_ID, current[_ID])))
                cleared += 1
    return cleared


def _filter(protocol: str, ports: set[int]) -> bytes:
    """Lets the kernel skip most flows: a busy node has hundreds of thousands."""
    fields, flags = attribute(_NUMBER, bytes([_NUMBERS[protocol]])), _BY_NUMBER
    if len(ports) == 1:
        fields += attribute(_DESTINATION_PORT, min(ports).to_bytes(2))
        flags |= _BY_DESTINATION_PORT
    body = nested(_ORIGINAL, nested(_PROTOCOL, fields))
    body += nested(_FILTER, attribute(_FILTER_ORIGINAL, struct.pack("=I", flags)))
    if protocol == "TCP":
        body += attribute(_STATUS, bytes(4)) + attribute(_STATUS_MASK, _SEEN_REPLY.to_bytes(4))
    return body


def _end(flow_tuple: bytes, ip: int, port: int) -> Address:
    parts = attributes(flow_tuple)
    return (
        socket.inet_ntoa(attributes(parts[_IP])[ip]),
        int.from_bytes(attributes(parts[_PROTOCOL])[port]),
    )


def _is_this_node(ip: str) -> bool:
    """Whether the IP is local. A forwarded flow may happen to use a node port's number."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((ip, 0))
            probe.connect((ip, 1))  # Sends nothing. Under ip_nonlocal_bind, only this fails.
        except OSError as error:
            if error.errno not in _FOREIGN:
                raise
            return False
    return not ip.startswith("127.")
