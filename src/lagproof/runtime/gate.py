"""Holds back an owner's reconcile until the caches show its writes, and then requeues it."""

import asyncio
import logging
import random
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from lagproof.kube import Key, Resource
from lagproof.runtime.consistency import ConsistencyStore, StaleCache
from lagproof.runtime.informer import Informer

logger = logging.getLogger(__name__)

# After this many seconds, a waiting owner also has its cache checked against the server. After an
# unnoticed restore of etcd, the watch might never reach the awaited version.
CATCH_UP_AFTER = 10.0

Resend = Callable[[], Awaitable[None]]


@dataclass
class _Wait:
    """An owner that waits for a cache to reach the resource version of its write."""

    stale: StaleCache
    pending: asyncio.TimerHandle | asyncio.Task[None]
    cancel_call: Callable[[], None] = lambda: None


@dataclass
class _UnknownWrites:
    """An owner with a write whose outcome or resource version is unknown."""

    uid: str
    resource: Resource  # The kind that the metrics report as the cause.
    resends: deque[Resend] = field(default_factory=deque)
    needs_catch_up: set[Resource] = field(default_factory=set)
    task: asyncio.Task[None] | None = None
    postponed: bool = False


class ReadYourWritesGate:
    """The gate of one controller. A waiting owner holds no worker, and no wait times out."""

    def __init__(self, informers: Iterable[Informer[Any]], wake: Callable[[Key], None]) -> None:
        self.informers = {informer.kind.resource: informer for informer in informers}
        self.writes = ConsistencyStore(informer.store for informer in self.informers.values())
        self.skips: Counter[Resource] = Counter()
        self.lost_replies = 0
        self.abandoned = False  # Whether a write was cancelled, and may still reach the server.
        self._wake = wake
        self._waits: dict[Key, _Wait] = {}
        self._unknown_writes: dict[Key, _UnknownWrites] = {}
        # Owners that lost a child. The garbage collector may know of their deletion before we do.
        self.maybe_deleted: set[Key] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        for resource, informer in self.informers.items():
            informer.on_rewind(partial(self._rewound, resource))

    @property
    def waiting(self) -> int:
        """How many owners are waiting to be reconciled."""
        return len(self._waits) + sum(
            unknown.postponed for unknown in list(self._unknown_writes.values())
        )

    @property
    def unresolved(self) -> bool:
        """Whether a write may still be on its way to the server."""
        return self.abandoned or any(unknown.resends for unknown in self._unknown_writes.values())

    def admit(self, key: Key, uid: str) -> bool:
        """Whether the owner may be reconciled now. If not, it is requeued when it may."""
        if (unknown := self._unknown_writes.get(key)) and unknown.uid != uid:
            self.clear(key)
        elif unknown:
            unknown.postponed = True
            self.skips[unknown.resource] += 1
            self.resolve(key)
            return False
        try:
            self.writes.ensure_ready(key, uid)
        except StaleCache as stale:
            self.skips[stale.resource] += 1
            logger.debug("%s waits: %s", key, stale)
            self._park(key, stale)
            return False
        self._unpark(key)
        return True

    def retire(self, key: Key) -> None:
        """The owner left its cache's selectors and may return, so keep its unseen writes."""
        if unknown := self._unknown_writes.get(key):
            unknown.postponed = True
            self.resolve(key)
            return
        try:
            self.writes.ensure_ready(key)
        except StaleCache as stale:
            self._park(key, stale)
        else:
            self.clear(key)

    def clear(self, key: Key) -> None:
        """Forget a deleted owner, and stop retrying its writes."""
        self.writes.clear(key)
        self._unpark(key)
        self.maybe_deleted.discard(key)
        if (unknown := self._unknown_writes.pop(key, None)) and unknown.task:
            unknown.task.cancel()

    def lost(self, key: Key, uid: str, resource: Resource, resend: Resend) -> None:
        """A write's outcome is unknown. The owner waits until `resend` has established it."""
        self.lost_replies += 1
        self._unknown_for(key, uid, resource).resends.append(resend)

    def require_catch_up(self, key: Key, uid: str, resource: Resource) -> None:
        """No resource version can be waited for, so the owner waits for `Informer.catch_up`."""
        if resource in self.informers:
            self._unknown_for(key, uid, resource).needs_catch_up.add(resource)

    def resolve(self, key: Key) -> None:
        """Start resolving the owner's unknown writes. Call it between reconciles, to keep order."""
        if (unknown := self._unknown_writes.get(key)) and unknown.task is None:
            unknown.task = self._start(self._resolve(key, unknown))

    async def settled(self) -> None:
        """Wait for the retries of lost writes that are in progress."""
        while tasks := [d.task for d in self._unknown_writes.values() if d.task and d.resends]:
            await asyncio.wait(tasks)

    def halt(self) -> None:
        """Cancel the retries of lost writes that are in progress."""
        for task in self._tasks:
            task.cancel()

    async def close(self) -> None:
        self.abandoned = self.unresolved
        for key in [*self._waits, *self._unknown_writes]:
            self.clear(key)
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _unknown_for(self, key: Key, uid: str, resource: Resource) -> _UnknownWrites:
        return self._unknown_writes.setdefault(key, _UnknownWrites(uid, resource))

    async def _resolve(self, key: Key, unknown: _UnknownWrites) -> None:
        while unknown.resends or unknown.needs_catch_up:
            if unknown.resends:
                await _retry_forever(key, unknown.resends[0])
                unknown.resends.popleft()
            else:
                await self._catch_up(key, unknown.needs_catch_up.pop())
        del self._unknown_writes[key]
        # Requeue only a postponed owner. Skipping the back-off would make a failing write spin.
        if unknown.postponed:
            self._wake(key)

    async def _catch_up(self, key: Key, resource: Resource) -> None:
        # The owner is not being reconciled, so `catch_up` covers all of its writes.
        await _retry_forever(key, self.informers[resource].catch_up)
        self.writes.clear_kind(resource, key)

    def _park(self, key: Key, stale: StaleCache) -> None:
        known = self._waits.get(key)
        if known and _goal(known.stale) == _goal(stale):
            return
        self._unpark(key)

        def release() -> None:
            if self._waits.get(key) is wait:
                self._unpark(key)
                self._wake(key)

        async def catch_up() -> None:
            await self._catch_up(key, stale.resource)
            release()

        def start_catch_up() -> None:
            wait.pending = self._start(catch_up())

        timer = asyncio.get_running_loop().call_later(CATCH_UP_AFTER, start_catch_up)
        wait = self._waits[key] = _Wait(stale, timer)
        store = self.informers[stale.resource].store
        wait.cancel_call = store.call_at(stale.needed, release, namespace=stale.namespace)

    def _unpark(self, key: Key) -> bool:
        if wait := self._waits.pop(key, None):
            wait.pending.cancel()
            wait.cancel_call()
        return wait is not None

    def _rewound(self, resource: Resource) -> None:
        # Some of these writes may be newer than the list that showed the rewind.
        for key, uid in self.writes.clear_kind(resource).items():
            self.require_catch_up(key, uid, resource)
            if self._unpark(key):
                self._wake(key)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _goal(stale: StaleCache) -> tuple[Resource, str | None, str]:
    return stale.resource, stale.namespace, stale.needed


async def _retry_forever(key: Key, step: Callable[[], Awaitable[object]]) -> None:
    """Retry until the step succeeds. There is no limit, since the owner cannot safely go on."""
    pause = 0.05
    while True:
        try:
            await step()
        except Exception as error:
            logger.warning("%s waits to learn the outcome of a write: %s", key, error)
            await asyncio.sleep(pause * random.uniform(1, 1.5))
            pause = min(2 * pause, 10.0)
        else:
            return
