"""HTTP/1.1 over one connection. It must judge a response as `lagproof.load.connection` does."""

from __future__ import annotations

import asyncio
import itertools
import re
from contextlib import suppress
from typing import Any, cast

_numbers = itertools.count(1)


def _parse(pattern: bytes, text: bytes) -> re.Match[bytes]:
    if not (found := re.fullmatch(pattern, text)):
        raise ValueError
    return found


class Connection(asyncio.Protocol):
    """Has its own buffer: a `StreamReader` hides unread data, and discards it at a reset."""

    def __init__(self) -> None:
        self.number = next(_numbers)
        self.received_any = False  # Since the latest request was sent.
        self._buffer = bytearray()
        self._changed = asyncio.Event()
        self._closed_by: Exception | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        self.received_any = True
        self._changed.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed_by = exc or EOFError()
        self._changed.set()

    def is_dropped(self) -> bool:
        """Whether the server has closed this idle connection, or sent data nobody asked for."""
        return self._closed_by is not None or bool(self._buffer)

    async def exchange(self, request: bytes, result: dict[str, Any]) -> bool:
        """Adds the response to `result`, and returns whether the connection can be reused.

        Raises `EOFError` or `OSError` if the response is cut, and `ValueError` if it is malformed.
        """
        self.received_any = False
        self.transport.write(request)
        status = 100
        while status < 200:
            start = _parse(rb"http/1\.([01]) (?!101)(\d{3})( .*)?", await self._line())
            status, headers = int(start[2]), await self._headers()
        options = headers.get(b"connection", b"")
        reusable = b"close" not in options if start[1] == b"1" else b"keep-alive" in options
        if b"content-length" in headers and b"transfer-encoding" in headers:
            raise ValueError
        if request.startswith(b"HEAD ") or status in (204, 304):
            pass
        elif b"chunked" in headers.get(b"transfer-encoding", b""):
            while size := int(_parse(rb"([0-9a-f]+)(;.*)?", await self._line())[1], 16):
                await self._skip(size)
                _parse(b"", await self._line())
            await self._headers()  # The trailers.
        elif b"content-length" in headers:
            await self._skip(int(_parse(rb"\d+", headers[b"content-length"])[0]))
        else:
            result["unframed"], reusable = await self._skip_until_close(), False
        result["status"] = status
        return reusable and not self._buffer

    async def _receive(self) -> None:
        if self._closed_by:
            raise self._closed_by
        self._changed.clear()
        await self._changed.wait()

    async def _line(self) -> bytes:
        """The next line, in lower case and without its CRLF."""
        while (end := self._buffer.find(b"\n") + 1) == 0:
            await self._receive()
        line = bytes(self._buffer[:end]).lower()
        del self._buffer[:end]
        return _parse(rb"(.*)\r\n", line)[1]

    async def _headers(self) -> dict[bytes, bytes]:
        headers: dict[bytes, bytes] = {}
        while line := await self._line():
            name, value = _parse(rb"([^\s:]+):(.*)", line).groups()
            headers[name] = (headers.get(name, b"") + b"," + value.strip()).lstrip(b",")
        return headers

    async def _skip(self, size: int) -> None:
        while size > len(self._buffer):
            size -= len(self._buffer)
            self._buffer.clear()
            await self._receive()
        del self._buffer[:size]

    async def _skip_until_close(self) -> int:
        size = 0
        with suppress(EOFError):
            while True:
                size += len(self._buffer)
                self._buffer.clear()
                await self._receive()
        return size
