"""WebSockets, through the sans-I/O layer of `websockets`, which shows how each one ends."""

from websockets.client import ClientProtocol
from websockets.frames import CloseCode
from websockets.http11 import Response
from websockets.protocol import State
from websockets.typing import Subprotocol
from websockets.uri import WebSocketURI

from lagproof.load.connection import Answer, Connection
from lagproof.load.protocol import Target
from lagproof.load.streams import Ending, Stream, StreamClient

_ORDERLY = (CloseCode.NORMAL_CLOSURE, CloseCode.GOING_AWAY, CloseCode.SERVICE_RESTART)
_SUBPROTOCOL_HEADER = "sec-websocket-protocol"


class _WebSocket(Stream):
    def __init__(self, target: Target, host: str) -> None:
        self._target = target
        offered = [
            Subprotocol(word.strip())
            for name, value in target.headers
            if name.lower() == _SUBPROTOCOL_HEADER
            for word in value.split(",")
        ]
        uri = WebSocketURI(secure=False, host=host, port=80, path=target.quoted_path, query="")
        self._protocol = ClientProtocol(uri, subprotocols=offered or None, max_size=None)

    async def open(self, connection: Connection) -> Answer:
        self._connection, protocol = connection, self._protocol
        request = protocol.connect()
        given = [
            (name, value)
            for name, value in self._target.headers
            if name.lower() != _SUBPROTOCOL_HEADER
        ]
        for name, _ in given:
            if name in request.headers:
                del request.headers[name]
        request.headers.update(given)
        protocol.send_request(request)
        await self._flush()
        response = None
        while response is None and protocol.handshake_exc is None:
            if data := await connection.read():
                protocol.receive_data(data)
            else:
                protocol.receive_eof()  # The close may be what ends the body of a rejection.
            response = next(iter(protocol.events_received()), None)
            if not data and response is None:
                return Answer("closed", unread=connection.was_reset())
        if not isinstance(response, Response):
            return Answer("malformed")
        if (status := response.status_code) != 101:
            detail = f"HTTP {status}, not a WebSocket" if status < 400 else ""
            return Answer("status" if detail else "ok", status, detail=detail)
        if protocol.handshake_exc:
            return Answer("malformed")
        if self._target.body and protocol.state is State.OPEN:
            try:
                self._target.body.decode()
                protocol.send_text(self._target.body)
            except UnicodeDecodeError:
                protocol.send_binary(self._target.body)
            await self._flush()
        return Answer("ok", status)

    async def follow(self) -> Ending:
        protocol = self._protocol
        while protocol.close_rcvd is None:
            if protocol.parser_exc:
                return Ending("a broken frame")
            await self._flush()  # Answers pings.
            if not (data := await self._connection.read()):
                return Ending("no close frame")
            protocol.receive_data(data)
            protocol.events_received()
        code = protocol.close_rcvd.code
        return Ending(f"close code {int(code)}", orderly=code in _ORDERLY)

    def send_close(self) -> None:
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
        self._connection.write_nowait(b"".join(self._protocol.data_to_send()))

    async def _flush(self) -> None:
        if data := b"".join(self._protocol.data_to_send()):
            await self._connection.write(data)


class WebSocketClient(StreamClient):
    def _stream(self, target: int) -> Stream:
        return _WebSocket(self._config.targets[target], self._config.host)
