"""metadata.managedFields: which manager owns which fields, and how each write changes that."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec

from lagproof.apiserver.field_paths import Difference, Path, from_fields_v1, to_fields_v1
from lagproof.apiserver.kinds import Kind
from lagproof.apiserver.shape import now
from lagproof.apiserver.status import Json

Operation = Literal["Apply", "Update"]

_SERVER_METADATA = ("name", "namespace", "uid", "resourceVersion", "generation", "selfLink")
_NEVER_OWNED: tuple[Path, ...] = (
    ("f:apiVersion",),
    ("f:kind",),
    *(("f:metadata", f"f:{name}") for name in _SERVER_METADATA),
    ("f:metadata", "f:creationTimestamp"),
    ("f:metadata", "f:managedFields"),
)


class Manager(NamedTuple):
    """One name counts as a separate manager for each operation and each subresource."""

    name: str
    operation: Operation
    subresource: str = ""


@dataclass
class Ownership:
    paths: set[Path]
    time: str | None = None


class _Entry(msgspec.Struct, rename="camel", omit_defaults=True, kw_only=True):
    manager: str = ""
    operation: Operation
    api_version: str
    time: str | None = None
    fields_type: Literal["FieldsV1"]
    fields_v1: Json = {}
    subresource: str = ""


class ManagedFields:
    """The decoded managedFields of one object. Raises msgspec.ValidationError."""

    def __init__(self, kind: Kind, entries: object) -> None:
        self._kind = kind
        self.owners = {
            Manager(entry.manager, entry.operation, entry.subresource): Ownership(
                set(from_fields_v1(entry.fields_v1)), entry.time
            )
            for entry in msgspec.convert(entries or [], list[_Entry])
        }

    def encode(self) -> list[Json]:
        entries = [
            _Entry(
                manager=manager.name,
                operation=manager.operation,
                api_version=self._kind.api_version,
                time=owned.time,
                fields_type="FieldsV1",
                fields_v1=to_fields_v1(owned.paths),
                subresource=manager.subresource,
            )
            for manager, owned in self.owners.items()
            if owned.paths
        ]
        entries.sort(key=lambda e: (e.operation, e.time or "", e.manager, e.subresource))
        return [msgspec.to_builtins(entry) for entry in entries]

    def ownable(self, paths: Iterable[Path], subresource: str) -> set[Path]:
        """Those of the paths that a manager can own by writing to this subresource."""
        ignored = [*_NEVER_OWNED]
        if subresource == "status":
            ignored += [("f:metadata", f"f:{name}") for name in self._kind.status_cannot_change]
            ignored.append(("f:spec",))
        elif "status" in self._kind.subresources:
            ignored.append(("f:status",))
        kept = {path for path in paths if path[:1] not in ignored and path[:2] not in ignored}
        return kept - {("f:metadata",)}

    def record_update(self, manager: Manager, old: Json | None, new: Json) -> None:
        """A create, update or patch takes every field that it changes, with no conflict."""
        shape = self._kind.apply_shape
        difference = Difference(old or shape.zero(), new, shape)
        changed = self.ownable(difference.changed, manager.subresource)
        lost = changed | self.ownable(difference.removed, manager.subresource)
        for owned in self.owners.values():
            owned.paths -= lost
        if changed:
            kept = self.owners.get(manager, Ownership(set())).paths
            self.owners[manager] = Ownership(kept | changed, now())


@dataclass(frozen=True)
class UpdateTracker:
    """Works out the managedFields that one client's create, update or patch leaves."""

    manager: str
    track_creates: bool

    def entries_after(
        self, kind: Kind, old: Json | None, new: Json, subresource: str = ""
    ) -> list[Json]:
        entries = old["metadata"].get("managedFields") if old else None
        # A client may replace the entries, or clear them. Entries that are not valid are ignored.
        given = None if subresource else new["metadata"].get("managedFields")
        if given in ([], [{}]):
            entries = None
        elif given and given != entries and _is_valid(kind, given):
            entries = given
        # As in Kubernetes, an object without entries is not tracked until it is first applied.
        if not entries and (old or not self.track_creates):
            return []
        managed = ManagedFields(kind, entries)
        managed.record_update(Manager(self.manager, "Update", subresource), old, new)
        return managed.encode()


def _is_valid(kind: Kind, entries: object) -> bool:
    try:
        ManagedFields(kind, entries)
    except msgspec.ValidationError:
        return False
    return True


def differ_only_in_time(old: Json, new: Json) -> bool:
    """Whether a write changes nothing but the times in managedFields, and so is not stored."""
    if "managedFields" not in new["metadata"]:
        return old == new

    def without_times(obj: Json) -> Json:
        entries = obj["metadata"].get("managedFields", ())
        timeless = {msgspec.json.encode(each | {"time": ""}, order="sorted") for each in entries}
        return obj | {"metadata": obj["metadata"] | {"managedFields": timeless}}

    return without_times(old) == without_times(new)
