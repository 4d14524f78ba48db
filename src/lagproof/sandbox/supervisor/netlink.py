"""The few rtnetlink requests that wire up a pod, so that `ip` need not be installed."""

import os
import socket
import struct

_RTM_NEWLINK, _RTM_GETLINK, _RTM_NEWADDR, _RTM_NEWROUTE = 16, 18, 20, 24
_NLMSG_ERROR = 2
_REQUEST, _ACK, _CREATE_EXCLUSIVE = 0x1, 0x4, 0x600

_IFF_UP, _IFF_RUNNING, _IFF_NOARP = 0x1, 0x40, 0x80
_IFLA_ADDRESS, _IFLA_IFNAME, _IFLA_LINKINFO, _IFLA_NET_NS_FD = 1, 3, 18, 28
_IFLA_INFO_KIND, _IFLA_INFO_DATA, _VETH_INFO_PEER = 1, 2, 1
_IFA_ADDRESS, _IFA_LOCAL = 1, 2
_RTA_DST, _RTA_OIF, _RTA_PREFSRC = 1, 4, 7
_RT_TABLE_MAIN, _RTPROT_STATIC, _RT_SCOPE_LINK, _RTN_UNICAST = 254, 4, 253, 1

_HEADER = struct.Struct("IHHII")  # nlmsghdr: length, type, flags, sequence, port
_LINK = struct.Struct("BxHiII")  # ifinfomsg: family, type, index, flags, flags to change
_ADDRESS = struct.Struct("BBBBI")  # ifaddrmsg: family, prefix, flags, scope, index
# rtmsg: family, prefix, source prefix, tos, table, protocol, scope, type, flags
_ROUTE = struct.Struct("8BI")


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _link(name: str, flags: int = 0, change: int = 0) -> bytes:
    return _LINK.pack(0, 0, 0, flags, change) + _attribute(_IFLA_IFNAME, name.encode() + b"\0")


class Netlink:
    """Acts on the network namespace in which it was made, wherever the process is by then."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)

    def close(self) -> None:
        self._socket.close()

    def add_veth(self, name: str, mac: bytes, peer: str, peer_mac: bytes, peer_netns: int) -> None:
        """Create a veth pair. Both ends start down, with ARP off."""
        near = _link(name, _IFF_NOARP, _IFF_NOARP) + _attribute(_IFLA_ADDRESS, mac)
        far = _link(peer, _IFF_NOARP, _IFF_NOARP) + _attribute(_IFLA_ADDRESS, peer_mac)
        far += _attribute(_IFLA_NET_NS_FD, struct.pack("I", peer_netns))
        info = _attribute(_IFLA_INFO_KIND, b"veth")
        info += _attribute(_IFLA_INFO_DATA, _attribute(_VETH_INFO_PEER, far))
        body = near + _attribute(_IFLA_LINKINFO, info)
        self._ask("creating a veth pair", _RTM_NEWLINK, _ACK | _CREATE_EXCLUSIVE, body)

    def set_up(self, name: str, *, up: bool = True) -> None:
        self._ask(f"setting {name}", _RTM_NEWLINK, _ACK, _link(name, _IFF_UP if up else 0, _IFF_UP))

    def is_running(self, name: str) -> bool:
        return bool(self._get_link(name)[1] & _IFF_RUNNING)

    def add_address(self, name: str, ip: str, prefix: int) -> None:
        body = _ADDRESS.pack(socket.AF_INET, prefix, 0, 0, self._get_link(name)[0])
        for kind in (_IFA_LOCAL, _IFA_ADDRESS):
            body += _attribute(kind, socket.inet_aton(ip))
        self._ask(f"adding the address {ip}", _RTM_NEWADDR, _ACK | _CREATE_EXCLUSIVE, body)

    def add_route(self, name: str, ip: str, prefix: int, source: str) -> None:
        route = (_RT_TABLE_MAIN, _RTPROT_STATIC, _RT_SCOPE_LINK, _RTN_UNICAST)
        body = _ROUTE.pack(socket.AF_INET, prefix, 0, 0, *route, 0)
        body += _attribute(_RTA_DST, socket.inet_aton(ip))
        body += _attribute(_RTA_PREFSRC, socket.inet_aton(source))
        body += _attribute(_RTA_OIF, struct.pack("I", self._get_link(name)[0]))
        self._ask(f"adding a route to {ip}", _RTM_NEWROUTE, _ACK | _CREATE_EXCLUSIVE, body)

    def _get_link(self, name: str) -> tuple[int, int]:
        """The interface's index and flags."""
        reply = self._ask(f"reading {name}", _RTM_GETLINK, 0, _link(name))
        _, _, index, flags, _ = _LINK.unpack_from(reply)
        return index, flags

    def _ask(self, action: str, kind: int, flags: int, body: bytes) -> bytes:
        # Each request has exactly one reply: its answer, an acknowledgement, or an error.
        self._socket.send(
            _HEADER.pack(_HEADER.size + len(body), kind, _REQUEST | flags, 0, 0) + body
        )
        reply = self._socket.recv(1 << 16)
        if _HEADER.unpack_from(reply)[1] == _NLMSG_ERROR:
            code = -struct.unpack_from("i", reply, _HEADER.size)[0]
            if code:
                raise OSError(code, os.strerror(code), action)
        return reply[_HEADER.size :]
