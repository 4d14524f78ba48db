"""Deletes objects whose owners are gone, and the contents of deleted namespaces and CRDs."""

from collections import defaultdict
from enum import Enum, auto

from lagproof.apiserver.deletion import PERMANENT_NAMESPACES, DeleteOptions, delete
from lagproof.apiserver.kinds import CRD, NAMESPACE, Kind
from lagproof.apiserver.kinds.crds import CLEANUP_FINALIZER, kind_defined_by
from lagproof.apiserver.kinds.meta import FOREGROUND, ORPHAN
from lagproof.apiserver.registry import Registry, is_ready_for_removal
from lagproof.apiserver.status import Json
from lagproof.apiserver.store import Change, Entry, Key, Selection, Store

Address = tuple[Kind, Key]


class OwnerState(Enum):
    PRESENT = auto()
    WAITING = auto()  # In foreground deletion: the owner stays until its dependents are gone.
    GONE = auto()


class GarbageCollector:
    """Queues the objects that each change may have made garbage. `collect` works off the queue."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._registry = Registry(store)
        # Dicts serve as ordered sets, so that the order of deletions is reproducible.
        self._dependents: defaultdict[str, dict[Address, None]] = defaultdict(dict)
        self._queue: dict[Address, None] = {}
        store.listeners.append(self._on_change)

    def collect(self) -> None:
        while self._queue:
            queued, self._queue = self._queue, {}
            for kind, key in queued:
                if entry := self._store.find(kind, key):
                    self._process(kind, entry)

    def _on_change(self, kind: Kind, change: Change) -> None:
        address = (kind, change.key)
        for reference in _references(change.old):
            self._dependents[reference["uid"]].pop(address, None)
            if not self._dependents[reference["uid"]]:
                del self._dependents[reference["uid"]]
            owner = self._address_of(reference, change.key)
            if owner and self._state_of(reference, change.key) is OwnerState.WAITING:
                self._queue[owner] = None
        for reference in _references(change.new):
            self._dependents[reference["uid"]][address] = None

        if change.new:
            if _waits_for_dependents(change.new) and not _waits_for_dependents(change.old):
                self._queue.update(self._dependents_of(change.new))
            self._queue[address] = None
        elif change.old:
            self._queue.update(self._dependents_of(change.old))
            if kind.namespaced:
                self._queue[NAMESPACE, Key("", change.key.namespace)] = None
            if kind.crd_name:
                self._queue[CRD, Key("", kind.crd_name)] = None

    def _dependents_of(self, entry: Entry) -> dict[Address, None]:
        return dict(self._dependents.get(entry.metadata["uid"], {}))

    def _address_of(self, reference: Json, dependent: Key) -> Address | None:
        kind = self._store.known.get((reference["apiVersion"], reference["kind"]))
        if kind is None or (kind.namespaced and not dependent.namespace):
            return None
        return kind, Key(dependent.namespace if kind.namespaced else "", reference["name"])

    def _state_of(self, reference: Json, dependent: Key) -> OwnerState:
        address = self._address_of(reference, dependent)
        if address is None:
            return OwnerState.PRESENT  # Never delete for an owner that cannot be looked up.
        owner = self._store.find(*address)
        if owner is None or owner.metadata["uid"] != reference["uid"]:
            return OwnerState.GONE
        return OwnerState.WAITING if _waits_for_dependents(owner) else OwnerState.PRESENT

    def _process(self, kind: Kind, entry: Entry) -> None:
        if "deletionTimestamp" not in entry.metadata:
            self._check_owners(kind, entry)
        elif ORPHAN in entry.metadata.get("finalizers", ()):
            for address in self._dependents_of(entry):
                self._remove_owner_references(address, {entry.metadata["uid"]})
            self._remove_finalizer((kind, entry.key), ORPHAN)
        elif _waits_for_dependents(entry):
            if not self._is_blocked(entry):
                self._remove_finalizer((kind, entry.key), FOREGROUND)
        elif kind is NAMESPACE:
            self._empty_namespace(entry)
        elif kind is CRD and CLEANUP_FINALIZER in entry.metadata.get("finalizers", ()):
            self._delete_custom_resources(entry)

    def _check_owners(self, kind: Kind, entry: Entry) -> None:
        states = {ref["uid"]: self._state_of(ref, entry.key) for ref in _references(entry)}
        lost = {uid for uid, state in states.items() if state is not OwnerState.PRESENT}
        if not lost:
            return
        if len(lost) < len(states):
            self._remove_owner_references((kind, entry.key), lost)
            return
        if kind is NAMESPACE and entry.key.name in PERMANENT_NAMESPACES:
            return
        dependents = [self._store.find(*address) for address in self._dependents_of(entry)]
        cascade = OwnerState.WAITING in states.values() and bool(dependents)
        if cascade and any(map(_waits_for_dependents, dependents)):
            # Possibly a cycle of owners, in which each would wait for the other for ever.
            obj = entry.load()
            for reference in obj["metadata"]["ownerReferences"]:
                reference["blockOwnerDeletion"] = False
            self._registry.save(kind, obj)
        has_policy = {ORPHAN, FOREGROUND}.intersection(entry.metadata.get("finalizers", ()))
        policy = None if has_policy else "Background"
        options = DeleteOptions(policy="Foreground" if cascade else policy)
        delete(self._registry, kind, entry.key, options)

    def _is_blocked(self, owner: Entry) -> bool:
        return any(
            reference["uid"] == owner.metadata["uid"] and reference.get("blockOwnerDeletion")
            for address in self._dependents_of(owner)
            for reference in _references(self._store.find(*address))
        )

    def _remove_owner_references(self, address: Address, uids: set[str]) -> None:
        obj = self._registry.get(*address)
        references = obj["metadata"].pop("ownerReferences")
        if kept := [reference for reference in references if reference["uid"] not in uids]:
            obj["metadata"]["ownerReferences"] = kept
        self._registry.save(address[0], obj)

    def _remove_finalizer(self, address: Address, finalizer: str) -> None:
        obj = self._registry.get(*address)
        if kept := [name for name in obj["metadata"].pop("finalizers") if name != finalizer]:
            obj["metadata"]["finalizers"] = kept
        if is_ready_for_removal(address[0], obj):
            self._registry.remove(*address)
        else:
            self._registry.save(address[0], obj)

    def _delete_custom_resources(self, entry: Entry) -> None:
        kind = kind_defined_by(entry.load())
        objects = self._store.tables[kind].entries
        for key in list(objects):
            delete(self._registry, kind, key, DeleteOptions())
        if not objects:
            self._remove_finalizer((CRD, entry.key), CLEANUP_FINALIZER)

    def _empty_namespace(self, entry: Entry) -> None:
        content = Selection(entry.key.name)
        tables = {kind: table for kind, table in self._store.tables.items() if kind.namespaced}
        for kind, table in tables.items():
            for item in table.select(content):
                delete(self._registry, kind, item.key, DeleteOptions(policy="Background"))
        if any(table.select(content) for table in tables.values()):
            return
        namespace = entry.load()
        if not entry.metadata.get("finalizers"):
            self._registry.remove(NAMESPACE, entry.key)
        elif namespace["spec"].pop("finalizers", None):
            self._registry.save(NAMESPACE, namespace)


def _references(entry: Entry | None) -> list[Json]:
    return entry.metadata.get("ownerReferences", []) if entry else []


def _waits_for_dependents(entry: Entry | None) -> bool:
    metadata = entry.metadata if entry else {}
    return "deletionTimestamp" in metadata and FOREGROUND in metadata.get("finalizers", ())
