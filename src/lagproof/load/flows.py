"""Reads conntrack events to learn which pod the kernel's rules chose for a connection."""

import errno
import socket
import struct
from collections.abc import Iterator

# From linux/netfilter/nfnetlink.h and nfnetlink_conntrack.h.
EVENT_GROUPS = 1 << 0 | 1 << 2  # The multicast groups for new and for destroyed entries.
_DESTROYED = 1 << 8 | 2
_ORIGINAL, _REPLY = 1, 2
_IP, _PROTOCOL = 1, 2
_SOURCE_IP, _DESTINATION_IP, _SOURCE_PORT = 1, 2, 2
_HEADERS = 20  # Bytes of nlmsghdr and nfgenmsg, which come before the attributes.

Flow = tuple[str, int]  # The Service's address, and the client's port.


class Flows:
    def __init__(self, events: socket.socket) -> None:
        events.setblocking(False)
        self._events = events
        # A connection that reuses an old conntrack entry goes to the same pod, with no new event.
        self._known: dict[Flow, str] = {}

    def drain(self) -> None:
        """Reads all waiting events. Another program's connections may have filled the buffer."""
        while True:
            try:
                self.destination(("", 0))
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
            else:
                return

    def destination(self, wanted: Flow) -> str | None:
        """The IP of the pod that a connection was sent to, or None if no rule chose one.

        Call it right after connect(), during which the kernel sends the event.
        """
        found = None
        for flow, ip in self._read():
            if ip is None:
                self._known.pop(flow, None)
            else:
                self._known[flow] = ip
                # A refused connection's entry is destroyed at once.
                found = ip if flow == wanted else found
        return found or self._known.get(wanted)

    def _read(self) -> Iterator[tuple[Flow, str | None]]:
        while True:
            try:
                message = self._events.recv(4096)
            except BlockingIOError:
                return
            parts = _attributes(message[_HEADERS:])
            original, reply = _attributes(parts[_ORIGINAL]), _attributes(parts[_REPLY])
            address = _attributes(original[_IP]).get(_DESTINATION_IP)
            port = _attributes(original[_PROTOCOL]).get(_SOURCE_PORT)
            if address and port:
                destroyed = struct.unpack_from("=H", message, 4)[0] == _DESTROYED
                pod = None if destroyed else socket.inet_ntoa(_attributes(reply[_IP])[_SOURCE_IP])
                yield (socket.inet_ntoa(address), int.from_bytes(port)), pod


def _attributes(data: bytes) -> dict[int, bytes]:
    found, at = {}, 0
    while at < len(data):
        length, kind = struct.unpack_from("=HH", data, at)
        found[kind & 0x3FFF] = data[at + 4 : at + length]
        at += max(length + 3 & ~3, 4)
    return found
