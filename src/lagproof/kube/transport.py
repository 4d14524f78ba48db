"""HTTP to an API server: credentials, time limits, and failures turned into our own errors.

A write is sent again only after a 401 or a 429, by which the server says that it did not act.
"""

import asyncio
import random
import socket
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from math import ceil
from ssl import SSLContext
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

import aiohttp
import msgspec
from aiohttp.client_proto import ResponseHandler

from lagproof.kube.credentials import Credential, Credentials, is_valid_header_value
from lagproof.kube.errors import ApiError, Status, TransportError, Unauthorized, error_for
from lagproof.kube.tunnel import Proxy
from lagproof.kube.write_pool import WriteConnectionPool, system_trust

Query = Mapping[str, str | int | None]
R = TypeVar("R")

_CONNECT_TIMEOUT = 10
_REQUEST_TIMEOUT = 70  # Longer than the server's own 60 s, whose error is more informative.
_KEEPALIVE = 30  # Seconds between TCP keep-alive probes on an idle connection.
_MAX_IN_FLIGHT = 32  # Watches are not counted: they would starve the requests.
_MAX_THROTTLED = 10  # How often one request is repeated after a 429,
_MAX_THROTTLED_SECONDS = 30  # and how long it may be asked to wait in all.
_CLOSED = "the client is closed; use it within `async with`"
_HEADERS = {"Accept": "application/json", "User-Agent": "lagproof"}
_ESCAPES = [(each.encode(), b"\\u%04x" % ord(each)) for each in "&<>\u2028\u2029"]


class _Throttled(Exception):
    def __init__(self, error: ApiError) -> None:
        self.error = error


class _Connector(aiohttp.TCPConnector):
    """Adds TCP keep-alive, and uses the same tunnel as the writes: aiohttp's own has no SOCKS."""

    def __init__(self, proxy: Proxy | None) -> None:
        super().__init__(limit=0)
        self._tunnel = proxy

    async def _create_connection(
        self, req: aiohttp.ClientRequest, traces: list[Any], timeout: aiohttp.ClientTimeout
    ) -> ResponseHandler:
        if self._tunnel:
            protocol = ResponseHandler(asyncio.get_running_loop())
            trust = req.ssl if isinstance(req.ssl, SSLContext) else system_trust()
            async with asyncio.timeout(timeout.sock_connect):
                await self._tunnel.connect(protocol, str(req.url), trust, req.server_hostname)
        else:
            protocol = await super()._create_connection(req, traces, timeout)
        if protocol.transport and not protocol.transport.is_closing():
            _keep_alive(protocol.transport.get_extra_info("socket"))
        return protocol


def _keep_alive(connection: socket.socket) -> None:
    """Load balancers drop a quiet watch (Azure's after 4 minutes), some without telling us."""
    if sys.platform == "darwin":
        idle = socket.TCP_KEEPALIVE
    else:
        idle = socket.TCP_KEEPIDLE
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in (idle, socket.TCP_KEEPINTVL):
        connection.setsockopt(socket.IPPROTO_TCP, option, _KEEPALIVE)


class Transport:
    def __init__(
        self,
        url: str,
        token: str | Credentials | None,
        ssl: SSLContext | None,
        server_name: str | None = None,
        proxy: Proxy | None = None,
    ) -> None:
        parts = urlsplit(url)
        if parts.username is not None:
            raise ValueError("the server's URL must not hold credentials; pass a token")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f"{url!r} is not an http:// or https:// URL")
        if not isinstance(token, Credentials):
            if token and not is_valid_header_value(token):
                raise ValueError("the token holds a line break or another unprintable character")
            token = Credentials(Credential(token, ssl))
        self.url = url.rstrip("/")
        self._credentials = token
        self._proxy = proxy
        self._server_name = server_name if parts.scheme == "https" else None
        # Recent tokens, to redact. A watch outlives the token that opened it.
        self._tokens: deque[str] = deque(maxlen=8)
        self._session: aiohttp.ClientSession | None = None
        self._write_pool: WriteConnectionPool | None = None
        self._slots = asyncio.Semaphore(_MAX_IN_FLIGHT)

    def open(self) -> None:
        if self._session is not None:
            raise RuntimeError("the client is already open")
        self._session = aiohttp.ClientSession(
            connector=_Connector(self._proxy),
            headers=_HEADERS,
            cookie_jar=aiohttp.DummyCookieJar(),
            trust_env=False,  # Only a kubeconfig's client uses a proxy, and `_Connector` has it.
        )
        self._write_pool = WriteConnectionPool(
            self.url, self._server_name, _CONNECT_TIMEOUT, self._proxy
        )

    async def close(self) -> None:
        session, self._session = self._session, None
        pool, self._write_pool = self._write_pool, None
        if session is not None and pool is not None:
            try:
                await pool.close()
            finally:
                await session.close()

    async def request(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: Any = None,
        content_type: str = "application/json",
    ) -> bytes:
        if method != "GET":
            data = b"" if body is None else _encode(body)
            return await self._with_retries(
                lambda credential: self._write(credential, method, path, query, data, content_type)
            )
        limit = aiohttp.ClientTimeout(total=_REQUEST_TIMEOUT, sock_connect=_CONNECT_TIMEOUT)

        async def attempt(credential: Credential) -> bytes:
            async with self._slots:
                response = await self._send(credential, method, path, query or {}, limit)
                return await self._read(await self._accepted(response))

        return await self._with_retries(attempt)

    @asynccontextmanager
    async def stream(
        self, path: str, query: Query, max_silence: float | None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """GET `path`, and yield the lines of the answer as they come."""
        limit = aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT, sock_read=max_silence)

        async def attempt(credential: Credential) -> aiohttp.ClientResponse:
            return await self._accepted(await self._send(credential, "GET", path, query, limit))

        async with await self._with_retries(attempt) as response:
            yield self.lines(response)

    async def forward(
        self, method: str, path: str, query: Query, data: bytes | None, headers: Mapping[str, str]
    ) -> aiohttp.ClientResponse:
        """Forward a request with our credentials, and return the response whatever its status."""
        limit = aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT)
        credential = await self._credentials.get()
        response = await self._send(credential, method, path, query, limit, data, headers)
        if response.status == 401:
            async with response:
                await self._read(response)
            credential = await self._credentials.renew(credential)
            response = await self._send(credential, method, path, query, limit, data, headers)
        return response

    def lines(self, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        return _Lines(response, self)

    async def _with_retries(self, attempt: Callable[[Credential], Awaitable[R]]) -> R:
        renewed, throttled, waited = False, 0, 0
        while True:
            credential = await self._credentials.get()
            try:
                return await attempt(credential)
            except Unauthorized:
                if renewed or await self._credentials.renew(credential) == credential:
                    raise
                renewed = True
            except _Throttled as refusal:
                wait = refusal.error.details.retry_after_seconds
                throttled, waited = throttled + 1, waited + wait
                if throttled > _MAX_THROTTLED or waited > _MAX_THROTTLED_SECONDS:
                    raise refusal.error from None
                # Add jitter, so that throttled requests do not all retry together.
                await asyncio.sleep(wait * random.uniform(1, 1.1))

    async def _write(
        self,
        credential: Credential,
        method: str,
        path: str,
        query: Query | None,
        data: bytes,
        content_type: str,
    ) -> bytes:
        given = {name: value for name, value in (query or {}).items() if value}
        target = f"{path}?{urlencode(given)}" if given else path
        headers = {**_HEADERS, "Content-Type": content_type, **self._authorization(credential)}
        async with self._slots:
            if self._write_pool is None:
                raise RuntimeError(_CLOSED)
            try:
                async with asyncio.timeout(_REQUEST_TIMEOUT):
                    reply = await self._write_pool.send(
                        method, target, headers, data, credential.ssl
                    )
            except OSError as error:
                raise self.failure(f"{method} {path}", error) from None
        if reply.status >= 300:
            retry_after = reply.headers.get(b"retry-after", b"").decode(errors="replace")
            raise self._refused(reply.status, reply.body, retry_after)
        return reply.body

    def _authorization(self, credential: Credential) -> dict[str, str]:
        if not credential.token:
            return {}
        if credential.token not in self._tokens:
            self._tokens.append(credential.token)
        return {"Authorization": f"Bearer {credential.token}"}

    async def _send(
        self,
        credential: Credential,
        method: str,
        path: str,
        query: Query,
        limit: aiohttp.ClientTimeout,
        data: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> aiohttp.ClientResponse:
        if self._session is None:
            raise RuntimeError(_CLOSED)
        headers = {**(headers or {}), **self._authorization(credential)}
        try:
            return await self._session.request(
                method,
                self.url + path,
                params={name: value for name, value in query.items() if value},
                data=data,
                headers=headers,
                timeout=limit,
                allow_redirects=False,
                ssl=credential.ssl or True,
                server_hostname=self._server_name,
                middlewares=() if method == "GET" else (self._at_most_once,),
            )
        except (aiohttp.ClientError, OSError) as error:
            raise self.failure(f"{method} {path}", error) from None

    async def _at_most_once(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        # On these errors aiohttp would repeat a PUT or DELETE, whose second answer (409, 404)
        # would hide that the first took effect. It lets errors that are not its own through.
        try:
            return await send(request)
        except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
            raise self.failure(f"{request.method} {request.url.path}", error) from None

    async def _accepted(self, response: aiohttp.ClientResponse) -> aiohttp.ClientResponse:
        if response.status < 300:
            return response
        async with response:
            body = await self._read(response)
        raise self._refused(response.status, body, response.headers.get("Retry-After", ""))

    def _refused(self, status: int, body: bytes, retry_after: str) -> ApiError | _Throttled:
        error = self.refusal(body, status)
        wait = _seconds_until(retry_after)
        if wait is not None:
            error.details.retry_after_seconds = wait
            # Do not retry a 429 without Retry-After, nor one from a PodDisruptionBudget.
            budget = any(cause.reason == "DisruptionBudget" for cause in error.details.causes)
            if status == 429 and not budget:
                return _Throttled(error)
        return error

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        try:
            return await response.read()  # This releases or closes the connection.
        except (aiohttp.ClientError, OSError) as error:
            raise self.failure(f"{response.method} {response.url.path}", error) from None

    def failure(self, request: str, error: Exception) -> TransportError:
        # Raise this `from None`: aiohttp's errors hold the request's headers.
        cause = self._redact(str(error)) or type(error).__name__
        through = f" through the proxy {self._proxy}" if self._proxy else ""
        return TransportError(f"{request} to {self.url}{through} failed: {cause}")

    def refusal(self, body: bytes, code: int = 0) -> ApiError:
        text = self._redact(body.decode(errors="replace"))
        try:
            status = msgspec.json.decode(text, type=Status)
        except msgspec.DecodeError:  # Not the API server's own answer: a gateway's, perhaps.
            status = Status()
        status.code = status.code or code
        status.message = status.message or text.strip()[:200]
        return error_for(status)

    def _redact(self, text: str) -> str:
        for token in self._tokens:
            text = text.replace(token, "[token]")
        return text


def _seconds_until(retry_after: str) -> int | None:
    with suppress(ValueError):
        return max(int(retry_after), 0)
    with suppress(ValueError, TypeError):  # A gateway may send a date.
        left = parsedate_to_datetime(retry_after) - datetime.now(UTC)
        return max(ceil(left.total_seconds()), 0)
    return None


class _Lines:
    """Splits a response into lines of any length, which aiohttp's own reader limits."""

    def __init__(self, response: aiohttp.ClientResponse, transport: Transport) -> None:
        self._response = response
        self._transport = transport
        self._lines: list[bytes] = []  # The next line is last.
        self._partial = b""

    def __aiter__(self) -> "_Lines":
        return self

    async def __anext__(self) -> bytes:
        while not self._lines:
            try:
                chunk = await self._response.content.readany()
                if not chunk and self._partial:
                    raise ConnectionError("the stream ended within an event")
            except (aiohttp.ClientError, OSError) as error:
                raise self._transport.failure(f"GET {self._response.url.path}", error) from None
            if not chunk:
                raise StopAsyncIteration
            *lines, self._partial = (self._partial + chunk).split(b"\n")
            self._lines = [line for line in reversed(lines) if line]
        return self._lines.pop()


def _encode(body: Any) -> bytes:
    """Escape what Go does: the server compares some fields, such as a revision's data, as bytes."""
    data = msgspec.json.encode(body)
    for character, escape in _ESCAPES:
        data = data.replace(character, escape)
    return data
