"""An HTTP/1.1 ingress, with its own endpoint list and pooled connections straight to the pods.

It runs in the clients' process, so that a client can record what happened to its request between
the ingress and the pod.
"""

import asyncio
from collections import defaultdict, deque
from contextlib import closing, suppress
from http import HTTPStatus

import httptools

from lagproof.load.connection import Answer, Connection, Response
from lagproof.load.dialing import ConnectFailed, dial
from lagproof.load.protocol import Backend
from lagproof.load.routes import Hop, Routes
from lagproof.recording.facts import INGRESS

# The ingress times out this much before its client, which then sees the 504.
_TIMEOUT_MARGIN = 0.25
# Seconds. After longer, a server's keep-alive time-out could close the connection, which is not the
# rollout's fault.
_MAX_IDLE = 1
_HOP_BY_HOP = (b"connection", b"keep-alive", b"transfer-encoding", b"expect")


class _RequestReader:
    """Reads a client's requests, each in full before a pod is chosen, as nginx does."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self.reader = reader
        self._parser = httptools.HttpRequestParser(self)
        self._complete: deque[tuple[bytes, bool]] = (
            deque()
        )  # More than one if the client pipelines.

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
        self._complete.append((request, self._parser.should_keep_alive()))

    def feed(self, data: bytes) -> None:
        with suppress(httptools.HttpParserUpgrade):
            self._parser.feed_data(data)

    async def take(self) -> tuple[bytes, bool] | None:
        """The next request, rewritten for the pod, and whether the client keeps the connection.

        None once the client has closed it.
        """
        while not self._complete:
            if not (data := await self.reader.read(65536)):
                return None
            self.feed(data)
        return self._complete.popleft()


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
        port, incoming = writer.get_extra_info("peername")[1], _RequestReader(reader)
        with closing(writer), suppress(ConnectionError, httptools.HttpParserError):
            while taken := await incoming.take():
                request, keeps_alive = taken
                hop = self._routes.hops[port] = Hop(self._routes.pick_pod(self))
                if not (await self._forward(request, hop, incoming, writer) and keeps_alive):
                    break

    async def _forward(
        self, request: bytes, hop: Hop, incoming: _RequestReader, writer: asyncio.StreamWriter
    ) -> bool:
        """Forwards one request. Returns whether the client's connection can take another."""
        if hop.backend is None:
            return _fail(hop, Answer("refused"), HTTPStatus.SERVICE_UNAVAILABLE, writer)
        response = Response(bodiless=request.startswith(b"HEAD "))
        timeout = self.timeout - min(_TIMEOUT_MARGIN, self.timeout / 10)
        deadline, pod = self._clock() + timeout, hop.backend.pod
        connection, kept = self._idle_connection(hop.backend), False
        hop.reused = connection is not None
        try:
            try:
                if connection is None:
                    connection = await dial(self._routes, self, timeout, hop.backend)
                hop.connection = connection.number
                async with self._routes.timeout(pod, deadline - self._clock()):
                    head = await _read_head(connection, request, response)
            except (ConnectFailed, TimeoutError, ConnectionError) as error:
                head = error.answer if isinstance(error, ConnectFailed) else Answer.of(error)
            if isinstance(head, Answer):
                slow = head.outcome == "timeout"
                status = HTTPStatus.GATEWAY_TIMEOUT if slow else HTTPStatus.BAD_GATEWAY
                return _fail(hop, head, status, writer)
            assert connection is not None
            writer.write(head)
            if not response.complete:
                try:
                    async with self._routes.timeout(pod, None):
                        await _relay(connection, response, incoming, writer)
                except (TimeoutError, ConnectionError) as error:
                    if not response.complete and response.status != HTTPStatus.SWITCHING_PROTOCOLS:
                        # The client sees a clean close, and would take a body with no length for
                        # complete.
                        hop.outcome = Answer.of(error).outcome
            kept = response.complete and response.reusable
            return kept
        finally:
            if connection and kept and hop.backend in self._routes.backends:
                self._idle[hop.backend].append((self._clock(), connection))
            elif connection:
                connection.close()

    def _idle_connection(self, backend: Backend) -> Connection | None:
        while self._idle[backend]:
            since, connection = self._idle[backend].pop()
            if self._clock() - since < _MAX_IDLE and not connection.is_dropped():
                return connection
            connection.close()
        return None


def _fail(hop: Hop, failure: Answer, status: HTTPStatus, writer: asyncio.StreamWriter) -> bool:
    hop.outcome, hop.unread, hop.status = failure.outcome, failure.unread, status.value
    writer.write(f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Length: 0\r\n\r\n".encode())
    return True


async def _read_head(connection: Connection, request: bytes, response: Response) -> bytes | Answer:
    """Sends the request. Returns what arrived up to the end of the headers, or the failure."""
    sent, received = await connection.write(request), b""
    while response.status is None:
        if not (data := await connection.read()):
            return Answer("closed", unread=not received and (connection.was_reset() or not sent))
        received += data
        try:
            response.feed(data)
        except httptools.HttpParserUpgrade:
            response.status, response.complete = HTTPStatus.SWITCHING_PROTOCOLS, False
        except httptools.HttpParserError:
            return Answer("malformed")
    return received


async def _relay(
    pod: Connection, response: Response, incoming: _RequestReader, writer: asyncio.StreamWriter
) -> None:
    """Copies both ways until the response is complete or a side closes. Raises on a pod's reset."""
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
