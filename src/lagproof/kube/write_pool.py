"""A minimal HTTP/1.1 client for writes, which reuses connections and never resends a request.

Reads and watches use aiohttp. Writes are most of a controller's requests, and aiohttp's overhead
would be a third of the cost of each.
"""

import asyncio
import ssl
import time
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple, cast
from urllib.parse import quote, urlsplit

import httptools

from lagproof.kube.tunnel import Proxy

_IDLE_SECONDS = 15  # After longer, a gateway may have forgotten the connection.


class Reply(NamedTuple):
    status: int
    headers: dict[bytes, bytes]  # By their names in lower case.
    body: bytes


class WriteConnectionPool:
    """Keep-alive connections to one API server. Every failure is an `OSError`."""

    def __init__(
        self, url: str, server_name: str | None, connect_timeout: float, proxy: Proxy | None = None
    ) -> None:
        self._proxy = proxy
        self._url = urlsplit(url)
        self._server_name = server_name
        self._connect_timeout = connect_timeout
        self._prefix = quote(self._url.path, safe="/%:@!$&'()*+,;=")
        self._host = self._url.netloc
        self._open: set[_Connection] = set()
        self._idle: list[_Connection] = []  # The last used is last.
        self._closed = False

    async def send(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes,
        context: ssl.SSLContext | None,
    ) -> Reply:
        """`target` must be quoted, and no header may hold a line break."""
        lines = [f"{method} {self._prefix}{target} HTTP/1.1", f"Host: {self._host}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        lines.append(f"Content-Length: {len(body)}\r\n\r\n")
        head = "\r\n".join(lines)
        if not head.count("\r") == head.count("\n") == len(lines) + 1:
            raise ValueError("a header holds a line break")
        connection = self._reuse(context) or await self._connect(context)
        try:
            reply = await connection.exchange(head.encode() + body)
        except BaseException:
            connection.abort()  # Its answer must not be taken for the next request's.
            raise
        if not connection.closed:
            self._idle.append(connection)
        return reply

    async def close(self) -> None:
        self._closed = True
        for connection in list(self._open):
            connection.abort()
        for _ in range(2):  # The socket closes in one turn of the loop, and TLS in the next.
            await asyncio.sleep(0)

    def _reuse(self, context: ssl.SSLContext | None) -> "_Connection | None":
        while self._idle:
            connection = self._idle.pop()
            recent = time.monotonic() - connection.used_at < _IDLE_SECONDS
            # Another context may hold a renewed certificate.
            if recent and connection.context is context and not connection.closed:
                return connection
            connection.abort()
        return None

    async def _connect(self, context: ssl.SSLContext | None) -> "_Connection":
        url, secure = self._url, self._url.scheme == "https"
        assert url.hostname
        connection = _Connection(context, self._open)
        async with asyncio.timeout(self._connect_timeout):
            if self._proxy:
                trust = context or system_trust()
                await self._proxy.connect(connection, url.geturl(), trust, self._server_name)
            else:
                await asyncio.get_running_loop().create_connection(
                    lambda: connection,
                    url.hostname,
                    url.port or (443 if secure else 80),
                    ssl=(context or system_trust()) if secure else None,
                    server_hostname=self._server_name,
                    happy_eyeballs_delay=0.25,
                )
        if self._closed:
            connection.abort()
            raise ConnectionError("the client was closed")
        return connection


@cache
def system_trust() -> ssl.SSLContext:
    return ssl.create_default_context()


class _Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, context: ssl.SSLContext | None, all_open: "set[_Connection]") -> None:
        self.context = context
        self.used_at = 0.0
        self._all_open = all_open
        self._parser = httptools.HttpResponseParser(self)
        self._waiter: asyncio.Future[Reply] | None = None
        self._headers: dict[bytes, bytes] = {}
        self._body: list[bytes] = []
        self._ends_at_close = self._aborted = False

    @property
    def closed(self) -> bool:
        return self._aborted or self.transport.is_closing()

    def abort(self) -> None:
        if not self._aborted:
            self._aborted = True
            self._ends_at_close = False  # What has come so far is not the whole answer.
            self.transport.abort()

    def exchange(self, request: bytes) -> "asyncio.Future[Reply]":
        if self.closed:
            raise ConnectionError("the server closed the connection")
        self._waiter = waiter = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return waiter

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._all_open.add(self)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(f"the answer is not HTTP: {error}")

    def connection_lost(self, error: Exception | None) -> None:
        self._all_open.discard(self)
        if self._ends_at_close and error is None:
            self._answer()
        self._fail(str(error or "the server closed the connection"))

    def on_message_begin(self) -> None:
        self._headers, self._body = {}, []
        # An unsolicited response, such as a gateway's 408 on an idle connection.
        if self._waiter is None:
            self.abort()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._ends_at_close = self._headers.keys().isdisjoint(
            (b"content-length", b"transfer-encoding")
        )

    def on_body(self, part: bytes) -> None:
        self._body.append(part)

    def on_message_complete(self) -> None:
        self._ends_at_close = False
        if self._parser.get_status_code() >= 200:  # After a 1xx, the final response follows.
            self._answer()
            # A server that answers early has not read the rest of the request.
            if not self._parser.should_keep_alive() or self.transport.get_write_buffer_size():
                self.abort()

    def _answer(self) -> None:
        waiter, self._waiter, self.used_at = self._waiter, None, time.monotonic()
        if waiter and not waiter.done():
            status = self._parser.get_status_code()
            waiter.set_result(Reply(status, self._headers, b"".join(self._body)))

    def _fail(self, why: str) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_exception(ConnectionError(why))
        self.abort()
