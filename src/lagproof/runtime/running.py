"""A started manager: fills the caches, acquires the Lease, and runs the controllers."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

from lagproof.kube import Resource
from lagproof.runtime.cache import Cache
from lagproof.runtime.controller import Controller
from lagproof.runtime.election import LeaderElector
from lagproof.runtime.informer import Informer
from lagproof.runtime.tasks import background

if TYPE_CHECKING:
    from prometheus_client.registry import Collector


class Running:
    """What `Manager.running` yields. Its constructor is not public."""

    def __init__(
        self,
        informers: Sequence[Informer[Any]],
        controllers: Iterable[Controller],
        elector: LeaderElector | None,
    ) -> None:
        self.cache = Cache(informer.store for informer in informers)
        self._informers = informers
        self._controllers = {controller.name: controller for controller in controllers}
        self._elector = elector
        self._working = asyncio.Event()
        self._synced = self._draining = False

    @property
    def leading(self) -> bool:
        """Whether the controllers run. Without an election they do from the start."""
        return self._working.is_set() and (self._elector is None or self._elector.leading)

    async def until_leading(self) -> None:
        await self._working.wait()

    def problems(self) -> list[str]:
        """Why this process is not ready, if it is not. A standby is ready."""
        if self._draining:
            return ["shutting down"]
        if not self._synced:
            return ["the caches are being filled"]
        stale = (each.kind.resource.plural for each in self._informers if each.stale)
        return [f"the cache of {plural} is stale" for plural in stale]

    def stale_skips(self, controller: str) -> Counter[Resource]:
        """How many of a controller's reconciles were postponed, by the cache that lagged."""
        return +self._controllers[controller].stats().stale_skips

    def collector(self) -> "Collector":
        """The metrics, to register with a `prometheus_client` registry of your own."""
        from lagproof.runtime.metrics import RuntimeCollector

        return RuntimeCollector(self._informers, list(self._controllers.values()), self._elector)

    async def idle(self) -> None:
        """Wait until every change in the caches has been reconciled or postponed."""
        queues = [controller.queue for controller in self._controllers.values()]
        while busy := next((queue for queue in queues if not queue.idle), None):
            await busy.join()

    async def drain(self) -> None:
        """Start no more reconciles, and wait for those in progress, while keeping the Lease."""
        self._draining = True
        await asyncio.gather(*(controller.drain() for controller in self._controllers.values()))

    @asynccontextmanager
    async def _run(self) -> AsyncIterator[None]:
        try:
            async with background() as start:
                for informer in self._informers:
                    start(informer.run())
                for informer in self._informers:
                    await informer.synced()
                self._synced = True
                if self._elector is None:
                    async with self._work():
                        yield
                else:
                    start(self._lead(self._elector))
                    yield
        finally:
            # If a write is unanswered, let the Lease expire, to give that write time to arrive.
            unresolved = any(controller.unresolved for controller in self._controllers.values())
            if self._elector and self._elector.leading and not unresolved:
                await self._elector.release()

    async def _lead(self, elector: LeaderElector) -> None:
        await elector.acquire()
        async with background() as start:
            start(elector.hold())
            await self._read_predecessors_writes()
            async with self._work():
                await asyncio.Event().wait()

    async def _read_predecessors_writes(self) -> None:
        await asyncio.gather(*(informer.catch_up() for informer in self._informers))

    @asynccontextmanager
    async def _work(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for controller in self._controllers.values():
                await stack.enter_async_context(controller.running())
            # The controllers shut down in turn, so stop the writes of all of them first.
            for controller in self._controllers.values():
                stack.callback(controller._halt)
            self._working.set()
            stack.callback(self._working.clear)
            yield
