"""The small part of netfilter's netlink protocol that the proxy needs."""

import os
import socket
import struct
from collections.abc import Iterator

_NETLINK_NETFILTER = 12
_REQUEST, _ACK, DUMP = 0x1, 0x4, 0x300
_ERROR, _DONE = 2, 3
_NESTED = 0x8000
_GET_GENERATION, _GENERATION_ID = 10 << 8 | 16, 1
_HEADER, _ATTRIBUTE = struct.Struct("=IHHII"), struct.Struct("=HH")
_FAMILY = struct.pack("=BBH", socket.AF_INET, 0, 0)
_TIMEOUT = 10  # Seconds.


def netfilter_socket() -> socket.socket:
    """The socket stays in the network namespace where it is created, whichever process uses it."""
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)


def attribute(kind: int, value: bytes) -> bytes:
    return _ATTRIBUTE.pack(4 + len(value), kind) + value + bytes(-len(value) % 4)


def nested(kind: int, *values: bytes) -> bytes:
    return attribute(kind | _NESTED, b"".join(values))


def attributes(data: bytes) -> dict[int, bytes]:
    found, at = {}, 0
    while at + 4 <= len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, at)
        found[kind & 0x3FFF] = data[at + 4 : at + length]
        at += max(length + 3 & ~3, 4)
    return found


class Netlink:
    """A netlink client. Its calls block, and raise `OSError`."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(_TIMEOUT)
        self._socket = connection
        self._sequence = 0

    def query(self, kind: int, body: bytes = b"", flags: int = _ACK) -> Iterator[dict[int, bytes]]:
        """Yield the attributes of each reply. Read them all before the next request."""
        self._sequence = self._sequence % 0xFFFFFFFF + 1
        length = _HEADER.size + len(_FAMILY) + len(body)
        header = _HEADER.pack(length, kind, _REQUEST | flags, self._sequence, 0)
        self._socket.send(header + _FAMILY + body)
        while True:
            data, at = self._socket.recv(1 << 16), 0
            while at < len(data):
                length, answer, _, sequence, _ = _HEADER.unpack_from(data, at)
                payload = data[at + _HEADER.size : at + length]
                at += length + 3 & ~3
                if sequence != self._sequence:  # Left over from a request that was given up.
                    continue
                if answer not in (_ERROR, _DONE):
                    yield attributes(payload[len(_FAMILY) :])
                elif code := -struct.unpack_from("=i", payload)[0]:
                    raise OSError(code, os.strerror(code))
                else:
                    return

    def generation(self) -> int:
        """Goes up by one with each nftables transaction in the namespace, whoever makes it."""
        (answer,) = self.query(_GET_GENERATION)
        return int.from_bytes(answer[_GENERATION_ID])
