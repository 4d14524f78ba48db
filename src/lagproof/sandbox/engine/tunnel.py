"""Carries TCP connections over one byte stream: a container's standard input and output.

This is the only way from a pod to the host's loopback address that works with every engine. The
pod's end runs this file as a script, so it may import only the standard library.
"""

import asyncio
import contextlib
import functools
import itertools
import socket
import struct
import sys
from collections.abc import Awaitable

_FRAME = struct.Struct("!IBI")  # Connection number, frame kind, payload size.
_OPEN, _DATA, _END, _RESET = range(4)
_CHUNK = 1 << 16
READY = b"ready\n"

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Tunnel:
    def __init__(self, streams: Streams, ports: list[int]) -> None:
        self._reader, self._writer = streams
        self._ports = ports
        self._numbers = itertools.count()
        self._inboxes: dict[int, asyncio.Queue[bytes]] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}

    async def run(self) -> None:
        """Handle frames until the other end closes the stream."""
        try:
            with contextlib.suppress(EOFError, ConnectionError):
                while True:
                    number, kind, size = _FRAME.unpack(await self._reader.readexactly(_FRAME.size))
                    self._on_frame(number, kind, await self._reader.readexactly(size))
        finally:
            for task in self._tasks.values():
                task.cancel()

    def accept(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def accepted() -> Streams:
            return reader, writer

        number = next(self._numbers)
        self._send_frame(number, _OPEN, str(port).encode())
        self._start_relay(number, accepted())

    def _on_frame(self, number: int, kind: int, data: bytes) -> None:
        if kind == _OPEN and int(data) in self._ports:
            self._start_relay(number, asyncio.open_connection("127.0.0.1", int(data)))
        elif number in self._tasks and kind == _RESET:
            # Let the task start first, so that it owns the connection that it must reset.
            asyncio.get_running_loop().call_soon(self._tasks[number].cancel)
        elif number in self._tasks:
            self._inboxes[number].put_nowait(data)

    def _send_frame(self, number: int, kind: int, data: bytes = b"") -> None:
        if not self._writer.is_closing():
            self._writer.write(_FRAME.pack(number, kind, len(data)) + data)

    def _start_relay(self, number: int, opening: Awaitable[Streams]) -> None:
        self._inboxes[number] = asyncio.Queue()
        self._tasks[number] = asyncio.create_task(self._relay(number, opening))

    async def _relay(self, number: int, opening: Awaitable[Streams]) -> None:
        try:
            reader, writer = await opening
            async with contextlib.AsyncExitStack() as on_failure:
                # Reset on failure: a normal close would make a broken stream look complete.
                on_failure.callback(_reset, writer)
                async with asyncio.TaskGroup() as pumps:
                    pumps.create_task(self._send(number, reader))
                    pumps.create_task(self._receive(number, writer))
                on_failure.pop_all()
            writer.close()
        except* OSError:
            self._send_frame(number, _RESET)
        finally:
            del self._inboxes[number], self._tasks[number]

    async def _send(self, number: int, reader: asyncio.StreamReader) -> None:
        while data := await reader.read(_CHUNK):
            self._send_frame(number, _DATA, data)
            await self._writer.drain()
        self._send_frame(number, _END)

    async def _receive(self, number: int, writer: asyncio.StreamWriter) -> None:
        while data := await self._inboxes[number].get():
            writer.write(data)
            await writer.drain()
        writer.write_eof()


def _reset(writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        no_linger = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
    writer.transport.abort()


async def _serve(ports: list[int]) -> None:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    out = await loop.connect_write_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdout)
    writer = asyncio.StreamWriter(*out, None, loop)
    tunnel = Tunnel((reader, writer), [])
    for port in ports:
        accept = functools.partial(tunnel.accept, port)
        await asyncio.start_server(accept, "127.0.0.1", port, backlog=socket.SOMAXCONN)
        with contextlib.suppress(OSError):  # Some clients resolve localhost only to ::1.
            await asyncio.start_server(accept, "::1", port, backlog=socket.SOMAXCONN)
    writer.write(READY)
    await tunnel.run()


if __name__ == "__main__":
    asyncio.run(_serve([int(port) for port in sys.argv[1:]]))
