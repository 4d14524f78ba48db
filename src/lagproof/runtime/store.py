"""The objects of one kind, as of one resource version."""

import asyncio
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Generic, TypeVar

from lagproof.kube import Key, Object
from lagproof.runtime.entry import Change, Entry, UnfitObject
from lagproof.runtime.shard import Indexer, Shard
from lagproof.runtime.versions import version_number

__all__ = ["Change", "Entry", "Indexer", "Store", "UnfitObject"]

T = TypeVar("T", bound=Object)


class Store(Generic[T]):
    """A cache that an informer fills and anyone may read.

    No method that changes it awaits, so a reader never sees a version without its objects.

    With `namespaces`, each has a watch and so a version of its own. The store's version is then
    the lowest, which a quiet namespace holds back: pass `namespace` to ask about just one.
    """

    def __init__(
        self,
        kind: type[T],
        indexes: Mapping[str, Indexer[T]] | None = None,
        *,
        namespaces: Iterable[str] = (),
    ) -> None:
        self.kind = kind
        self._indexers = dict(indexes or {})
        self._shards = {name: Shard(self._indexers) for name in list(namespaces) or [""]}
        self._sole = next(iter(self._shards.values())) if len(self._shards) == 1 else None

    @property
    def resource_version(self) -> str:
        """That of the last list, event or bookmark applied; empty before the first."""
        return str(min(shard.version for shard in self._shards.values()) or "")

    def __len__(self) -> int:
        return sum(len(shard.table.entries) for shard in self._shards.values())

    def entry(self, key: Key) -> Entry[T] | None:
        shard = self._sole or self._shards.get(key.namespace)
        return shard.table.entries.get(key) if shard else None

    def entries(self) -> list[Entry[T]]:
        found: list[Entry[T]] = []
        for shard in self._shards.values():
            found += shard.table.entries.values()
        return found

    def indexed(self, index: str, value: Hashable) -> list[Entry[T]]:
        if index not in self._indexers:
            raise KeyError(f"there is no index {index!r}: declare it in `indexes`")
        tables = [shard.table for shard in self._shards.values()]
        return [
            each.entries[name] for each in tables for name in each.indexes[index].get(value, ())
        ]

    def get(self, key: Key) -> T | None:
        entry = self.entry(key)
        return entry.decode() if entry else None

    def objects(self) -> list[T]:
        """Raises `UnfitObject` rather than omit an object, which would look like its deletion."""
        return [entry.decode() for entry in self.entries()]

    def has_reached(self, version: str, *, namespace: str | None = None) -> bool:
        number = version_number(version)
        return all(shard.version >= number for shard in self._covering(namespace))

    def call_at(
        self, version: str, callback: Callable[[], object], *, namespace: str | None = None
    ) -> Callable[[], None]:
        """Call back once, as soon as the store has reached `version`. Returns how to cancel."""
        number = version_number(version)
        shards = self._covering(namespace)
        behind = len(shards)

        def arrive() -> None:
            nonlocal behind
            behind -= 1
            if not behind:
                callback()

        waits = [shard.call_at(number, arrive) for shard in shards]

        def cancel() -> None:
            for cancel_wait in waits:
                cancel_wait()

        return cancel

    async def reach(self, version: str, *, namespace: str | None = None) -> None:
        """Wait until the store holds everything up to `version`, which must be of its kind."""
        reached = asyncio.Event()
        cancel = self.call_at(version, reached.set, namespace=namespace)
        try:
            await reached.wait()
        finally:
            cancel()

    def replace(
        self, entries: Iterable[Entry[T]], version: str, *, namespace: str = ""
    ) -> list[Change[T]]:
        """Replace the contents with a snapshot. Returns the changes, deletions first."""
        shard = self._shard(namespace)
        table = shard.draft()
        for entry in entries:
            table.put(shard.reuse(entry))
        return [change for change in shard.swap(table, version) if change]

    def put(self, entry: Entry[T]) -> list[Change[T]]:
        meta = entry._meta
        return self._shard(meta.namespace).put(entry, version_number(meta.resource_version))

    def remove(self, last: Entry[T]) -> list[Change[T]]:
        meta = last._meta
        return self._shard(meta.namespace).remove(last, version_number(meta.resource_version))

    def advance(self, version: str, *, namespace: str | None = None) -> None:
        """Note that nothing else changed up to `version`."""
        for shard in self._covering(namespace):
            shard.advance(version_number(version))

    def _shard(self, namespace: str) -> Shard[T]:
        if shard := self._sole or self._shards.get(namespace):
            return shard
        raise ValueError(f"the store holds the namespaces {list(self._shards)}, not {namespace!r}")

    def _covering(self, namespace: str | None) -> list[Shard[T]]:
        return list(self._shards.values()) if namespace is None else [self._shard(namespace)]
