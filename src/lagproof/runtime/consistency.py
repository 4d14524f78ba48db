"""Remembers what was written for each owner, and reports whether the caches show it yet."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from lagproof.kube import Key, ObjectMeta, Resource
from lagproof.runtime.store import Store
from lagproof.runtime.versions import version_number


class StaleCache(Exception):
    """A cache has not yet seen a write. Check again once it has reached the version `needed`."""

    def __init__(
        self, resource: Resource, seen: str, needed: str, namespace: str | None = None
    ) -> None:
        super().__init__(resource, seen, needed, namespace)
        self.namespace = namespace
        self.resource = resource
        self.seen = seen
        self.needed = needed

    def __str__(self) -> str:
        return f"the {self.resource.plural} cache is at {self.seen!r} and must reach {self.needed}"


@dataclass(frozen=True)
class _Deletion:
    resource: Resource
    key: Key
    uid: str
    gone: bool

    def shows_in(self, store: Store[Any]) -> bool:
        entry = store.entry(self.key)
        if entry is None or entry.metadata.uid != self.uid:
            return True
        return entry.metadata.terminating and not self.gone


@dataclass
class _Record:
    uid: str
    versions: dict[tuple[Resource, str | None], str] = field(default_factory=dict)
    deletions: list[_Deletion] = field(default_factory=list)
    # By kind and UID: the key and last version of an object that its cache should not hold.
    outside: dict[tuple[Resource, str], tuple[Key, str]] = field(default_factory=dict)

    def drop(self, resource: Resource) -> bool:
        """Forget the writes to one kind. Returns whether there were any."""
        before = len(self.versions) + len(self.outside)
        self.versions = {at: v for at, v in self.versions.items() if at[0] != resource}
        self.outside = {at: v for at, v in self.outside.items() if at[0] != resource}
        self.deletions = [each for each in self.deletions if each.resource != resource]
        return len(self.versions) + len(self.outside) < before


class ConsistencyStore:
    """The writes of one controller that its caches have not seen yet. Records never time out.

    Writes to a kind with no store are ignored, since no cache of it can be stale. Record a write
    that a store's selectors exclude with `wrote_outside`, since it may cause no watch event.
    """

    def __init__(self, stores: Iterable[Store[Any]]) -> None:
        self._stores = {store.kind.resource: store for store in stores}
        self._records: dict[Key, _Record] = {}

    def __len__(self) -> int:
        """The number of owners with a record."""
        return len(self._records)

    def wrote_at(
        self,
        owner: Key,
        uid: str,
        resource: Resource,
        version: str,
        *,
        namespace: str | None = None,
    ) -> None:
        """Record the resource version in a write's reply. Replaces the record of an earlier UID.

        If the store has several namespaces, pass the object's, so that the others cannot delay the
        owner.
        """
        if resource not in self._stores:
            return
        version_number(version)  # Refuse a malformed version before it can enter a record.
        record = self._record(owner, uid)
        earlier = record.versions.get((resource, namespace), version)
        record.versions[resource, namespace] = max(earlier, version, key=version_number)

    def deleted(
        self, owner: Key, uid: str, resource: Resource, target: ObjectMeta, *, gone: bool
    ) -> None:
        """Record that `target` is gone, or else terminating.

        The reply to a delete may have no resource version, or one from before the delete. So the
        cache must first reach the target's version, which proves that it has seen the target, and
        then show it as gone or terminating.
        """
        if resource in self._stores:
            self.wrote_at(owner, uid, resource, target.resource_version, namespace=target.namespace)
            self._records[owner].deletions.append(_Deletion(resource, target.key, target.uid, gone))

    def wrote_outside(self, owner: Key, uid: str, resource: Resource, target: ObjectMeta) -> None:
        """Record a write or deletion that leaves `target` outside the store's selectors.

        The owner waits only while the store holds the object as it was before.
        """
        if resource in self._stores and version_in(self._stores[resource], target.namespace):
            version_number(target.resource_version)
            last = target.key, target.resource_version
            self._record(owner, uid).outside[resource, target.uid] = last

    def ensure_ready(self, owner: Key, uid: str | None = None) -> None:
        """Raise `StaleCache` unless the caches hold every write recorded for the owner.

        With `uid`, the writes of an earlier owner of that name do not count.
        """
        record = self._records.get(owner)
        if record is not None and uid in (None, record.uid):
            self._check_versions(record)
            self._check_deletions(record)
            self._check_outside(record)
            if record.outside:
                return
        self._records.pop(owner, None)

    def clear(self, owner: Key, uid: str | None = None) -> None:
        """Forget the owner's record; with `uid`, only if the record is that owner's."""
        if (record := self._records.get(owner)) and uid in (None, record.uid):
            del self._records[owner]

    def clear_kind(self, resource: Resource, owner: Key | None = None) -> dict[Key, str]:
        """Forget the writes to one kind, of one owner or of all. Returns those owners and UIDs.

        Call it when recorded resource versions are no longer valid, as after a restore of etcd.
        """
        cleared = {}
        for key in list(self._records) if owner is None else [owner]:
            if (record := self._records.get(key)) and record.drop(resource):
                cleared[key] = record.uid
                if not (record.versions or record.outside):
                    del self._records[key]
        return cleared

    def _record(self, owner: Key, uid: str) -> _Record:
        record = self._records.get(owner)
        if record is None or record.uid != uid:
            record = self._records[owner] = _Record(uid)
        return record

    def _check_versions(self, record: _Record) -> None:
        for (resource, namespace), version in record.versions.items():
            store = self._stores[resource]
            if not store.has_reached(version, namespace=namespace):
                raise StaleCache(resource, version_in(store, namespace), version, namespace)

    def _check_deletions(self, record: _Record) -> None:
        while record.deletions:
            deletion = record.deletions[-1]
            if not deletion.shows_in(self._stores[deletion.resource]):
                raise self._needs_next_change(deletion.resource, deletion.key.namespace)
            record.deletions.pop()
        record.versions.clear()

    def _check_outside(self, record: _Record) -> None:
        for (resource, uid), (key, version) in list(record.outside.items()):
            store = self._stores[resource]
            entry = store.entry(key)
            held = entry.metadata if entry and entry.metadata.uid == uid else None
            if held and version_number(held.resource_version) <= version_number(version):
                raise self._needs_next_change(resource, key.namespace)
            # Until then, an earlier state of the object may still be on its way to the store.
            if store.has_reached(version, namespace=key.namespace):
                del record.outside[resource, uid]

    def _needs_next_change(self, resource: Resource, namespace: str) -> StaleCache:
        seen = version_in(self._stores[resource], namespace)
        return StaleCache(resource, seen, str(version_number(seen) + 1), namespace)


def version_in(store: Store[Any], namespace: str | None) -> str:
    """The store's version for one namespace; empty if it has not read that one."""
    if namespace is None:
        return store.resource_version
    try:
        return str(store._shard(namespace).version or "")
    except ValueError:
        return ""
