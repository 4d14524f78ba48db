"""Server-sent events. Only the final chunk distinguishes an orderly end from a cut."""

import httptools

from lagproof.load.connection import Answer, Connection, Response
from lagproof.load.streams import Ending, Stream, StreamClient

_TYPE = "text/event-stream"


class _EventResponse(Response):
    is_event_stream = False

    def on_header(self, name: bytes, value: bytes) -> None:
        super().on_header(name, value)
        self.is_event_stream |= name.lower() == b"content-type" and _TYPE.encode() in value.lower()


class _EventStream(Stream):
    def __init__(self, request: bytes) -> None:
        self._request = request
        self._response = _EventResponse(bodiless=False)

    async def open(self, connection: Connection) -> Answer:
        self._connection, response = connection, self._response
        await connection.write(self._request)
        try:
            while response.status is None:
                if not (data := await connection.read()):
                    return Answer("closed", unread=connection.was_reset())
                response.feed(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return Answer("malformed")
        if response.status < 400 and not response.is_event_stream:
            return Answer("status", response.status, detail=f"HTTP {response.status}, not {_TYPE}")
        return Answer("ok", response.status)

    async def follow(self) -> Ending:
        try:
            while not self._response.complete:
                if not (data := await self._connection.read()):
                    return Ending("no final chunk")
                self._response.feed(data)
        except httptools.HttpParserError:
            if not self._response.complete:
                return Ending("a broken chunk")
        return Ending("final chunk", orderly=True)


class EventStreamClient(StreamClient):
    def _stream(self, target: int) -> Stream:
        request = self._config.targets[target].encode(self._config.host, close=False, accept=_TYPE)
        return _EventStream(request)
