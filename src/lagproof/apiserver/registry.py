"""Create and update, with the rules that all kinds share."""

import random
import uuid
from collections.abc import Iterator
from typing import Any

from lagproof.apiserver import status
from lagproof.apiserver.kinds import CRD, NAMESPACE, Kind, meta
from lagproof.apiserver.managed_fields import UpdateTracker, differ_only_in_time
from lagproof.apiserver.shape import now
from lagproof.apiserver.status import ApiError, Cause, Json
from lagproof.apiserver.store import Key, Store
from lagproof.apiserver.validation import Field

# No vowels and no look-alike digits, as in Kubernetes, so that a suffix never spells a word.
_SUFFIX_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_SUFFIX_LENGTH = 5


class Registry:
    """Writes to a store. With `dry_run` it returns the same results and stores nothing.

    Without a `tracker`, an object's managedFields are stored as they are given.
    """

    def __init__(
        self, store: Store, *, dry_run: bool = False, tracker: UpdateTracker | None = None
    ) -> None:
        self.store = store
        self._tracker = tracker
        self._dry_run = dry_run

    def get(self, kind: Kind, key: Key) -> Json:
        """A copy of the stored object, which the caller may change. Raises 404."""
        entry = self.store.find(kind, key)
        if entry is None:
            raise status.not_found(kind.about(key.name))
        return entry.load()

    def create(self, kind: Kind, namespace: str, body: Any) -> Json:
        obj = kind.decode(body)
        metadata = obj["metadata"]
        _set_namespace(metadata, namespace)
        if kind.namespaced:
            self._check_namespace(kind, metadata)
        if kind.crd_name:
            self._check_crd(kind)
            if "status" in kind.subresources:
                obj.pop("status", None)
        if "name" not in metadata and "generateName" in metadata:
            metadata["name"] = self._generate_name(kind, namespace, metadata["generateName"])
        for name in ("deletionTimestamp", "deletionGracePeriodSeconds"):
            metadata.pop(name, None)
        metadata.update(uid=str(uuid.uuid4()), creationTimestamp=now())
        if kind.generation_fields:
            metadata["generation"] = 1
        kind.default(obj)
        _set_managed_fields(obj, self._managed_fields(kind, None, obj))
        if kind.initial_status:
            obj["status"] = kind.initial_status(obj)
        self._admit(kind, obj, None)
        if kind is CRD:
            self._check_not_built_in(metadata["name"])

        if "resourceVersion" in metadata:
            raise status.bad_request("metadata.resourceVersion: must not be set on a new object")
        if self.store.find(kind, Key.of(obj)):
            details = kind.about(metadata["name"])
            message = f"{status.subject(details)} already exists"
            raise ApiError(409, "AlreadyExists", message, details)
        self.save(kind, obj)
        return obj

    def update(self, kind: Kind, key: Key, obj: Json, subresource: str = "") -> Json:
        """Replace an object with the decoded `obj`: only its status, or all but its status."""
        status_only = subresource == "status"
        metadata = obj["metadata"]
        check_name_matches_url(metadata, key)
        old = self.get(kind, key)
        before = old["metadata"]
        if kind.update_needs_version and "resourceVersion" not in metadata:
            version = Field("", "metadata.resourceVersion")
            version.invalid("must be given in an update")
            raise status.invalid(kind.about(key.name), version.causes)
        check_preconditions(kind, old, resource_version=metadata.get("resourceVersion"))
        metadata.setdefault("uid", before["uid"])
        _copy_fields(before, metadata, "resourceVersion", "creationTimestamp", "generation")
        if "deletionTimestamp" in before:
            metadata["deletionTimestamp"] = before["deletionTimestamp"]
        if "deletionGracePeriodSeconds" not in metadata:
            _copy_fields(before, metadata, "deletionGracePeriodSeconds")

        kind.default(obj)
        managed_fields = self._managed_fields(kind, old, obj, subresource)
        if status_only and kind.crd_name:
            _copy_fields(old, obj, *(old.keys() | obj.keys()) - {"status"})
        elif status_only:
            _copy_fields(old, obj, "spec")
            _copy_fields(before, metadata, *kind.status_cannot_change)
        elif "status" in kind.subresources:
            _copy_fields(old, obj, "status")
        self._admit(kind, obj, old)
        covered = kind.generation_fields
        if covered and not status_only and covered(obj) != covered(old):
            metadata["generation"] += 1
        obj["metadata"] = dict(obj["metadata"])  # It may have been copied from `old`.
        _set_managed_fields(obj, managed_fields)

        if is_ready_for_removal(kind, obj):
            # The last finalizer is gone. As in Kubernetes, the update itself is not stored,
            # so the reply has the old resourceVersion.
            self.remove(kind, key)
        elif differ_only_in_time(old, obj):
            return old
        else:
            self.save(kind, obj)
        return obj

    def save(self, kind: Kind, obj: Json) -> None:
        """Store an object without validating it."""
        if not self._dry_run:
            self.store.put(kind, obj)

    def remove(self, kind: Kind, key: Key) -> None:
        """Remove an object at once, whatever its finalizers."""
        if not self._dry_run:
            self.store.remove(kind, key)

    def _managed_fields(
        self, kind: Kind, old: Json | None, new: Json, subresource: str = ""
    ) -> list[Json]:
        if self._tracker:
            return self._tracker.entries_after(kind, old, new, subresource)
        return list(new["metadata"].get("managedFields", ()))

    def _admit(self, kind: Kind, obj: Json, old: Json | None) -> None:
        root = Field(obj)
        meta.validate(root["metadata"], old["metadata"] if old else None, kind.name_syntax)
        kind.allocate(root, old, self._others(kind, obj))
        kind.validate(root, old)
        if root.causes:
            raise kind.invalid(obj["metadata"].get("name", ""), root.causes)

    def _others(self, kind: Kind, obj: Json) -> Iterator[Json]:
        for entry in self.store.tables[kind].entries.values():
            if entry.key != (obj["metadata"].get("namespace", ""), obj["metadata"].get("name")):
                yield entry.load()

    def _check_namespace(self, kind: Kind, metadata: Json) -> None:
        name = metadata["namespace"]
        namespace = self.store.find(NAMESPACE, Key("", name))
        if namespace is None:
            raise status.not_found(NAMESPACE.about(name))
        if "deletionTimestamp" in namespace.metadata:
            why = f"namespace {name} is being terminated"
            cause = Cause("metadata.namespace", "NamespaceTerminating", why)
            raise status.forbidden(kind.about(metadata.get("name", "")), why, [cause])

    def _check_crd(self, kind: Kind) -> None:
        crd = self.store.find(CRD, Key("", kind.crd_name))
        if crd is None or "deletionTimestamp" in crd.metadata:
            raise status.forbidden(kind.about(""), "its CRD is being deleted")

    def _check_not_built_in(self, name: str) -> None:
        for kind in self.store.tables:
            if not kind.crd_name and name == f"{kind.plural}.{kind.group}":
                raise status.not_offered(f"a CRD for {name}, which is built in")

    def _generate_name(self, kind: Kind, namespace: str, prefix: str) -> str:
        while True:
            suffix = "".join(random.choices(_SUFFIX_ALPHABET, k=_SUFFIX_LENGTH))
            name = prefix[: 63 - _SUFFIX_LENGTH] + suffix
            if not self.store.find(kind, Key(namespace, name)):
                return name


def check_name_matches_url(metadata: Json, key: Key) -> None:
    """Check that the name and namespace in a body match those in the URL."""
    if metadata.get("name") != key.name:
        raise status.bad_request(f"metadata.name: must be {key.name!r}, as in the URL")
    _set_namespace(metadata, key.namespace)


def check_preconditions(
    kind: Kind, obj: Json, *, uid: str | None = None, resource_version: str | None = None
) -> None:
    metadata = obj["metadata"]
    if uid not in (None, metadata["uid"]):
        why = f"its UID is {metadata['uid']}, not {uid}"
    elif resource_version not in (None, metadata["resourceVersion"]):
        why = "the object has been modified; read it again and retry"
    else:
        return
    raise status.conflict(kind.about(metadata["name"]), why)


def _set_namespace(metadata: Json, namespace: str) -> None:
    if not namespace:
        metadata.pop("namespace", None)
    elif metadata.setdefault("namespace", namespace) != namespace:
        raise status.bad_request(f"metadata.namespace: must be {namespace!r}, as in the URL")


def _set_managed_fields(obj: Json, entries: list[Json]) -> None:
    if entries:
        obj["metadata"]["managedFields"] = entries
    else:
        obj["metadata"].pop("managedFields", None)


def _copy_fields(source: Json, target: Json, *names: str) -> None:
    for name in names:
        if name in source:
            target[name] = source[name]
        else:
            target.pop(name, None)


def is_ready_for_removal(kind: Kind, obj: Json) -> bool:
    """Whether the object is terminating, with no finalizer or grace period left."""
    metadata = obj["metadata"]
    return (
        "deletionTimestamp" in metadata
        and not metadata.get("finalizers")
        and not metadata.get("deletionGracePeriodSeconds")
        and not (kind is NAMESPACE and obj["spec"].get("finalizers"))
    )
