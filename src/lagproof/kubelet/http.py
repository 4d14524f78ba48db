"""The kubelet's HTTP GET, for probes and hooks, over a socket that the sandbox made."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from urllib.parse import quote, urljoin, urlsplit

import httptools
import msgspec

from lagproof.kube import HTTPGetAction

Connect = Callable[[int], Awaitable[socket.socket]]  # Takes a port.

_REDIRECTS = 10
_BODY_LIMIT = 10 * 1024  # The kubelet reads no more of a body.


class BadResponse(OSError):
    pass


class _Response:
    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.status = 0
        self.location = ""
        self.left = _BODY_LIMIT

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"location":
            self.location = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if (status := self.parser.get_status_code()) >= 200:
            self.status = status

    def on_body(self, body: bytes) -> None:
        self.left -= len(body)

    def on_message_complete(self) -> None:
        if self.status:
            self.left = 0


async def get_for_hook(connect: Connect, host: str, port: int, action: HTTPGetAction) -> int:
    """Unlike a probe, an HTTPS hook that gets a plain HTTP response is repeated over HTTP."""
    agent = "kube-lifecycle/1.34"
    try:
        return await get(connect, host, port, action, agent)
    except ssl.SSLError:
        if not await _answers_tls_with_http(await connect(port)):
            raise
    headers = [each for each in action.http_headers if each.name.lower() != "authorization"]
    plain = msgspec.structs.replace(action, scheme="HTTP", http_headers=headers)
    return await get(connect, host, port, plain, agent)


async def _answers_tls_with_http(sock: socket.socket) -> bool:
    """Repeats the start of a handshake, since `ssl` does not tell what it failed to parse."""
    reader, writer = await asyncio.open_connection(sock=sock)
    with closing(writer), suppress(asyncio.IncompleteReadError):
        hello = ssl.MemoryBIO()
        with suppress(ssl.SSLWantReadError):
            _unverified().wrap_bio(ssl.MemoryBIO(), hello).do_handshake()
        writer.write(hello.read())
        return await reader.readexactly(5) == b"HTTP/"
    return False


async def get(
    connect: Connect, host: str, port: int, action: HTTPGetAction, agent: str = "kube-probe/1.34"
) -> int:
    """The final status. Only ever uses `connect`, wherever a redirect points."""
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    defaults = {"Host": authority, "User-Agent": agent, "Accept": "*/*"}
    given = [(header.name, header.value) for header in action.http_headers]
    named = {name.lower() for name, _ in given}
    headers = [*(h for h in defaults.items() if h[0].lower() not in named), *given]
    if any(mark in name + value for name, value in headers for mark in "\r\n"):
        raise BadResponse("a header holds a line break")
    url = f"{action.scheme.lower()}://{authority}/{action.path.removeprefix('/')}"
    for _ in range(_REDIRECTS):
        response = await _fetch(connect, url, headers)
        if response.status not in (301, 302, 303, 307, 308) or not response.location:
            return response.status
        try:
            url = urljoin(url, response.location)
            if urlsplit(url).hostname != host.lower() or urlsplit(url).port == 0:
                return response.status  # The kubelet does not follow it either, and passes it.
        except ValueError:
            raise BadResponse("a redirect to a malformed URL") from None
    raise BadResponse(f"more than {_REDIRECTS} redirects")


async def _fetch(connect: Connect, url: str, headers: list[tuple[str, str]]) -> _Response:
    parts = urlsplit(url)
    secure = parts.scheme == "https"
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    lines = [f"GET {quote(target, safe='!$%&()*+,/:;=?@[]~')} HTTP/1.1", "Connection: close"]
    lines += (f"{name}: {value}" for name, value in headers)
    reader, writer = await asyncio.open_connection(
        sock=await connect(parts.port or (443 if secure else 80)),
        ssl=_unverified() if secure else None,
        server_hostname="" if secure else None,
    )
    response = _Response()
    with closing(writer):
        writer.write("\r\n".join([*lines, "", ""]).encode())
        while response.left > 0 and (data := await reader.read(65536)):
            try:
                response.parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                if not response.status:
                    raise BadResponse("the answer is not HTTP") from None
                break
    if not response.status:
        raise BadResponse("closed with no answer")
    return response


def _unverified() -> ssl.SSLContext:
    """The kubelet checks no certificate on a probe: none could name the pod's address."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context
