"""Reads across the stores of several kinds."""

import builtins
import copy
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

from lagproof.kube import Key, LabelSelector, Object
from lagproof.runtime.store import Entry, Indexer, Store

T = TypeVar("T", bound=Object)


def _by_controller(entry: Entry[Any]) -> Iterable[Hashable]:
    controller = entry._meta.controller
    return [controller.uid if controller else ("orphan", entry._meta.namespace)]


INDEXES: dict[str, Indexer[Any]] = {
    "controller": _by_controller,
    "namespace": lambda entry: [entry._meta.namespace],
}


class Cache:
    """Reads cost no request, and return copies that the caller may change.

    Each kind has its own watch, so reads of two kinds are not a consistent snapshot.
    """

    def __init__(self, stores: Iterable[Store[Any]]) -> None:
        self._stores = {store.kind: store for store in stores}
        self._default_namespace = "default"

    def store(self, kind: type[T]) -> Store[T]:
        try:
            return self._stores[kind]
        except KeyError:
            raise LookupError(
                f"{kind.__name__} is not cached: name it in the controller's `owns` or `watches`"
            ) from None

    def get(self, kind: type[T], name: str, *, namespace: str | None = None) -> T | None:
        """The namespace defaults to the owner's in a context, and elsewhere to `default`."""
        namespace = self._default_namespace if namespace is None else namespace
        return self.store(kind).get(Key(namespace if kind.resource.namespaced else "", name))

    def list(
        self, kind: type[T], *, namespace: str | None = None, labels: LabelSelector | None = None
    ) -> list[T]:
        store = self.store(kind)
        everywhere = namespace is None or not kind.resource.namespaced
        entries = store.entries() if everywhere else store.indexed("namespace", namespace)
        return _select(entries, labels)

    def owned(self, kind: type[T], owner: Object) -> builtins.list[T]:
        """The objects whose controller is `owner`, terminating ones included."""
        entries = self.store(kind).indexed("controller", owner.metadata.uid)
        # An owner reference is valid only within its namespace, unless the owner is cluster-scoped.
        namespace = owner.metadata.namespace
        return [each.decode() for each in entries if namespace in ("", each._meta.namespace)]

    def orphans(self, kind: type[T], *, namespace: str, labels: LabelSelector) -> builtins.list[T]:
        """The matching objects that have no controller."""
        return _select(self.store(kind).indexed("controller", ("orphan", namespace)), labels)

    def _with_default_namespace(self, namespace: str) -> "Cache":
        view = copy.copy(self)
        view._default_namespace = namespace
        return view


def _select(entries: Iterable[Entry[T]], labels: LabelSelector | None) -> list[T]:
    return [
        entry.decode() for entry in entries if labels is None or labels.matches(entry._meta.labels)
    ]
