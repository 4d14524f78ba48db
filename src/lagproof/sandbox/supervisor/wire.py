"""Messages, with file descriptors, over a Unix stream socket (macOS has no packet sockets)."""

import array
import marshal
import os
import socket
import struct
from collections import deque
from collections.abc import Sequence
from typing import Any

Message = dict[str, Any]

# Stands for a descriptor that the kernel dropped because the receiver had too many open.
LOST = -1

_HEADER = struct.Struct("!II")  # The body's length, and how many descriptors belong to it.
_ANCILLARY_SPACE = socket.CMSG_SPACE(256)


def encode(message: Message, fd_count: int) -> bytes:
    # Both ends run the same interpreter and trust each other, which is all that marshal needs.
    body = marshal.dumps(message)
    return _HEADER.pack(len(body), fd_count) + body


def send_some(channel: socket.socket, data: bytes | memoryview, fds: Sequence[int]) -> int:
    """Returns how many bytes were sent. The descriptors travel with the first byte."""
    return socket.send_fds(channel, [data], fds) if fds else channel.send(data)


def close_all(fds: Sequence[int]) -> None:
    for fd in fds:
        if fd != LOST:
            os.close(fd)


class Receiver:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._buffer = bytearray()
        self._fds: deque[int] = deque()

    def receive(self) -> list[tuple[Message, list[int]]]:
        """Read once, and return the messages that this completes. Raises `EOFError`."""
        data, ancillary, _, _ = self._channel.recvmsg(
            1 << 16, _ANCILLARY_SPACE, getattr(socket, "MSG_CMSG_CLOEXEC", 0)
        )
        if not data:
            raise EOFError
        for _, _, payload in ancillary:
            for fd in array.array("i", payload):
                os.set_inheritable(fd, False)
                self._fds.append(fd)
        self._buffer += data

        messages = []
        while len(self._buffer) >= _HEADER.size:
            length, fd_count = _HEADER.unpack_from(self._buffer)
            end = _HEADER.size + length
            if len(self._buffer) < end:
                break
            message = marshal.loads(self._buffer[_HEADER.size : end])
            del self._buffer[:end]
            fds = [self._fds.popleft() if self._fds else LOST for _ in range(fd_count)]
            messages.append((message, fds))
        return messages
