"""Keeps one shard in step with the API server, by a list and then watches."""

import asyncio
import logging
import random
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Generic, TypeVar

from lagproof.kube import (
    ApiError,
    Expired,
    KubeError,
    NotFound,
    Object,
    Resource,
    Status,
    TransportError,
)
from lagproof.runtime.entry import Change, Entry, UnfitObject
from lagproof.runtime.freshness import CheckStart, Freshness
from lagproof.runtime.freshness_checker import FreshnessChecker
from lagproof.runtime.listwatch import Events, ListWatch
from lagproof.runtime.shard import Shard, Table
from lagproof.runtime.tasks import background
from lagproof.runtime.timing import Backoff, Interruptible, in_slices, now
from lagproof.runtime.versions import MalformedVersion, VersionRewound, version_number

T = TypeVar("T", bound=Object)

Subscriber = Callable[[Change[T]], object]

logger = logging.getLogger("lagproof.runtime.informer")

_HEALTHY_AFTER = 10.0  # A watch that lasts this many seconds resets the back-off.
_WATCH_SECONDS = (300, 600)  # Spread, so that informers do not all reconnect together.
_STREAM_SILENCE = 5.0  # The server itself gives up after 3 s if its cache is behind.
_BUSY = (429, 502, 503)  # After these, a watch can resume from the same version.


class _SubscriberFailed(Exception):
    """Wraps a subscriber's error, so that it is not handled as an error of the API server."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Reflector(Generic[T]):
    """Lists and watches, like client-go's Reflector. Nothing else writes its shard's objects."""

    def __init__(
        self,
        listwatch: ListWatch[T],
        shard: Shard[T],
        subscribers: Sequence[Subscriber[T]],
        on_rewind: Sequence[Callable[[], object]],
        *,
        streaming: bool,
        check_interval: float,
        on_served: Sequence[Callable[[], object]] | None,
    ) -> None:
        self.served = True
        self._on_served = on_served  # None if the kind is not optional.
        self.freshness = Freshness()
        self.synced = asyncio.Event()
        self.events_seen = 0
        self._listwatch = listwatch
        self._shard = shard
        self._subscribers = subscribers
        self._on_rewind = on_rewind
        self._streaming = streaming
        self._check_interval = check_interval
        self._watching = Interruptible()
        self._relist_wanted = False
        self._rewound = False
        self._watched_from = 0

    def request_relist(self) -> None:
        self._relist_wanted = True
        self._watching.interrupt()

    def replace_watch(self) -> None:
        self._watching.interrupt()

    async def run(self) -> None:
        try:
            await self._run()
        except _SubscriberFailed as failure:
            error = failure.error
        else:
            return
        raise error  # Outside the handler, so that the wrapper is not chained to it.

    async def _run(self) -> None:
        relists = Backoff()
        while True:
            listed_at, started = None, self.freshness.moment()
            try:
                async with AsyncExitStack() as stream, background() as start:
                    events = await self._fill(stream)
                    listed_at = now()
                    listwatch, interval = self._listwatch, self._check_interval
                    start(
                        FreshnessChecker(
                            listwatch, self._shard, self.freshness, self, interval
                        ).run()
                    )
                    await self._follow(stream, events)
                continue  # The relist was asked for, so there is no failure to back off from.
            except (KubeError, MalformedVersion, VersionRewound) as error:
                if isinstance(error, NotFound) and self._on_served is not None:
                    await self._wait_while_not_served(started)
                    continue
                if _is_permanent(error) and not self.synced.is_set():
                    if isinstance(error, NotFound):  # The server's message does not name the kind.
                        raise _not_served(self._listwatch.kind.resource) from error
                    raise
                if isinstance(error, VersionRewound):
                    self._rewound = True
                    self.freshness.revoke()  # The cache may hold writes that the server has lost.
                self._log(error)
            if listed_at is not None and now() - listed_at >= _HEALTHY_AFTER:
                relists.reset()
            await asyncio.sleep(relists.next())

    async def _wait_while_not_served(self, checked: CheckStart) -> None:
        subscribers = list(self._subscribers)
        if self._shard.version:  # Its CRD was deleted, and with it all of its objects.
            steps = self._shard.swap(self._shard.draft(), str(self._shard.version))
            await in_slices(steps, partial(_publish, subscribers))
        self._set_served(False)
        self.freshness.prove(checked)
        self.synced.set()
        if not (self.freshness.wanted or self._relist_wanted):
            await self.freshness.idle.sleep(self._check_interval)

    def _set_served(self, served: bool) -> None:
        if served != self.served:
            self.served = served
            logger.info("%s are %s", self._listwatch, "served" if served else "not served")
            for callback in self._on_served or ():
                callback()

    async def _fill(self, stream: AsyncExitStack) -> Events[T] | None:
        """List all objects. After a streaming list, returns the watch that continues it."""
        self._relist_wanted = False
        moment = self.freshness.moment()
        events = None
        # Only the first list is streamed. A later one is needed because a watch has failed.
        if self._streaming and not self._shard.version:
            try:
                events = await self._open_stream(stream)
                table, version = await self._read_stream(events)
            except (KubeError, TimeoutError) as error:
                logger.debug("no streaming list of %s: %r", self._listwatch, error)
                await stream.aclose()
                self._streaming, events = False, None
        if events is None:
            table, version = await self._read_pages()

        rewound = self._rewound or version_number(version) < self._shard.version
        if rewound:
            self.freshness.revoke()
        # `Informer.subscribe` itself reports the new contents to any later subscriber.
        subscribers = list(self._subscribers)
        steps = self._shard.swap(table, version)
        self._rewound, self._watched_from = False, self._shard.version
        if rewound:
            for callback in self._on_rewind:
                callback()
        await in_slices(steps, partial(_publish, subscribers))
        self._set_served(True)
        self.freshness.prove(moment)
        self.synced.set()
        return events

    async def _open_stream(self, stream: AsyncExitStack) -> Events[T]:
        async with asyncio.timeout(_STREAM_SILENCE):
            watch = self._listwatch.watch(None, random.randint(*_WATCH_SECONDS))
            return await stream.enter_async_context(watch)

    async def _read_stream(self, events: Events[T]) -> tuple[Table[T], str]:
        table, renew_at = self._shard.draft(), 0.0
        clock = asyncio.get_running_loop().time
        # A server or gateway that does not know the option may never mark the end.
        async with asyncio.timeout(_STREAM_SILENCE) as silence:
            async for event in events:
                if event.type == "ADDED":
                    table.put(Entry.parse(event.kind, event.raw))
                elif event.ends_initial_events:
                    return table, event.resource_version
                elif event.type != "BOOKMARK":
                    break
                if clock() >= renew_at and not silence.expired():
                    renew_at = clock() + 1
                    silence.reschedule(clock() + _STREAM_SILENCE)
        raise TransportError("the end of the initial events was not marked")

    async def _read_pages(self) -> tuple[Table[T], str]:
        size = self._listwatch.page_size
        while True:
            table, version = self._shard.draft(), ""

            def add(raw: bytes, table: Table[T] = table) -> None:
                table.put(self._shard.reuse(Entry.parse(self._listwatch.kind, raw)))

            try:
                async for page in self._listwatch.pages(size):
                    version = version or page.resource_version
                    version_number(version)  # Fail before the other pages are fetched.
                    await in_slices(page.raw, add)
            except Expired:
                if not version or size > 1_000_000:
                    raise
                # The continue token expired, and could again. Fetch fewer, larger pages.
                size *= 10
            else:
                return table, version

    async def _follow(self, stream: AsyncExitStack, events: Events[T] | None) -> None:
        """Watch, and watch again from where that ended, until a relist is wanted."""
        retries = Backoff()
        resuming = False
        while not self._relist_wanted:
            began, events_seen = now(), self.events_seen
            try:
                async with stream, self._watching.block():
                    await self._apply(events or await self._open_watch(stream, resuming))
            except KubeError as error:
                if isinstance(error, ApiError) and error.code not in _BUSY:
                    raise
                self._log(error)
            events, resuming = None, True
            if self.events_seen != events_seen or now() - began >= _HEALTHY_AFTER:
                retries.reset()
            if not self._relist_wanted:
                await self._watching.sleep(retries.next())

    async def _open_watch(self, stream: AsyncExitStack, resuming: bool) -> Events[T]:
        seen = self._shard.version
        # After a restore of etcd, a watch from a version that is too high would stay silent.
        if resuming and (head := await self._listwatch.head()) < seen:
            raise VersionRewound(seen, head)
        watch = self._listwatch.watch(seen, random.randint(*_WATCH_SECONDS))
        self._watched_from = seen
        return await stream.enter_async_context(watch)

    async def _apply(self, events: Events[T]) -> None:
        shard, kind = self._shard, self._listwatch.kind
        position = self._watched_from
        async for event in events:
            entry = Entry.parse(kind, event.raw)
            version = version_number(entry._meta.resource_version)
            if version > position:
                position = version
                self.events_seen += 1
            elif event.type != "BOOKMARK":
                raise VersionRewound(position, version)
            if version <= shard.version:
                continue  # A freshness check has already moved the cache past this event.
            if event.type == "BOOKMARK":
                shard.advance(version)
                continue
            apply = shard.remove if event.type == "DELETED" else shard.put
            for change in apply(entry, version):
                _publish(self._subscribers, change)

    def _log(self, error: Exception) -> None:
        level = logging.DEBUG if isinstance(error, Expired) else logging.WARNING
        logger.log(level, "watching %s: %s", self._listwatch, error)


def _publish(subscribers: Sequence[Subscriber[T]], change: Change[T] | None) -> None:
    if change is not None:
        try:
            for subscriber in subscribers:
                notify(subscriber, change)
        except Exception as error:
            raise _SubscriberFailed(error) from None


def notify(subscriber: Subscriber[T], change: Change[T]) -> None:
    try:
        subscriber(change)
    except UnfitObject as error:
        # Otherwise one malformed object would stop the informer for all objects.
        logger.error("a subscriber missed a change: %s", error)


def _not_served(resource: Resource) -> NotFound:
    message = (
        f"the server has no {resource.plural} in {resource.api_version}: install their "
        "CustomResourceDefinition, or correct the model's `resource`. "
        "If it may be missing, pass `optional=True` to `select`"
    )
    return NotFound(Status(404, "NotFound", message))


def _is_permanent(error: Exception) -> bool:
    if isinstance(error, ApiError):
        return error.code < 500 and error.code not in (408, 410, 429)
    return isinstance(error, MalformedVersion)
