"""Versioned storage: the current objects of each kind, and a bounded log of their changes.

Nothing here awaits, so every write is atomic. Watches and paged lists hold only a position in
the log, so a slow client costs no memory. Once its position has been compacted, it gets 410.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import msgspec

from lagproof.apiserver import status
from lagproof.apiserver.kinds import Kind
from lagproof.apiserver.selectors import Requirement, all_met
from lagproof.apiserver.status import Json


class Key(NamedTuple):
    namespace: str  # Empty for a cluster-scoped object.
    name: str

    @classmethod
    def of(cls, obj: Json) -> "Key":
        return cls(obj["metadata"].get("namespace", ""), obj["metadata"]["name"])


@dataclass(frozen=True, slots=True)
class Entry:
    """One version of an object. `metadata` is shared: to change anything, `load` a copy."""

    key: Key
    metadata: Json
    fields: Mapping[str, str]
    encoded: bytes

    def load(self) -> Json:
        obj: Json = msgspec.json.decode(self.encoded)
        return obj


class Change(NamedTuple):
    version: int
    key: Key
    old: Entry | None
    new: Entry | None


class Selection(NamedTuple):
    """Which objects of a kind a list or watch is about."""

    namespace: str = ""  # Empty for all.
    labels: Collection[Requirement] = ()
    fields: Collection[Requirement] = ()

    def includes(self, entry: Entry) -> bool:
        return (
            self.namespace in ("", entry.key.namespace)
            and all_met(self.fields, entry.fields)
            and all_met(self.labels, entry.metadata.get("labels", {}))
        )


class Table:
    """The objects of one kind."""

    def __init__(self, history: int) -> None:
        self.entries: dict[Key, Entry] = {}
        self.epoch = 0  # Open watches end when this number changes.
        self._history = history
        self._log: deque[Change] = deque()
        self._compacted = 0  # The log holds every change after this version.
        self._watchers: set[asyncio.Event] = set()

    def apply(self, change: Change) -> None:
        if change.new:
            self.entries[change.key] = change.new
        else:
            del self.entries[change.key]
        self._log.append(change)
        if len(self._log) > self._history:
            self._compacted = self._log.popleft().version
        self._wake()

    def compact(self, version: int) -> None:
        """Drop the whole change log. `version` is the store's current resourceVersion."""
        self._log.clear()
        self._compacted = version

    def end_watches(self) -> None:
        self.epoch += 1
        self._wake()

    def _wake(self) -> None:
        for watcher in self._watchers:
            watcher.set()

    def changes_after(self, version: int) -> list[Change]:
        """The changes after `version`, oldest first. Raises 410 if some have been compacted."""
        if version < self._compacted:
            raise status.expired(version, self._compacted)
        return list(takewhile(lambda change: change.version > version, reversed(self._log)))[::-1]

    def select(self, selection: Selection, version: int | None = None) -> list[Entry]:
        """The selected objects as they are, or as they were at `version`, in order of key."""
        entries: dict[Key, Entry | None] = dict(self.entries)
        if version is not None:
            for change in reversed(self.changes_after(version)):
                entries[change.key] = change.old
        selected = (entry for entry in entries.values() if entry and selection.includes(entry))
        return sorted(selected, key=lambda entry: entry.key)

    @contextmanager
    def watched(self) -> Iterator[asyncio.Event]:
        """Yield an asyncio.Event that is set on every change to the table."""
        changed = asyncio.Event()
        self._watchers.add(changed)
        try:
            yield changed
        finally:
            self._watchers.remove(changed)


class Store:
    """All tables. They share one resourceVersion counter, as all kinds do in etcd."""

    def __init__(self, kinds: Collection[Kind], history: int) -> None:
        self.version = 0
        self.tables: dict[Kind, Table] = {}
        self.served: dict[tuple[str, str], Kind] = {}  # By API version and plural.
        # By API version and kind. The kind of a deleted CRD stays here, so that the garbage
        # collector can tell that owners of that kind are gone.
        self.known: dict[tuple[str, str], Kind] = {}
        self.listeners: list[Callable[[Kind, Change], None]] = []
        self._history = history
        for kind in kinds:
            self.serve(kind)

    def serve(self, kind: Kind) -> None:
        """Start serving a kind. If it is served already, update it and keep its objects."""
        self.tables[kind] = self.tables.pop(kind) if kind in self.tables else Table(self._history)
        self.served[kind.api_version, kind.plural] = self.known[kind.api_version, kind.name] = kind

    def withdraw(self, kind: Kind) -> None:
        del self.served[kind.api_version, kind.plural]
        self.tables[kind].end_watches()

    def find(self, kind: Kind, key: Key) -> Entry | None:
        return self.tables[kind].entries.get(key)

    def put(self, kind: Kind, obj: Json) -> None:
        """Store `obj`, and set its new resourceVersion in it."""
        obj["metadata"]["resourceVersion"] = str(self.version + 1)
        metadata = msgspec.json.decode(msgspec.json.encode(obj["metadata"]))
        encoded = msgspec.json.encode(obj, order="deterministic")
        key = Key.of(obj)
        self._commit(kind, key, Entry(key, metadata, kind.field_values(obj), encoded))

    def remove(self, kind: Kind, key: Key) -> None:
        self._commit(kind, key, None)

    def _commit(self, kind: Kind, key: Key, new: Entry | None) -> None:
        self.version += 1
        change = Change(self.version, key, self.find(kind, key), new)
        self.tables[kind].apply(change)
        for listener in self.listeners:
            listener(kind, change)
