"""Periodically checks that a cache is up to date, and detects a watch that has silently died.

A consistent list of one item gives the server's resource version. A cache that reaches that version
was up to date when the list was sent. But the version counts writes to every kind, so the watch of
a quiet kind, or one with a selector, may never reach it. There are two fallbacks:

- A snapshot: list every object in one page, and compare that with the cache.
- A probe watch: open a second, short watch from the cache's version, to see what it has missed.
"""

import asyncio
import logging
import random
from collections import deque
from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

from lagproof.kube import Expired, KubeError, Listing, Object, TransportError
from lagproof.runtime.entry import Entry, same_state
from lagproof.runtime.freshness import CheckStart, Freshness
from lagproof.runtime.listwatch import ListWatch
from lagproof.runtime.shard import Shard
from lagproof.runtime.timing import Backoff, now
from lagproof.runtime.versions import VersionRewound, version_number

T = TypeVar("T", bound=Object)

logger = logging.getLogger("lagproof.runtime.informer")

_USUAL_LAG = 0.05  # Seconds to wait for the watch to catch up, before sending more requests.
_READ_SECONDS = 15  # A list may have been sent on a connection that is dead too.
_PROBE_SECONDS = 1  # The shortest `timeoutSeconds` that the API accepts.
_BOOKMARK_SECONDS = 3  # The shortest watch that gets a bookmark, which is sent 2 s before its end.
_MAX_PENDING = 64


class Watcher(Protocol):
    events_seen: int  # How many events and bookmarks its watches have delivered.

    def replace_watch(self) -> None: ...
    def request_relist(self) -> None: ...


class _ProbeResult(NamedTuple):
    last_event: int  # Version of the last event that the cache must apply; zero if there was none.
    complete: bool = False  # The probe watch reached the server's version.
    ended: bool = False  # The server kept the probe watch open until its time-out.


class FreshnessChecker(Generic[T]):
    """Replaced at every relist, since versions from before a relist may no longer be valid."""

    def __init__(
        self,
        listwatch: ListWatch[T],
        shard: Shard[T],
        freshness: Freshness,
        watcher: Watcher,
        interval: float,
    ) -> None:
        self._listwatch = listwatch
        self._shard = shard
        self._freshness = freshness
        self._watcher = watcher
        self._interval = interval
        # How long a working watch gets to deliver an event that is known to exist.
        self._grace = min(interval, 2.0)
        self._pending_proofs: deque[Callable[[], None]] = deque()
        self._replace_delay = interval
        self._replace_not_before = 0.0
        self._events_at_replacement = -1

    async def run(self) -> None:
        """Raises `VersionRewound` or `MalformedVersion` if the cache must be listed again."""
        retries = Backoff()
        pause = self._interval
        try:
            while True:
                if not self._freshness.wanted:
                    await self._freshness.idle.sleep(pause * random.uniform(0.8, 1))
                try:
                    proved = await self._check()
                except KubeError as error:
                    logger.warning("checking the cache of %s: %s", self._listwatch, error)
                    await asyncio.sleep(min(retries.next(), self._interval))
                    pause = 0
                else:
                    retries.reset()
                    pause = self._interval if proved else self._grace
        finally:
            self._drop_pending_proofs(keep=0)

    async def _check(self) -> bool:
        strict = self._freshness.wanted
        moment, events_seen = self._freshness.moment(), self._watcher.events_seen
        # A snapshot may make the server scan the whole kind, so take one only when a probe watch
        # would be too slow.
        want_snapshot = strict or self._interval < 2 * _PROBE_SECONDS
        head, snapshot = await self._read(want_snapshot)
        if self._is_current(head, snapshot):
            return self._mark_current(head, moment)
        # Whenever the watch reaches this version, the cache is proved current as of this check.
        self._pending_proofs.append(
            self._shard.call_at(head, lambda: self._freshness.prove(moment))
        )
        self._drop_pending_proofs(keep=_MAX_PENDING)
        await self._reach(head, _USUAL_LAG if strict or snapshot is None else self._grace)
        if self._is_current(head, snapshot):
            return self._mark_current(head, moment)

        if snapshot is None:
            probe = await self._probe_watch(head, strict)
            delivered = await self._reach(probe.last_event, self._grace)
            if self._shard.version >= head or (probe.complete and delivered):
                return self._mark_current(head, moment)
            if not strict and probe.ended and not probe.last_event:
                self._freshness.mark_fresh(moment)
                self._drop_pending_proofs(keep=0)
                return True

        if strict:
            await self._relist()
        elif self._watcher.events_seen == events_seen and not self._freshness.wanted:
            self._replace_watch()
        return False

    async def _read(self, want_snapshot: bool) -> tuple[int, list[Entry[T]] | None]:
        """Return the server's version and, if one page holds them, all objects at that version."""
        seen, snapshot = self._shard.version, None
        try:
            async with asyncio.timeout(_READ_SECONDS):
                if want_snapshot and len(self._shard.table.entries) < self._listwatch.page_size:
                    page: Listing[T] = await anext(self._listwatch.pages(self._listwatch.page_size))
                    head = version_number(page.resource_version)
                    if not page.more:
                        snapshot = [Entry.parse(page.kind, raw) for raw in page.raw]
                else:
                    head = await self._listwatch.head()
        except TimeoutError:
            raise TransportError(f"a list got no answer in {_READ_SECONDS} s") from None
        if head < seen:
            raise VersionRewound(seen, head)
        return head, snapshot

    def _is_current(self, head: int, snapshot: list[Entry[T]] | None) -> bool:
        if self._shard.version >= head:
            return True
        cached = self._shard.table.entries
        if snapshot is None or len(snapshot) != len(cached):
            return False
        return all(
            (known := cached.get(listed._meta.key)) is not None and same_state(known, listed)
            for listed in snapshot
        )

    def _mark_current(self, head: int, moment: CheckStart) -> bool:
        self._drop_pending_proofs(keep=0)
        self._shard.advance(max(head, self._shard.version))
        self._freshness.prove(moment)
        return True

    async def _probe_watch(self, head: int, strict: bool) -> _ProbeResult:
        seconds = _BOOKMARK_SECONDS if strict else _PROBE_SECONDS
        began, last_event = now(), 0
        if self._freshness.wanted and not strict:
            return _ProbeResult(last_event)
        cancel = self._shard.call_at(head, self._freshness.idle.interrupt)
        try:
            async with (
                self._freshness.idle.block(seconds + (1 if strict else 2 * self._interval + 1)),
                self._listwatch.watch(self._shard.version, seconds) as events,
            ):
                async for event in events:
                    version = version_number(event.resource_version)
                    if event.type != "BOOKMARK" and version <= head:
                        last_event = version
                    if version >= head:
                        return _ProbeResult(last_event, complete=True)
                return _ProbeResult(last_event, ended=now() - began >= 0.9 * seconds)
        except KubeError as error:
            if isinstance(error, Expired):
                await self._relist()  # The server no longer has the events that the cache missed.
            if not strict:
                raise
        finally:
            cancel()
        return _ProbeResult(last_event)

    async def _reach(self, version: int, seconds: float) -> bool:
        if self._shard.version < version:
            cancel = self._shard.call_at(version, self._freshness.idle.interrupt)
            try:
                await self._freshness.idle.sleep(seconds)
            finally:
                cancel()
        return self._shard.version >= version

    async def _relist(self) -> None:
        self._watcher.request_relist()
        await asyncio.Event().wait()  # The relist refreshes the cache and cancels this task.

    def _replace_watch(self) -> None:
        # Replacing a watch that is merely slow discards its progress, so double the wait each time.
        if self._watcher.events_seen != self._events_at_replacement:
            self._replace_delay = self._interval
        elif now() < self._replace_not_before:
            return
        self._replace_delay = min(2 * self._replace_delay, 300)
        self._replace_not_before = now() + self._replace_delay
        self._events_at_replacement = self._watcher.events_seen
        logger.warning("the watch of %s has fallen silent; opening another", self._listwatch)
        self._watcher.replace_watch()

    def _drop_pending_proofs(self, keep: int) -> None:
        while len(self._pending_proofs) > keep:
            self._pending_proofs.popleft()()
