"""What clients of long-lived streams share: a visit at each turn, and streams that stay."""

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

_FOREVER = 86400
_PAUSE = 0.2  # Between one stream's openings, so that a failing or short one does not spin.
_RAMP = 0.001  # Between the first openings, or they would overflow a listener's queue.


class Ending(NamedTuple):
    words: str
    orderly: bool = False


class Stream(ABC):
    """One stream, on a connection of its own. Its methods may raise `ConnectionError`."""

    @abstractmethod
    async def open(self, connection: Connection) -> Answer:
        """Until the server has taken the stream up, or turned it down."""

    @abstractmethod
    async def follow(self) -> Ending:
        """Until it ends."""

    def leave(self) -> None:  # noqa: B027 (not every protocol has a word for it)
        """Say goodbye, just before the connection is closed."""


class StreamClient(BaseClient):
    @cached_property
    def _turns(self) -> asyncio.Lock:
        return asyncio.Lock()

    def streams(self, target: int) -> bool:
        return True

    @abstractmethod
    def _stream(self, target: int) -> Stream: ...

    async def send(
        self, target: int, timeout: float, *, due: float | None = None, to: Backend | None = None
    ) -> Request:
        """Opens a stream and leaves it: what a newcomer would meet."""
        attempt, stream = Attempt(target, self._now(), timeout, due, to), self._stream(target)
        try:
            return await self._open(attempt, stream)
        finally:
            _leave(attempt, stream)

    async def _open(self, attempt: Attempt, stream: Stream) -> Request:
        answer = await self._try(attempt, stream.open)
        if answer.untouched:
            _leave(attempt, stream)
            attempt.connection = None
            answer = await self._try(attempt, stream.open)
        return self._conclude(attempt, answer)

    async def _take_turn(self) -> None:
        """Thousands of goodbyes and reconnects at once would hold up the schedule."""
        async with self._turns:
            await asyncio.sleep(0)

    async def stay(self, target: int, timeout: float, place: "Place") -> None:
        """Opens a stream and follows it to its end."""
        attempt, stream = Attempt(target, self._now(), timeout, held=True), self._stream(target)
        try:
            request = await self._open(attempt, stream)
            self._reply(request)
            place.tried.set()
            # A status that the user expects is no loss, but opens no stream either.
            if request.lost or (request.status or 0) >= 400 or place.stopping:
                return
            pod, number = request.pod, request.connection
            assert pod
            assert number
            place.pod = pod
            try:
                async with self._routes.patience(pod, _FOREVER):
                    ending = await stream.follow()
            except TimeoutError:
                ending = Ending("silence")
            except ConnectionError:
                ending = Ending("reset")
            self._reply(StreamEnded(self._now(), pod, self.kind, number, request.ended, *ending))
            await self._take_turn()
        finally:
            place.pod = None
            _leave(attempt, stream)


def _leave(attempt: Attempt, stream: Stream) -> None:
    if attempt.connection:
        stream.leave()
        attempt.connection.close()


@dataclass
class Place:
    """Where one stream after another is held."""

    pod: str | None = None  # While one is open.
    tried: asyncio.Event = field(default_factory=asyncio.Event)
    stopping: bool = False


class HeldStreams:
    """Keeps streams open. One that ends is opened again at once, as users' clients do."""

    def __init__(self, timeout: Callable[[], float]) -> None:
        self._timeout = timeout
        self._places: dict[asyncio.Task[None], Place] = {}

    async def start(
        self, lanes: Iterable[tuple[int, StreamClient]], tasks: asyncio.TaskGroup
    ) -> None:
        """Holds one for each lane. Returns once each has been tried."""
        clock = asyncio.get_running_loop().time
        began = clock()
        for number, (target, client) in enumerate(lanes, 1):
            place = Place()
            self._places[tasks.create_task(self._hold(client, target, place))] = place
            await asyncio.sleep(began + number * _RAMP - clock())
        for place in self._places.values():
            await place.tried.wait()

    def rest_on(self, pods: Container[str | None]) -> bool:
        return any(place.pod in pods for place in self._places.values())

    def stop(self) -> None:
        """An opening that is under way is seen out, since it may yet be lost."""
        for task, place in self._places.items():
            place.stopping = True
            if place.pod:
                task.cancel()

    async def _hold(self, client: StreamClient, target: int, place: Place) -> None:
        clock = asyncio.get_running_loop().time
        while not place.stopping:
            began = clock()
            await client.stay(target, self._timeout(), place)
            await asyncio.sleep(began + _PAUSE - clock())
