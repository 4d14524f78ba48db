"""The sync loop, rate-limited as kube-proxy's is."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from types import MappingProxyType
from typing import Any, Protocol

from lagproof.kube import Client, EndpointSlice, Service
from lagproof.proxy.table import Destinations, Frontend, Route, Table
from lagproof.proxy.tracker import Changes, RouteTracker
from lagproof.runtime import Change, Informer, UnfitObject, background

logger = logging.getLogger("lagproof.proxy")

_FIRST_RETRY = 0.1  # Seconds. It doubles, up to the sync period.


class DataplaneError(Exception):
    """The kernel refused a change, or could not be reached. The rules are unchanged."""


class Dataplane(Protocol):
    """Where rules are written. Only one call runs at a time; each may raise `DataplaneError`."""

    async def write(self, changes: Changes) -> bool:
        """Write the changes atomically. Returns whether the whole table was rewritten."""

    async def settle(self) -> int:
        """The cleanup after a write. Returns how many conntrack entries were deleted."""

    async def repair(self) -> str:
        """Undo any change that another program made, and describe it. Empty if there was none."""


class Observer:
    """Callbacks from the sync loop, for metrics and tests."""

    def change_received(self, kind: type[Service | EndpointSlice], change: Change[Any]) -> None: ...

    def sync_began(self) -> None: ...

    def sync_wrote(self, changes: Changes, *, full: bool) -> None: ...

    def sync_ended(self, *, cleared: int) -> None: ...

    def checked(self, *, repaired: bool) -> None: ...

    def failed(self) -> None: ...


class BoundedFrequencyRunner:
    """Runs a job on request, but never within `min_interval` seconds of the last run's end.

    A request after an idle spell runs at once. Requests that arrive during a run, or during the
    interval after it, share the next run. There is no burst.
    """

    def __init__(self, job: Callable[[], Awaitable[None]], min_interval: float) -> None:
        self.min_interval = min_interval
        self._job = job
        self._wanted = asyncio.Event()

    def request(self) -> None:
        self._wanted.set()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            await self._job()
            await asyncio.sleep(self.min_interval)


class ServiceProxy:
    """Keeps rules in step with the Services, and learns of each change `lag` seconds late.

    A sync writes what changed to `dataplane`, if there is one, and then hands the table to
    `program`. That table is a live view, which the next sync changes: copy what must last.

    With no `node_name`, every endpoint counts as local.
    """

    def __init__(
        self,
        client: Client,
        program: Callable[[Table], Awaitable[None]] | None = None,
        *,
        min_sync_period: float = 1,
        lag: float = 0,
        node_name: str = "",
        dataplane: Dataplane | None = None,
        sync_period: float = 30,
        observer: Observer | None = None,
    ) -> None:
        self._client = client
        self._program = program
        self._lag = lag
        self._dataplane = dataplane
        self._sync_period = sync_period
        self._observer = observer or Observer()
        self._runner = BoundedFrequencyRunner(self._sync, min_sync_period)
        self._tracker = RouteTracker(node_name, log_unsupported=dataplane is not None)
        self._delayed: asyncio.Queue[tuple[float, Callable[[], None]]] = asyncio.Queue()
        self._unwritten: Changes = {}
        self._routes: dict[Frontend, Route] = {}
        self._table: dict[Frontend, Destinations] = {}
        self._writing = asyncio.Lock()
        self._retry: asyncio.TimerHandle | None = None
        self._retry_delay = _FIRST_RETRY

    def pace(self, *, min_sync_period: float, lag: float) -> None:
        """Applies to the changes and syncs that follow."""
        self._runner.min_interval, self._lag = min_sync_period, lag

    def request_sync(self) -> None:
        """Request a sync even if nothing has changed. That starts a new minSyncPeriod."""
        self._runner.request()

    def route(self, frontend: Frontend) -> Route | None:
        """The route as last written. With endpoints `anywhere` but no local one, it drops."""
        return self._routes.get(frontend)

    async def run(self) -> None:
        services, slices = Informer(self._client, Service), Informer(self._client, EndpointSlice)
        # Write nothing until both kinds are listed: partial rules would reject live traffic.
        async with services.running(), slices.running(), background() as start:
            services.subscribe(partial(self._enqueue, Service))
            slices.subscribe(partial(self._enqueue, EndpointSlice))
            while not self._delayed.empty():  # The initial list is not subject to the lag.
                self._delayed.get_nowait()[1]()
            self._runner.request()
            start(self._runner.run())
            if self._dataplane:
                start(self._check_periodically(self._dataplane))
            while True:
                due, apply = await self._delayed.get()
                if (wait := due - asyncio.get_running_loop().time()) > 0:
                    await asyncio.sleep(wait)
                apply()

    def _enqueue(self, kind: type[Service | EndpointSlice], change: Change[Any]) -> None:
        due = asyncio.get_running_loop().time() + self._lag
        self._delayed.put_nowait((due, partial(self._apply, kind, change)))

    def _apply(self, kind: type[Service | EndpointSlice], change: Change[Any]) -> None:
        try:
            (self._tracker.on_service if kind is Service else self._tracker.on_slice)(change)
        except UnfitObject as error:  # One odd object must not stop every Service.
            logger.warning("ignoring a change: %s", error)
            return
        self._observer.change_received(kind, change)
        self._runner.request()

    async def _sync(self) -> None:
        async with self._writing:
            if self._retry:
                self._retry.cancel()
            self._observer.sync_began()
            self._unwritten |= self._tracker.take_changes()
            try:
                full = await self._dataplane.write(self._unwritten) if self._dataplane else False
                self._observer.sync_wrote(self._unwritten, full=full)
                self._publish()
                if self._program:
                    await self._program(MappingProxyType(self._table))
                cleared = await self._dataplane.settle() if self._dataplane else 0
            except DataplaneError as error:
                self._fail(error)
            else:
                self._retry_delay = _FIRST_RETRY
                self._observer.sync_ended(cleared=cleared)

    def _publish(self) -> None:
        for frontend, route in self._unwritten.items():
            if route is None:
                self._routes.pop(frontend, None)
                self._table.pop(frontend, None)
            else:
                self._routes[frontend], self._table[frontend] = route, route.internal
        self._unwritten = {}

    async def _check_periodically(self, dataplane: Dataplane) -> None:
        """Checks are independent of syncs: they neither wait for minSyncPeriod nor restart it."""
        loop = asyncio.get_running_loop()
        due = loop.time()
        while True:
            due = max(due + self._sync_period, loop.time())
            await asyncio.sleep(due - loop.time())
            async with self._writing:
                try:
                    damage = await dataplane.repair()
                except DataplaneError as error:
                    self._fail(error)
                    continue
                self._observer.checked(repaired=bool(damage))
                if damage:
                    logger.warning("repaired the rules: %s", damage)
                    self._runner.request()  # To delete conntrack entries made under the bad rules.

    def _fail(self, error: DataplaneError) -> None:
        delay = min(self._retry_delay, self._sync_period)
        self._retry_delay = delay * 2
        logger.error("a sync failed, and will be tried again: %s", error)
        self._observer.failed()
        self._retry = asyncio.get_running_loop().call_later(delay, self._runner.request)
