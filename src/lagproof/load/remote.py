"""Connections to a real cluster's address, which may be a host name and may use TLS."""

import asyncio
import errno
import itertools
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from lagproof.load.connection import Connection
from lagproof.load.protocol import Backend
from lagproof.load.routes import Routes

R = TypeVar("R")

ANY_POD = "?"  # Stands for whichever pod is behind the address.


class Remote(Routes):
    """Routes that lead to one host name, whose IP addresses are used in turn."""

    def __init__(
        self, host: str, port: int, tls_name: str | None = None, authorities: str | None = None
    ) -> None:
        super().__init__()
        self.tls_name = tls_name
        self.tls_error: ssl.SSLError | None = None  # The latest.
        self._host, self._port = host, port
        self._addresses: list[tuple[int, str]] = []
        self._turns = itertools.count()
        self._contexts = {
            protocol: _context(protocol, authorities) for protocol in ("http/1.1", "h2") if tls_name
        }
        self.replace([Backend(ANY_POD, host, port)])

    async def resolve(self) -> None:
        """Looks the name up. Requests never do, or slow DNS would be blamed on the rollout."""
        loop = asyncio.get_running_loop()
        found = await loop.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
        addresses = sorted({(family, str(address[0])) for family, *_, address in found})
        # Prefer IPv4, which sorts first: a name's IPv6 addresses are often unreachable.
        self._addresses = [each for each in addresses if each[0] == addresses[0][0]]

    def connection(self, backend: Backend) -> Connection:
        family, address = self._addresses[next(self._turns) % len(self._addresses)]
        backend = Backend(ANY_POD, address, self._port)
        return (
            _TlsConnection(backend, family, self) if self.tls_name else Connection(backend, family)
        )


def _context(protocol: str, authorities: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=authorities)
    context.set_alpn_protocols([protocol])
    return context


class _TlsConnection(Connection):
    """The handshake is put off until the first use, which decides the ALPN protocol to offer."""

    def __init__(self, backend: Backend, family: int, remote: Remote) -> None:
        super().__init__(backend, family)
        self._remote = remote
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = remote._contexts["http/1.1"].wrap_bio(
            self._incoming, self._outgoing, server_hostname=remote.tls_name
        )
        self._handshake_done = False

    async def hand_to(self, protocol: asyncio.Protocol) -> None:
        context, name = self._remote._contexts["h2"], self._remote.tls_name
        try:
            self._transport, _ = await self._loop.create_connection(
                lambda: protocol, sock=self._socket, ssl=context, server_hostname=name
            )
        except ssl.SSLError as error:
            raise self._failure(error) from None

    async def write(self, data: bytes) -> bool:
        if not self._handshake_done:
            await self._run_tls(self._tls.do_handshake)
            self._handshake_done = True
        try:
            self._tls.write(data)
        except ssl.SSLError:
            return False
        return await super().write(self._outgoing.read())

    async def read(self) -> bytes:
        return await self._run_tls(self._decrypt)

    def write_nowait(self, data: bytes) -> None:
        with suppress(ssl.SSLError):
            self._tls.write(data)
            super().write_nowait(self._outgoing.read())

    def is_dropped(self) -> bool:
        """Data on an idle TLS connection may be only a session ticket, so it must be decrypted."""
        try:
            if not (data := self._socket.recv(65536)):
                return True
            self._incoming.write(data)
        except BlockingIOError:
            pass
        except OSError:
            return True
        try:
            self._tls.read(1)
        except ssl.SSLError as error:
            return not isinstance(error, ssl.SSLWantReadError)
        return True

    def _decrypt(self) -> bytes:
        try:
            return self._tls.read(65536)
        except (ssl.SSLZeroReturnError, ssl.SSLEOFError):
            return b""

    async def _run_tls(self, step: Callable[[], R]) -> R:
        while True:
            try:
                return step()
            except ssl.SSLWantReadError:
                if self._outgoing.pending:
                    await super().write(self._outgoing.read())
                if data := await super().read():
                    self._incoming.write(data)
                else:
                    self._incoming.write_eof()
            except ssl.SSLError as error:
                raise self._failure(error) from None

    def _failure(self, error: ssl.SSLError) -> ConnectionError:
        self._remote.tls_error = error
        return ConnectionResetError(errno.ECONNRESET, "TLS failed")
