"""Reaching the API server through an HTTP, HTTPS or SOCKS5 proxy, chosen as kubectl chooses it."""

import asyncio
import base64
import ipaddress
import os
import re
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

from lagproof.kube.errors import ConfigError

REMEDY = "Write it as http://[USER:PASSWORD@]HOST:PORT, or with https or socks5."
_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_SOCKS_ADDRESS_SIZES = {1: 4, 4: 16}  # IPv4 and IPv6. A name comes with its length.


@dataclass(frozen=True)
class Proxy:
    scheme: str
    host: str
    port: int
    login: tuple[bytes, bytes] | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, url: str) -> "Proxy | None":
        """None if `url` is not a proxy's. No error may quote it, since it can hold a password."""
        with suppress(ValueError):
            parts = urlsplit(url)
            user, password = map(unquote_to_bytes, (parts.username or "", parts.password or ""))
            # An unescaped `/`, `?` or `#` in a password would make the user name the host.
            misread = "@" in parts.path + parts.query + parts.fragment
            if parts.scheme in _PORTS and parts.hostname and not misread:
                host, port = parts.hostname.encode("idna").decode(), _port(parts)
                return cls(parts.scheme, host, port, (user, password) if user else None)
        return None

    def __str__(self) -> str:
        return f"{self.scheme}://{_authority(self.host, self.port)}"

    async def connect(
        self, protocol: asyncio.Protocol, url: str, context: ssl.SSLContext, server_name: str | None
    ) -> None:
        """Connects `protocol` to the server at `url`. Every failure is an `OSError`.

        TLS runs from end to end, so the proxy sees no credential of the cluster. As in kubectl,
        an HTTPS proxy's certificate is checked against the cluster's authorities.
        """
        loop, server, reader = asyncio.get_running_loop(), urlsplit(url), asyncio.StreamReader()
        host, stream = server.hostname or "", asyncio.StreamReaderProtocol(reader)
        transport, _ = await loop.create_connection(
            lambda: stream, self.host, self.port, ssl=context if self.scheme == "https" else None
        )
        try:
            handshake = self._socks if self.scheme.startswith("socks") else self._http_connect
            try:
                await handshake(reader, transport, host.encode("idna").decode(), _port(server))
            except (EOFError, ValueError, asyncio.LimitOverrunError):
                raise ConnectionError(f"it did not answer as a {self.scheme} proxy") from None
            if server.scheme == "https":
                name = server_name or host
                secured = await loop.start_tls(transport, stream, context, server_hostname=name)
                if secured is None:
                    raise ConnectionError("the server closed the connection")
                transport = secured
        except BaseException:
            transport.abort()
            raise
        transport.set_protocol(protocol)
        protocol.connection_made(transport)

    async def _http_connect(
        self, reader: asyncio.StreamReader, transport: asyncio.Transport, host: str, port: int
    ) -> None:
        head = "CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n".format(_authority(host, port)).encode()
        if self.login:
            head += b"Proxy-Authorization: Basic %b\r\n" % base64.b64encode(b":".join(self.login))
        transport.write(head + b"\r\n")
        found = re.match(rb"HTTP/1\.\d (\d{3})", await reader.readuntil(b"\r\n\r\n"))
        if not found:
            raise ValueError
        if not 200 <= (status := int(found[1])) < 300:
            hint = "; check the user and password in its URL" if status == 407 else ""
            raise ConnectionError(f"the proxy answered CONNECT with status {status}{hint}")

    async def _socks(
        self, reader: asyncio.StreamReader, transport: asyncio.Transport, host: str, port: int
    ) -> None:
        """RFC 1928, with the login of RFC 1929. The proxy resolves the server's name."""
        transport.write(b"\5\2\0\2" if self.login else b"\5\1\0")
        version, method = await reader.readexactly(2)
        if version != 5:
            raise ValueError
        if method == 2 and self.login:
            transport.write(b"\1" + b"".join(bytes([len(part)]) + part for part in self.login))
            _, method = await reader.readexactly(2)
        if method != 0:
            raise ConnectionError("the proxy refused us; check the user and password in its URL")
        address = b"\3" + bytes([len(host)]) + host.encode()
        if ip := _ip(host):
            address = (b"\1" if ip.version == 4 else b"\4") + ip.packed
        transport.write(b"\5\1\0" + address + port.to_bytes(2))
        _, error, _, kind = await reader.readexactly(4)
        if error:
            raise ConnectionError(f"the proxy could not reach the server (SOCKS error {error})")
        size = _SOCKS_ADDRESS_SIZES.get(kind) or (await reader.readexactly(1))[0]
        await reader.readexactly(size + 2)


def from_environment(url: str) -> Proxy | None:
    """The proxy that HTTPS_PROXY or HTTP_PROXY, and NO_PROXY, give for a server."""
    server = urlsplit(url)
    variable, host = f"{server.scheme.upper()}_PROXY", server.hostname or ""
    value = _variable(variable)
    exceptions = _variable("NO_PROXY").lower().split(",")
    if not value or is_loopback(host) or any(_covers(e.strip(), server) for e in exceptions):
        return None
    if proxy := Proxy.parse(value if "://" in value else f"http://{value}"):
        return proxy
    raise ConfigError(f"{variable} is not a proxy's URL. {REMEDY}")


def is_loopback(host: str) -> bool:
    ip = _ip(host)
    return ip.is_loopback if ip else host == "localhost"


def _variable(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(name.lower(), "")).strip()


def _covers(entry: str, server: SplitResult) -> bool:
    """Whether an entry of NO_PROXY matches. The standard library knows neither CIDRs nor ports."""
    if entry == "*":
        return True
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):(\d+)", entry):
        if with_port[2] != str(_port(server)):
            return False
        entry = with_port[1].strip("[]")
    host = server.hostname or ""
    if ip := _ip(host):
        with suppress(ValueError):
            return ip in ipaddress.ip_network(entry, strict=False)
        return False
    if entry.startswith((".", "*.")):  # Only the names below it.
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and f".{host}".endswith(f".{entry}")


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None


def _port(url: SplitResult) -> int:
    return url.port or _PORTS[url.scheme]


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
