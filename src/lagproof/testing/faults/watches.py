"""One watch on its way through the proxy."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Literal

import msgspec
from aiohttp import web

from lagproof.kube import KubeError
from lagproof.testing.faults.requests import Route
from lagproof.testing.faults.rules import Rules

Ending = Literal["expire", "cut", "silence", "close"]

INITIAL_EVENTS_END = "k8s.io/initial-events-end"
_ERROR = b'{"type":"ERROR"'
_EXPIRED = {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old"}


def event(type: str, obj: Any) -> bytes:
    return msgspec.json.encode({"type": type, "object": obj})


def _ends_the_list(line: bytes) -> bool:
    return INITIAL_EVENTS_END.encode() in line and msgspec.json.decode(line)["type"] == "BOOKMARK"


class Watch:
    """The events of a streaming list are a list: they pass a hold or a delay."""

    def __init__(
        self, rules: Rules, route: Route, path: str, query: dict[str, str], client: str
    ) -> None:
        self.client = client
        self.route = route
        self.path = path
        self.query = query
        self.ending: Ending | None = None
        self.last: bytes | None = None  # The last event that the client was sent.
        self.doomed = False  # The next event is an error, and the last.
        self._rules = rules
        self._listing = query.get("sendInitialEvents") == "true"
        self._queue: deque[tuple[float, bytes]] = deque()
        self._upstream_ending: Ending | None = None
        self._clock = asyncio.get_running_loop().time

    @property
    def held(self) -> bool:
        """Whether the client will hear nothing more for now."""
        # An error with no event before it is the answer to the request, so it passes too.
        holds = self._rules.find("hold_watch", self.route.kind)
        return self.ending == "silence" or bool(holds and not self._listing and not self.doomed)

    def end(self, how: Ending) -> None:
        # A dead connection cannot deliver a 410, but its client can still see it break.
        if self.ending is None or how == "cut":
            self.ending = how
            self._rules.changes.announce()

    async def relay(self, events: AsyncIterator[bytes], response: web.StreamResponse) -> None:
        """Return once the watch has ended. `ending` says how."""
        reading = asyncio.create_task(self._read(events))
        try:
            await self._deliver(response)
        finally:
            reading.cancel()
        await self._rules.changes.until(lambda: self.ending != "silence")
        if self.ending == "expire":
            await response.write(event("ERROR", _EXPIRED) + b"\n")

    async def _read(self, events: AsyncIterator[bytes]) -> None:
        listing = self._listing
        try:
            async for line in events:
                self._queue.append((self._clock(), line))
                self.doomed = len(self._queue) == 1 and line.startswith(_ERROR)
                for name in () if listing else ("hold_watch", "delay_watch"):
                    for fault, _ in self._rules.find(name, self.route.kind):
                        self._rules.strike(fault)
                listing = listing and not _ends_the_list(line)
                self._rules.changes.announce()
            self._upstream_ending = "close"
        except KubeError:
            self._upstream_ending = "cut"
        self._rules.changes.announce()

    async def _deliver(self, response: web.StreamResponse) -> None:
        changes = self._rules.changes
        while True:
            await changes.until(
                lambda: self.ending or (not self.held and (self._queue or self._upstream_ending))
            )
            if self.ending:
                return
            if not self._queue:
                self.ending = self._upstream_ending
                return
            if (due := self._due()) > self._clock():
                await self._wait(due)
                continue
            _, line = self._queue.popleft()
            for fault, rewriter in self._rules.find("rewrite_versions", self.route.kind):
                self._rules.strike(fault)
                line = rewriter.outward(line)
            self._listing = self._listing and not _ends_the_list(line)
            if not line.startswith(_ERROR):
                self.last = line
            await response.write(line + b"\n")

    def _due(self) -> float:
        delays = [] if self._listing else self._rules.find("delay_watch", self.route.kind)
        delay: float = max((seconds for _, seconds in delays), default=0)
        return self._queue[0][0] + delay

    async def _wait(self, due: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(due):
                await self._rules.changes.until(lambda: self.ending or self._due() != due)


async def expired() -> AsyncIterator[bytes]:
    yield event("ERROR", _EXPIRED)
