"""An HTTP/1.1 ingress. It goes straight to the pods of its own view, over pooled connections.

It shares the clients' process, so that each can learn what became of its request on the far side.
"""

import asyncio
from collections import defaultdict, deque
from contextlib import closing, suppress
from http import HTTPStatus

import httptools

from lagproof.load.connection import Answer, Connection, Response
from lagproof.load.dialing import Unreached, dial
from lagproof.load.protocol import Backend
from lagproof.load.routes import Hop, Routes
from lagproof.recording.facts import INGRESS

_SOONER = 0.25  # Than its client gives up, so that the 504 is seen.
_FOREVER = 86400
_IDLE = 1  # A longer rest could meet a server's keep-alive limit, which is no fault of a rollout.
_HOP_BY_HOP = (b"connection", b"keep-alive", b"transfer-encoding", b"expect")


class _Incoming:
    """A client's requests. Each is read whole before a pod is chosen, as nginx does."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self.reader = reader
        self._parser = httptools.HttpRequestParser(self)
        self._whole: deque[tuple[bytes, bool]] = deque()  # More than one if the client pipelines.

    def on_message_begin(self) -> None:
        self._url, self._body = b"", bytearray()
        self._headers: list[tuple[bytes, bytes]] = []

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value))

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        headers = {name.lower() for name, _ in self._headers}
        lines = [b"%s %s HTTP/1.1" % (self._parser.get_method(), self._url)]
        lines += (b": ".join(each) for each in self._headers if each[0].lower() not in _HOP_BY_HOP)
        if b"upgrade" in headers:
            lines.append(b"Connection: Upgrade")
        if b"transfer-encoding" in headers:
            lines.append(b"Content-Length: %d" % len(self._body))
        request = b"\r\n".join([*lines, b"", self._body])
        self._whole.append((request, self._parser.should_keep_alive()))

    def feed(self, data: bytes) -> None:
        with suppress(httptools.HttpParserUpgrade):
            self._parser.feed_data(data)

    async def take(self) -> tuple[bytes, bool] | None:
        """The next as a pod is to get it, and whether more may follow. None if there is none."""
        while not self._whole:
            if not (data := await self.reader.read(65536)):
                return None
            self.feed(data)
        return self._whole.popleft()


class Ingress:
    def __init__(self, routes: Routes) -> None:
        self.timeout = 0.0
        self._routes = routes
        self._idle: defaultdict[Backend, list[tuple[float, Connection]]] = defaultdict(list)
        self._clock = asyncio.get_running_loop().time

    async def listen(self) -> Backend:
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=4096)
        return Backend("", "127.0.0.1", server.sockets[0].getsockname()[1], INGRESS)

    def drop_unrouted(self) -> None:
        for backend in self._idle.keys() - self._routes.backends:
            for _, connection in self._idle.pop(backend):
                connection.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        port, incoming = writer.get_extra_info("peername")[1], _Incoming(reader)
        with closing(writer), suppress(ConnectionError, httptools.HttpParserError):
            while taken := await incoming.take():
                request, keeps_alive = taken
                hop = self._routes.hops[port] = Hop(self._routes.pick_pod(self))
                if not (await self._pass_on(request, hop, incoming, writer) and keeps_alive):
                    break

    async def _pass_on(
        self, request: bytes, hop: Hop, incoming: _Incoming, writer: asyncio.StreamWriter
    ) -> bool:
        """Whether the client's connection can take another request."""
        if hop.backend is None:
            return _fail(hop, Answer("refused"), HTTPStatus.SERVICE_UNAVAILABLE, writer)
        response = Response(bodiless=request.startswith(b"HEAD "))
        deadline, pod = self._clock() + self.timeout - _SOONER, hop.backend.pod
        connection, kept = self._rested(hop.backend), False
        hop.reused = connection is not None
        try:
            try:
                if connection is None:
                    connection = await dial(self._routes, self, self.timeout - _SOONER, hop.backend)
                hop.connection = connection.number
                async with self._routes.patience(pod, deadline - self._clock()):
                    head = await _ask(connection, request, response)
            except (Unreached, TimeoutError, ConnectionError) as error:
                head = error.answer if isinstance(error, Unreached) else Answer.of(error)
            if isinstance(head, Answer):
                slow = head.outcome == "timeout"
                status = HTTPStatus.GATEWAY_TIMEOUT if slow else HTTPStatus.BAD_GATEWAY
                return _fail(hop, head, status, writer)
            assert connection is not None
            writer.write(head)
            if not response.complete:
                try:
                    async with self._routes.patience(pod, _FOREVER):
                        await _relay(connection, response, incoming, writer)
                except (TimeoutError, ConnectionError) as error:
                    if not response.complete and response.status != HTTPStatus.SWITCHING_PROTOCOLS:
                        # The client sees a plain close, which would end a body that has no length.
                        hop.outcome = Answer.of(error).outcome
            kept = response.complete and response.reusable
            return kept
        finally:
            if connection and kept and hop.backend in self._routes.backends:
                self._idle[hop.backend].append((self._clock(), connection))
            elif connection:
                connection.close()

    def _rested(self, backend: Backend) -> Connection | None:
        while self._idle[backend]:
            since, connection = self._idle[backend].pop()
            if self._clock() - since < _IDLE and not connection.is_dropped():
                return connection
            connection.close()
        return None


def _fail(hop: Hop, failure: Answer, status: HTTPStatus, writer: asyncio.StreamWriter) -> bool:
    hop.outcome, hop.unread, hop.status = failure.outcome, failure.unread, status.value
    writer.write(f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Length: 0\r\n\r\n".encode())
    return True


async def _ask(connection: Connection, request: bytes, response: Response) -> bytes | Answer:
    """What the pod has said by the end of its headers, or else how it failed."""
    sent, heard = await connection.write(request), b""
    while response.status is None:
        if not (data := await connection.read()):
            return Answer("closed", unread=not heard and (connection.was_reset() or not sent))
        heard += data
        try:
            response.feed(data)
        except httptools.HttpParserUpgrade:
            response.status, response.complete = HTTPStatus.SWITCHING_PROTOCOLS, False
        except httptools.HttpParserError:
            return Answer("malformed")
    return heard


async def _relay(
    pod: Connection, response: Response, incoming: _Incoming, writer: asyncio.StreamWriter
) -> None:
    """Both ways, until the response is whole or either side leaves. Raises if the pod resets."""
    upgraded = response.status == HTTPStatus.SWITCHING_PROTOCOLS

    async def up() -> None:
        with suppress(ConnectionError, httptools.HttpParserError):
            while data := await incoming.reader.read(65536):
                if upgraded:
                    await pod.write(data)
                else:
                    incoming.feed(data)

    async def down() -> None:
        with suppress(httptools.HttpParserError):
            while not response.complete and (data := await pod.read()):
                writer.write(data)
                if not upgraded:
                    response.feed(data)
                try:
                    await writer.drain()
                except ConnectionError:
                    return

    tasks = [asyncio.create_task(up()), asyncio.create_task(down())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    if not tasks[1].cancelled():
        tasks[1].result()
