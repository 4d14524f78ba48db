"""A TCP relay on loopback that can act as a forward proxy, or as a load balancer that resets."""

import asyncio
import base64
import socket
import struct
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit


class Relay:
    """Every connection leads to the one server, whatever name the client asks for."""

    def __init__(self, server_url, scheme, login):
        self.server_port, self.scheme, self.login = urlsplit(server_url).port, scheme, login
        self.port = 0
        self.asked_for = []  # Each tunnel's HOST:PORT.
        self.sent = b""  # All that clients sent through it.
        self.passing = asyncio.Event()  # While clear, the server's bytes are held back.
        self.passing.set()
        self._clients, self._tasks = set(), set()

    def reset_all(self):
        for writer in self._clients:
            if not writer.is_closing():
                no_linger = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                writer.get_extra_info("socket").setsockopt(*no_linger)
                writer.transport.abort()

    async def serve(self, reader, writer):
        self._clients.add(writer)
        self._tasks.add(asyncio.current_task())
        handshake = self._socks if self.scheme == "socks5" else self._connect
        with suppress(EOFError, OSError):
            if self.scheme is None or await handshake(reader, writer):
                answers, server = await asyncio.open_connection("127.0.0.1", self.server_port)
                await asyncio.gather(self._up(reader, server), self._down(answers, writer))
        writer.close()

    async def _up(self, reader, server):
        with suppress(OSError):
            while data := await reader.read(65536):
                self.sent += data
                server.write(data)
        server.close()

    async def _down(self, answers, writer):
        with suppress(OSError):
            while data := await answers.read(65536):
                await self.passing.wait()
                writer.write(data)
        writer.close()

    async def _connect(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"CONNECT ")
        if self.login and b"Basic " + base64.b64encode(self.login) not in head:
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return False
        self.asked_for.append(head.split()[1].decode())
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        return True

    async def _socks(self, reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        await reader.readexactly(1)
        await counted()
        writer.write(b"\5\2" if self.login else b"\5\0")
        if self.login:
            await reader.readexactly(1)
            accepted = b":".join([await counted(), await counted()]) == self.login
            writer.write(b"\1\0" if accepted else b"\1\1")
        named = (await reader.readexactly(4))[3] == 3
        host = (await counted()).decode() if named else socket.inet_ntoa(await reader.read(4))
        self.asked_for.append(f"{host}:{int.from_bytes(await reader.readexactly(2))}")
        writer.write(b"\5\0\0\1" + bytes(6))
        return True


@asynccontextmanager
async def relay(server_url, scheme=None, login=None, tls=None):
    created = Relay(server_url, scheme, login)
    listener = await asyncio.start_server(created.serve, "127.0.0.1", ssl=tls)
    created.port = listener.sockets[0].getsockname()[1]
    try:
        yield created
    finally:
        listener.close()
        created.passing.set()
        created.reset_all()
        await asyncio.gather(*created._tasks)
