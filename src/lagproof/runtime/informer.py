"""A live cache of one kind, which knows how current it is."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Generic, Self, TypeVar

from lagproof.kube import Client, Labels, Object, ObjectMeta
from lagproof.runtime.listwatch import ListWatch
from lagproof.runtime.reflector import Reflector, Subscriber, notify
from lagproof.runtime.scope import Scope
from lagproof.runtime.store import Change, Indexer, Store
from lagproof.runtime.tasks import background

T = TypeVar("T", bound=Object)

_LONGEST_CHECK_INTERVAL = 15.0


class Informer(Generic[T]):
    """A live cache of one kind, in one namespace, in several or in all.

        informer = Informer(client, Pod, fields="spec.nodeName=a")
        informer.subscribe(lambda change: print(change.old, change.new))
        async with informer.running():
            pods = informer.store.objects()

    Outages are logged and retried. Only a rejection of the first list is raised, or its
    `MalformedVersion`, since waiting will not fix a wrong selector or a missing permission.

    The cache is checked against the server four times in `max_staleness` seconds, and at least
    every 15. With `None` it is still checked, but never counts as `stale`.

    If the cluster lacks an `optional` kind, the store is empty, and each check looks for it again.
    """

    def __init__(
        self,
        client: Client,
        kind: type[T],
        *,
        namespace: str | Iterable[str] | None = None,
        labels: Labels = "",
        fields: str = "",
        indexes: Mapping[str, Indexer[T]] | None = None,
        page_size: int = 500,
        streaming: bool = True,
        max_staleness: float | None = 60.0,
        optional: bool = False,
    ) -> None:
        if page_size < 1:
            raise ValueError("`page_size` must be at least 1")
        if max_staleness is not None and not max_staleness > 0:
            raise ValueError("`max_staleness` must be a positive number of seconds, or None")
        self.kind = kind
        self._scope = scope = Scope(kind, namespace, labels, fields)
        self.store = Store(kind, indexes, namespaces=scope.namespaces)
        self._max_staleness = max_staleness
        self._subscribers: list[Subscriber[T]] = []
        self._on_rewind: list[Callable[[], object]] = []
        self._on_served: list[Callable[[], object]] = []
        self._running = False
        interval = min((max_staleness or float("inf")) / 4, _LONGEST_CHECK_INTERVAL)
        self._reflectors = [
            Reflector(
                ListWatch(client, kind, name or None, scope.labels, fields, page_size),
                shard,
                self._subscribers,
                self._on_rewind,
                streaming=streaming,
                check_interval=interval,
                on_served=self._on_served if optional else None,
            )
            for name, shard in self.store._shards.items()
        ]

    def subscribe(self, callback: Callable[[Change[T]], object]) -> None:
        """Call back for each object already cached, then after each change to the store.

        The callback must not block. If it raises, the informer fails; only `UnfitObject` is
        logged instead.
        """
        self._subscribers.append(callback)
        for entry in self.store.entries():
            notify(callback, Change(None, entry))

    def on_rewind(self, callback: Callable[[], object]) -> None:
        """Call back after a relist that followed a drop in resource version, as after a restore.

        A resource version from before may never be reached, or may now belong to another write.
        """
        self._on_rewind.append(callback)

    def selects(self, subject: Object | ObjectMeta) -> bool | None:
        """Whether the object belongs in this cache; `None` if only the server can tell."""
        return self._scope.selects(subject)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Run for the length of the block, which starts once the store is filled."""
        self._refuse_second_run()
        for reflector in self._reflectors:
            reflector.synced.clear()
        async with background() as start:
            start(self.run())
            await self.synced()
            yield self

    async def run(self) -> None:
        """Run until cancelled."""
        self._refuse_second_run()
        self._running = True
        try:
            async with background() as start:
                for reflector in self._reflectors:
                    start(reflector.run())
                await asyncio.Event().wait()
        finally:
            self._running = False

    async def synced(self) -> None:
        """Wait for the first list to be applied."""
        for reflector in self._reflectors:
            await reflector.synced.wait()

    def staleness(self) -> float:
        """Seconds since the last moment at which the cache is known to have been current.

        Infinite before the first list, and from a rewind until the relist.
        """
        return max(reflector.freshness.staleness() for reflector in self._reflectors)

    @property
    def served(self) -> bool:
        """False while the cluster lacks this optional kind."""
        return all(reflector.served for reflector in self._reflectors)

    @property
    def stale(self) -> bool:
        return self._max_staleness is not None and self.staleness() > self._max_staleness

    async def until_fresh(self) -> None:
        """Wait until the cache is not `stale`."""
        while self.stale:
            await max(
                self._reflectors, key=lambda f: f.freshness.staleness()
            ).freshness.next_proof()

    async def catch_up(self) -> None:
        """Wait until the cache holds everything that anyone wrote before this call.

        It keeps waiting during an outage, so limit it with `asyncio.timeout`. Concurrent calls
        share their requests.
        """
        tickets = [
            (reflector.freshness, reflector.freshness.ask()) for reflector in self._reflectors
        ]
        for freshness, ticket in tickets:
            await freshness.answer(ticket)

    def request_relist(self) -> None:
        """Have everything listed again soon. Until then the store stays as it is."""
        for reflector in self._reflectors:
            reflector.request_relist()

    def _refuse_second_run(self) -> None:
        if self._running:
            raise RuntimeError(f"this informer of {self.kind.resource.plural} is running already")
