"""One HTTP/2 connection for gRPC calls. Unlike a gRPC library, it exposes GOAWAY and closes."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

import h2.config
import h2.connection
import h2.errors
import h2.events
import h2.exceptions

from lagproof.load.connection import Connection
from lagproof.recording.facts import Outcome

_FRAME_HEAD = 9  # Bytes of an HTTP/2 frame's header.
_SETTINGS, _GOAWAY = 4, 7
_MESSAGE_HEAD = 5  # Bytes before a gRPC message: the compression flag and the length.


@dataclass
class Call:
    id: int
    unsent: memoryview
    half_closes: bool
    body: bytearray | None = None  # Collected only if the caller sets it.
    headers: dict[bytes, bytes] = field(default_factory=dict)  # Includes the trailers.
    outcome: Outcome | None = None  # "ok" once the server has ended it, with any status.
    unprocessed: bool = False  # The server said that it never began the call.
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    async def until(self, done: Callable[[], object] = lambda: False) -> None:
        """Waits until `done` holds or the call has ended."""
        while not (self.outcome or done()):
            self.changed.clear()
            await self.changed.wait()

    def messages(self) -> Iterator[bytes]:
        rest = bytes(self.body or b"")
        while rest:
            end = _MESSAGE_HEAD + int.from_bytes(rest[1:_MESSAGE_HEAD])
            yield rest[_MESSAGE_HEAD:end]
            rest = rest[end:]


class Channel(asyncio.Protocol):
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        # Proves that a server accepted the connection, not just the kernel.
        self.got_settings = False
        self.goaway: int | None = None  # The first GOAWAY's error code; 0 is graceful.
        self.closed = False
        self.on_unannounced_close: Callable[[], None] = lambda: None
        self._h2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding=None))
        self._calls: dict[int, Call] = {}
        self._received = bytearray()
        self._retired = False

    @classmethod
    async def over(cls, connection: Connection) -> "Channel":
        channel = cls(connection)
        await connection.hand_to(channel)
        return channel

    @property
    def usable(self) -> bool:
        room = len(self._calls) < self._h2.remote_settings.max_concurrent_streams
        return room and not (self.closed or self._retired)

    def call(
        self, headers: Sequence[tuple[str, str]], message: bytes, *, half_closes: bool = True
    ) -> Call:
        framed = memoryview(b"\0" + len(message).to_bytes(4) + message)
        call = Call(self._h2.get_next_available_stream_id(), framed, half_closes)
        if self.closed or self.goaway is not None:
            call.outcome, call.unprocessed = "closed", self.goaway is not None
            return call
        self._calls[call.id] = call
        self._h2.send_headers(call.id, headers)
        self._flush()
        return call

    def cancel(self, call: Call) -> None:
        if call.id in self._calls:
            self._reset(call)
            self._flush()
            self._end(call, "closed")

    def retire(self) -> None:
        """Take no more calls, and close after the last."""
        self._retired = True
        if not self._calls:
            self.close()

    def close(self, outcome: Outcome = "closed") -> None:
        if not self.closed:
            self.closed = True
            self.connection.close()
            for call in list(self._calls.values()):
                self._end(call, outcome)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._h2.initiate_connection()

    def connection_lost(self, exc: Exception | None) -> None:
        if self.got_settings and not self.closed and self.goaway is None:
            self.on_unannounced_close()
        self.close("reset" if exc else "closed")

    def data_received(self, data: bytes) -> None:
        received = self._received
        received += data
        try:
            while len(received) >= _FRAME_HEAD and not self.closed:
                if not self.got_settings and received[3] not in (_SETTINGS, _GOAWAY):
                    raise h2.exceptions.ProtocolError
                if len(received) < (size := _FRAME_HEAD + int.from_bytes(received[:3])):
                    break
                frame = bytes(received[:size])
                del received[:size]
                self.got_settings = True
                if frame[3] == _GOAWAY:  # h2 would reject the responses that may follow a GOAWAY.
                    self._on_goaway(frame[_FRAME_HEAD:])
                else:
                    for event in self._h2.receive_data(frame):
                        self._on_event(event)
            self._flush()
        except h2.exceptions.ProtocolError:
            self.close("malformed")

    def _on_goaway(self, payload: bytes) -> None:
        last = int.from_bytes(payload[:4]) & 0x7FFFFFFF
        if self.goaway is None:
            self.goaway = int.from_bytes(payload[4:8])
        for call in list(self._calls.values()):
            call.changed.set()
            if call.id > last:
                call.unprocessed = True
                self._end(call, "closed")
        self.retire()

    def _on_event(self, event: h2.events.Event) -> None:
        if isinstance(event, h2.events.DataReceived):
            self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        if (call := self._calls.get(getattr(event, "stream_id", 0))) is None:
            return
        match event:
            case h2.events.ResponseReceived() | h2.events.TrailersReceived():
                call.headers.update(event.headers)
                call.changed.set()
            case h2.events.DataReceived() if call.body is not None:
                call.body += event.data
            case h2.events.StreamEnded():
                if call.unsent or not call.half_closes:
                    self._reset(call)
                self._end(call, "ok")
            case h2.events.StreamReset():
                call.unprocessed = event.error_code == h2.errors.ErrorCodes.REFUSED_STREAM
                self._end(call, "reset")

    def _reset(self, call: Call) -> None:
        self._h2.reset_stream(call.id, h2.errors.ErrorCodes.CANCEL)

    def _end(self, call: Call, outcome: Outcome) -> None:
        call.outcome = outcome
        call.changed.set()
        del self._calls[call.id]
        if self._retired and not self._calls:
            self.close()

    def _flush(self) -> None:
        for call in self._calls.values():
            while call.unsent and (room := self._h2.local_flow_control_window(call.id)) > 0:
                size = min(room, self._h2.max_outbound_frame_size)
                piece, call.unsent = call.unsent[:size], call.unsent[size:]
                self._h2.send_data(call.id, bytes(piece), call.half_closes and not call.unsent)
        if not self.closed and (data := self._h2.data_to_send()):
            self._transport.write(data)
