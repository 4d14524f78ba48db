"""One controller: queues the owner of each changed object, and reconciles it on fresh caches."""

import asyncio
import inspect
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

from lagproof.kube import Client, Conflict, Key, NotFound, Object, Resource
from lagproof.runtime.cache import Cache
from lagproof.runtime.context import Context, InFlight, Shared
from lagproof.runtime.election import LeadershipLost
from lagproof.runtime.errors import TerminalError
from lagproof.runtime.gate import ReadYourWritesGate
from lagproof.runtime.informer import Informer
from lagproof.runtime.invalid import InvalidObjects
from lagproof.runtime.own_writes import OwnWrites
from lagproof.runtime.recorder import EventRecorder
from lagproof.runtime.store import Change, UnfitObject
from lagproof.runtime.tasks import background
from lagproof.runtime.triggers import EventHandlers, Predicate, Trigger, Watch
from lagproof.runtime.workqueue import WorkQueue

T = TypeVar("T", bound=Object)

Reconcile = Callable[[T, Context], Awaitable[None]]

logger = logging.getLogger(__name__)

_EVENT_FLUSH_SECONDS = 2.0
_DEFAULT_WORKERS = 5
_SLOW_RECONCILE = 1.0  # Seconds after which a reconcile stops counting against the default workers.


@dataclass(frozen=True)
class ControllerStats:
    """A controller's counts so far."""

    succeeded: int
    failed: int
    stale_skips: Counter[Resource]  # Postponed reconciles, by the cache that lagged.
    waiting_owners: int
    lost_replies: int
    dropped_events: int
    invalid_objects: int = 0


def check_limits(workers: int | None, timeout: float | None) -> None:
    if workers is not None and workers < 1:
        raise ValueError("a controller needs at least one worker")
    if timeout is not None and not timeout > 0:
        raise ValueError("`timeout` must be a positive number of seconds, or None")


class Controller:
    """Runs one reconcile function over informers that the caller runs. `Manager` does both.

    There must be an informer for each kind, with `indexes=INDEXES`. `fence` is called before each
    reconcile and each write, and raises to forbid it: pass `LeaderElector.check`. `namespace` is
    the default for objects that a cluster-scoped owner writes.
    """

    def __init__(
        self,
        client: Client,
        kind: type[T],
        reconcile: Reconcile[T],
        *,
        informers: Iterable[Informer[Any]],
        owns: Iterable[type[Object]] = (),
        watches: Iterable[Watch[Any]] = (),
        name: str | None = None,
        workers: int | None = None,
        timeout: float | None = None,
        predicates: Mapping[type[Object], Predicate] | None = None,
        triggers: Iterable[Trigger] = (),
        namespace: str | None = None,
        fence: Callable[[], None] = lambda: None,
        read_your_writes: bool = True,
    ) -> None:
        check_limits(workers, timeout)
        self.name = name or kind.resource.kind.lower()
        self.queue: WorkQueue[Key] = WorkQueue()
        self._kind: type[Object] = kind
        self._reconcile: Reconcile[Any] = reconcile
        self._watches = tuple(watches)
        self._triggers = tuple(triggers)
        self._workers = workers
        self._timeout = timeout
        owns = tuple(owns)
        offered = {informer.kind: informer for informer in informers}
        kinds: list[type[Object]] = [kind, *owns, *(watch.kind for watch in self._watches)]
        if missing := [each.__name__ for each in kinds if each not in offered]:
            raise ValueError(
                f"{self.name} needs an informer for {missing[0]}; add it to `informers`"
            )
        self._informers = used = {each: offered[each] for each in kinds}
        self._gate = ReadYourWritesGate(used.values() if read_your_writes else (), self.queue.add)
        self._recorder = EventRecorder(client, self.name)
        self._cache = cache = Cache(informer.store for informer in used.values())
        self._shared = Shared(
            self.name, client, cache, used, self._gate, self._recorder, owns, namespace, fence
        )
        self._invalid = InvalidObjects(used, self._recorder)
        cache._on_invalid = self._invalid.report
        self._handlers = EventHandlers(
            self.name, kind, cache, predicates or {}, self._enqueue, self._lost_child
        )
        self._own_writes: dict[Key, OwnWrites] = {}  # Of reconciles that are running or failed.
        self._results: Counter[str] = Counter()
        self._paused: dict[Key, None] = {}
        self._in_flight: set[InFlight] = set()
        self._pause_began = asyncio.Event()
        self._started = self._draining = self._stopping = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Run for the length of the block, only once. Leaving it cancels reconciles in progress."""
        if self._started:
            raise RuntimeError("a controller runs only once; make another")
        self._started = True
        for informer in self._informers.values():
            await informer.synced()
        # After every sync, since a `Watch` may read any of the caches.
        self._handlers.subscribe(self._informers, self._shared.owns, self._watches)
        try:
            async with background() as start:
                for _ in range(self._workers or _DEFAULT_WORKERS):
                    start(self._work(start))
                for trigger in self._triggers:
                    start(self._handlers.follow(trigger))
                start(self._resume_when_fresh())
                start(self._recorder.run())
                try:
                    yield self
                finally:
                    self._halt()
        finally:
            await self._gate.close()
            self.queue.cancel_delays()

    async def drain(self) -> None:
        """Start no more reconciles, and wait for those in progress, their writes and Events."""
        self._draining = True
        await self.queue.join()
        await self._gate.settled()
        with suppress(TimeoutError):
            async with asyncio.timeout(_EVENT_FLUSH_SECONDS):
                await self._recorder.flush()

    @property
    def unresolved(self) -> bool:
        """Whether a write without an answer may still be on its way to the server."""
        return self._gate.unresolved

    def stats(self) -> ControllerStats:
        skips = Counter(
            {each.resource: self._gate.skips[each.resource] for each in self._informers}
        )
        return ControllerStats(
            succeeded=self._results["success"],
            failed=self._results["error"],
            stale_skips=skips,
            waiting_owners=self._gate.waiting + len(self._paused),
            lost_replies=self._gate.lost_replies,
            dropped_events=self._recorder.dropped,
            invalid_objects=len(self._invalid),
        )

    def _halt(self) -> None:
        """Cancel all writes now, since a cancelled reconcile may outlast the leader's Lease."""
        self._stopping = True
        self._gate.halt()
        for in_flight in self._in_flight:
            in_flight.abandon()

    def _enqueue(self, key: Key, change: Change[Any] | None = None) -> None:
        own_writes = self._own_writes.get(key)
        if change and own_writes and own_writes.absorbs(change):
            return
        if not (self._draining or self._stopping):
            self.queue.add(key)

    def _lost_child(self, key: Key) -> None:
        if self._gate.informers and self._cache.store(self._kind).entry(key):
            self._gate.maybe_deleted.add(key)

    async def _work(self, start: Callable[[Coroutine[Any, Any, None]], None]) -> None:
        replaced = False

        def replace_worker() -> None:
            nonlocal replaced
            if self._workers is None and not self._stopping:  # A number is a hard limit.
                replaced = True
                with suppress(RuntimeError):  # Another task failed, and the controller is ending.
                    start(self._work(start))

        # Check the flag too, since a reconcile may swallow its cancellation.
        while not (self._stopping or replaced):
            async with self.queue.take() as key:
                slow = asyncio.get_running_loop().call_later(_SLOW_RECONCILE, replace_worker)
                try:
                    if not (self._draining or self._stopping):
                        await self._sync(key)
                except LeadershipLost:
                    self._stopping = True
                    raise
                except TerminalError as error:
                    logger.error("%s: %s failed and will not be retried: %s", self.name, key, error)
                    self._results["error"] += 1
                    self.queue.forget(key)
                except Exception as error:
                    self._retry(key, error)
                except asyncio.CancelledError as error:
                    if (task := asyncio.current_task()) and task.cancelling():
                        raise
                    if not self._stopping:  # The reconcile awaited a task that was cancelled.
                        self._retry(key, error)
                finally:
                    slow.cancel()
            await asyncio.sleep(0)  # Let the informers run, even if no reconcile ever awaits.

    def _retry(self, key: Key, error: BaseException) -> None:
        # Losing a race with another writer, or with the owner's deletion, is routine.
        missing = (error.details.kind, error.details.name) if isinstance(error, NotFound) else None
        owner_gone = missing == (self._kind.resource.plural, key.name)
        level = logging.DEBUG if owner_gone or isinstance(error, Conflict) else logging.ERROR
        logger.log(level, "%s: %s failed and will be retried", self.name, key, exc_info=error)
        self._results["error"] += 1
        self.queue.retry(key)

    async def _sync(self, key: Key) -> None:
        entry = self._cache.store(self._kind).entry(key)
        if entry is None:
            self._own_writes.pop(key, None)
            # A watch reports an object that leaves its selectors as deleted, but it may come back.
            if self._informers[self._kind]._scope.can_be_left:
                self._gate.retire(key)
            else:
                self._gate.clear(key)
            self._paused.pop(key, None)
            self.queue.forget(key)
            self.queue.cancel_delay(key)
            return
        self._shared.fence()
        if self._pauses(key) or not self._gate.admit(key, entry.metadata.uid):
            return
        # Nothing is awaited between the check above and the reconcile, so both see the same caches.
        try:
            owner = entry.decode()
        except UnfitObject as error:  # Only a change can fix it, so it is not retried.
            self._invalid.report(error)
            self._own_writes.pop(key, None)
            self.queue.forget(key)
            return
        in_flight, failed = InFlight(), True
        self._in_flight.add(in_flight)
        self._own_writes[key] = in_flight.own_writes
        context = Context(owner, self._shared, in_flight, partial(self.queue.add_after, key))
        try:
            await self._call_reconcile(owner, context)
            failed = False
        finally:
            try:
                await in_flight.close(abandon=self._stopping)
            finally:
                self._in_flight.discard(in_flight)
                if in_flight.own_writes.finish(failed=failed):
                    self._enqueue(key)
            if not self._stopping:
                self._gate.resolve(key)
        del self._own_writes[key]
        self._results["success"] += 1
        self.queue.forget(key)

    async def _call_reconcile(self, owner: Object, context: Context) -> None:
        run = self._reconcile(owner, context)
        if not inspect.isawaitable(run):
            raise TypeError(f"the reconcile function of {self.name} must be an `async def`")
        try:
            async with asyncio.timeout(self._timeout) as limit:
                await run
        except TimeoutError as error:
            if limit.expired():
                error.add_note(f"the reconcile took longer than `timeout={self._timeout}`")
            raise

    def _stale_informer(self) -> Informer[Any] | None:
        return next((each for each in self._informers.values() if each.stale), None)

    def _pauses(self, key: Key) -> bool:
        if informer := self._stale_informer():
            self._gate.skips[informer.kind.resource] += 1
            self._paused[key] = None
            self._pause_began.set()
        return informer is not None

    async def _resume_when_fresh(self) -> None:
        while True:
            await self._pause_began.wait()
            while informer := self._stale_informer():
                plural = informer.kind.resource.plural
                logger.warning("%s pauses until its cache of %s is current", self.name, plural)
                await informer.until_fresh()
            self._pause_began.clear()
            paused, self._paused = self._paused, {}
            for key in paused:
                self._enqueue(key)
