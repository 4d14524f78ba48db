"""The base of the streaming clients, which hold some streams open and briefly open others."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from lagproof.load.attempt import Attempt, BaseClient
from lagproof.load.connection import Answer, Connection
from lagproof.load.protocol import Backend
from lagproof.recording.facts import Request, StreamEnded

# Seconds between openings in one slot, so that a failing stream does not spin.
_REOPEN_INTERVAL = 0.2
_RAMP_INTERVAL = 0.001  # Seconds between the first openings, which could overflow a listen backlog.


class Ending(NamedTuple):
    description: str
    orderly: bool = False


class Stream(ABC):
    """One stream, on a connection of its own. Its methods may raise `ConnectionError`."""

    @abstractmethod
    async def open(self, connection: Connection) -> Answer:
        """Returns once the server has accepted or rejected the stream."""

    @abstractmethod
    async def follow(self) -> Ending:
        """Reads the stream until it ends."""

    def send_close(self) -> None:  # noqa: B027 (not every protocol has a close message)
        """Sends the protocol's close message, just before the connection is closed."""


class StreamClient(BaseClient):
    @cached_property
    def _lock(self) -> asyncio.Lock:
        return asyncio.Lock()

    def streams(self, target: int) -> bool:
        return True

    @abstractmethod
    def _stream(self, target: int) -> Stream: ...

    async def send(
        self, target: int, timeout: float, *, due: float | None = None, to: Backend | None = None
    ) -> Request:
        """Opens a stream and closes it again, to see what a new client would get."""
        attempt, stream = Attempt(target, self._now(), timeout, due, to), self._stream(target)
        try:
            return await self._open(attempt, stream)
        finally:
            _close(attempt, stream)

    async def _open(self, attempt: Attempt, stream: Stream) -> Request:
        answer = await self._attempt(attempt, stream.open)
        if answer.unprocessed:
            _close(attempt, stream)
            attempt.connection = None
            answer = await self._attempt(attempt, stream.open)
        return self._to_request(attempt, answer)

    async def _yield_to_schedule(self) -> None:
        """Lets one stream go on per loop iteration: thousands at once would delay requests."""
        async with self._lock:
            await asyncio.sleep(0)

    async def hold(self, target: int, timeout: float, slot: "StreamSlot") -> None:
        """Opens a stream and follows it to its end."""
        attempt, stream = Attempt(target, self._now(), timeout, held=True), self._stream(target)
        try:
            request = await self._open(attempt, stream)
            self._reply(request)
            slot.tried.set()
            # A status that the user expects is no loss, but opens no stream either.
            if request.lost or (request.status or 0) >= 400 or slot.stopping:
                return
            pod, number = request.pod, request.connection
            assert pod
            assert number
            slot.pod = pod
            try:
                async with self._routes.timeout(pod, None):
                    ending = await stream.follow()
            except TimeoutError:
                ending = Ending("silence")
            except ConnectionError:
                ending = Ending("reset")
            self._reply(StreamEnded(self._now(), pod, self.kind, number, request.ended, *ending))
            await self._yield_to_schedule()
        finally:
            slot.pod = None
            _close(attempt, stream)


def _close(attempt: Attempt, stream: Stream) -> None:
    if attempt.connection:
        stream.send_close()
        attempt.connection.close()


@dataclass
class StreamSlot:
    """Holds one stream at a time. When that ends, the next is opened."""

    pod: str | None = None  # Set while a stream is open.
    tried: asyncio.Event = field(default_factory=asyncio.Event)
    stopping: bool = False


class HeldStreams:
    """Keeps streams open. One that ends is opened again at once, as users' clients do."""

    def __init__(self, timeout: Callable[[], float]) -> None:
        self._timeout = timeout
        self._slots: dict[asyncio.Task[None], StreamSlot] = {}

    async def start(
        self, targets: Iterable[tuple[int, StreamClient]], tasks: asyncio.TaskGroup
    ) -> None:
        """Holds a stream for each entry. Returns once each has been tried."""
        clock = asyncio.get_running_loop().time
        began = clock()
        for number, (target, client) in enumerate(targets, 1):
            slot = StreamSlot()
            self._slots[tasks.create_task(self._hold(client, target, slot))] = slot
            await asyncio.sleep(began + number * _RAMP_INTERVAL - clock())
        for slot in self._slots.values():
            await slot.tried.wait()

    def any_open_to(self, pods: Container[str | None]) -> bool:
        return any(slot.pod in pods for slot in self._slots.values())

    def stop(self) -> None:
        """Closes the open streams. One that is still opening may yet be lost, so it goes on."""
        for task, slot in self._slots.items():
            slot.stopping = True
            if slot.pod:
                task.cancel()

    async def _hold(self, client: StreamClient, target: int, slot: StreamSlot) -> None:
        clock = asyncio.get_running_loop().time
        while not slot.stopping:
            began = clock()
            await client.hold(target, self._timeout(), slot)
            await asyncio.sleep(began + _REOPEN_INTERVAL - clock())
