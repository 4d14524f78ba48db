"""The part of a store that one list and its watch fill: objects, indexes and their version."""

import heapq
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from lagproof.kube import Object, ObjectMeta
from lagproof.runtime.entry import Change, Entry, UnfitObject, same_state
from lagproof.runtime.versions import version_number

T = TypeVar("T", bound=Object)

Indexer = Callable[[Entry[T]], Iterable[Hashable]]
# Equal to a `Key`, but quicker to make, and the garbage collector learns to skip it.
Name = tuple[str, str]

# How many `generateName` prefixes to remember. Lists are sorted by name, so a few suffice.
_MAX_PREFIXES = 64


class Table(Generic[T]):
    """Entries and their indexes. A relist fills a new table and then swaps it in."""

    def __init__(self, indexers: Mapping[str, Indexer[T]]) -> None:
        self.entries: dict[Name, Entry[T]] = {}
        # The innermost dicts are sets that keep their order, so that reads are repeatable.
        self.indexes: dict[str, dict[Hashable, dict[Name, None]]] = {name: {} for name in indexers}
        self._indexers = [(indexer, self.indexes[name]) for name, indexer in indexers.items()]
        self._first_sibling: dict[str, ObjectMeta] = {}  # By `generateName`.

    def put(self, new: Entry[T]) -> Entry[T] | None:
        """Returns the entry that it replaced."""
        meta = new._meta
        if meta.generate_name:
            self._share(meta)
        name = (meta.namespace, meta.name)
        old = self.pop(name)
        self.entries[name] = new
        for indexer, index in self._indexers:
            try:
                for value in indexer(new):
                    if (members := index.get(value)) is None:
                        members = index[value] = {}
                    members[name] = None
            except UnfitObject:
                continue  # Leave an object that cannot be decoded out of this index.
        return old

    def pop(self, name: Name) -> Entry[T] | None:
        old = self.entries.pop(name, None)
        if old is not None:
            for indexer, index in self._indexers:
                try:
                    for value in indexer(old):
                        if (members := index.get(value)) is not None:
                            members.pop(name, None)
                            if not members:
                                del index[value]
                except UnfitObject:
                    continue
        return old

    def _share(self, meta: ObjectMeta) -> None:
        """Share equal metadata between the pods of one workload, which saves a fifth of memory."""
        sibling = self._first_sibling.get(meta.generate_name)
        if sibling is None or sibling.owner_references != meta.owner_references:
            if len(self._first_sibling) >= _MAX_PREFIXES:
                self._first_sibling.clear()
            self._first_sibling[meta.generate_name] = meta
            return
        meta.generate_name, meta.owner_references = sibling.generate_name, sibling.owner_references
        if meta.namespace == sibling.namespace:
            meta.namespace = sibling.namespace
        if meta.labels == sibling.labels:
            meta.labels = sibling.labels
        if meta.annotations == sibling.annotations:
            meta.annotations = sibling.annotations


class Shard(Generic[T]):
    """A table and its resource version. No method awaits, so readers always see them in step."""

    def __init__(self, indexers: Mapping[str, Indexer[T]]) -> None:
        self.table = Table(indexers)
        self.version = 0  # Zero until the first list.
        self._indexers = indexers
        self._due: list[tuple[int, int]] = []  # A heap of versions, with keys of `_callbacks`.
        self._callbacks: dict[int, Callable[[], object]] = {}
        self._tickets = itertools.count()

    def call_at(self, version: int, callback: Callable[[], object]) -> Callable[[], None]:
        ticket = next(self._tickets)
        self._callbacks[ticket] = callback
        heapq.heappush(self._due, (version, ticket))
        self.advance(self.version)

        def cancel() -> None:
            self._callbacks.pop(ticket, None)
            # A quiet kind may never reach the version, so drop cancelled items from the heap.
            if len(self._due) > 2 * len(self._callbacks):
                self._due = sorted(due for due in self._due if due[1] in self._callbacks)

        return cancel

    def advance(self, version: int) -> None:
        self.version = version
        while self._due and self._due[0][0] <= version:
            if callback := self._callbacks.pop(heapq.heappop(self._due)[1], None):
                callback()

    def put(self, new: Entry[T], version: int) -> list[Change[T]]:
        old = self.table.put(new)
        self.advance(version)
        if old is not None and old._meta.uid != new._meta.uid:
            return [Change(old, None), Change(None, new)]
        return [Change(old, new)]

    def remove(self, last: Entry[T], version: int) -> list[Change[T]]:
        known = self.table.pop(last._meta.key)
        self.advance(version)
        if known is None:
            return []
        # The write that removed the object may also have changed its labels or owner, so report the
        # cached state too: the previous owner must be reconciled.
        return [Change(last, None, known)]

    def draft(self) -> Table[T]:
        return Table(self._indexers)

    def reuse(self, listed: Entry[T]) -> Entry[T]:
        """Return the cached entry if it is equal, so that a relist does not double the memory."""
        known = self.table.entries.get((listed._meta.namespace, listed._meta.name))
        return known if known is not None and same_state(known, listed) else listed

    def swap(self, table: Table[T], version: str) -> Iterator[Change[T] | None]:
        """Replace the table in constant time. Its entries must have been passed through `reuse`.

        Returns the changes lazily, deletions first, with `None` for each step that found no change.
        Exhaust the iterator before the next `put` or `remove`.
        """
        number = version_number(version)
        old, self.table = self.table, table
        self.advance(number)
        return _difference(old, table)


def _difference(old: Table[T], new: Table[T]) -> Iterator[Change[T] | None]:
    for name, was in old.entries.items():
        now = new.entries.get(name)
        yield Change(was, None) if now is None or now._meta.uid != was._meta.uid else None
    # Empty the old table gradually, since freeing it all at once would block the event loop.
    for name, entry in new.entries.items():
        known = old.entries.pop(name, None)
        if known is entry:
            yield None
        else:
            yield Change(known if known and known._meta.uid == entry._meta.uid else None, entry)
    remains: list[dict[Any, Any]] = [old.entries, *old.indexes.values()]
    for leftovers in remains:
        while leftovers:
            leftovers.popitem()
            yield None
