"""What causes a reconcile: changes to the owner, to its children or to watched kinds."""

import asyncio
import logging
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from lagproof.kube import Key, Object
from lagproof.runtime.cache import Cache
from lagproof.runtime.entry import Change, UnfitObject
from lagproof.runtime.informer import Informer
from lagproof.runtime.timing import Backoff, now

T = TypeVar("T", bound=Object)

Predicate = Callable[[Change[Any]], bool]
Trigger = Callable[[Cache], AsyncIterable[Key]]

logger = logging.getLogger("lagproof.runtime.controller")

_HEALTHY_AFTER = 60.0  # A trigger that lasts this many seconds resets its back-off.


@dataclass(frozen=True)
class Watch(Generic[T]):
    """Caches a kind for a controller. On a change, reconciles the owners that `affected` returns.

    Without `affected` the kind is only cached. If `affected` raises, all owners are reconciled.
    """

    kind: type[T]
    affected: Callable[[Change[T], Cache], Iterable[Key]] | None = None


def generation_changed(change: Change[Any]) -> bool:
    """A predicate that ignores updates to the status and the metadata."""
    old, new = change.metadata[0], change.metadata[-1]
    return not new.generation or old.generation != new.generation  # Some kinds have none.


@dataclass(frozen=True)
class EventHandlers:
    """Turns the changes in a controller's caches into the keys of owners."""

    name: str
    kind: type[Object]
    cache: Cache
    predicates: Mapping[type[Object], Predicate]
    enqueue: Callable[[Key, Change[Any] | None], None]
    lost_child: Callable[[Key], None]

    def subscribe(
        self,
        informers: Mapping[type[Object], Informer[Any]],
        owns: Iterable[type[Object]],
        watches: Iterable[Watch[Any]],
    ) -> None:
        informers[self.kind].subscribe(self._on_owner)
        for kind in owns:
            informers[kind].subscribe(partial(self._on_child, kind))
        for watch in watches:
            if watch.affected:
                informers[watch.kind].subscribe(partial(self._on_watched, watch))
        for informer in informers.values():
            informer._on_served.append(self._enqueue_all)

    async def follow(self, trigger: Trigger) -> None:
        """Enqueue the keys that a trigger yields until it ends. Restarts it if it raises."""
        backoff = Backoff()
        while True:
            started = now()
            try:
                async for key in trigger(self.cache):
                    self.enqueue(_checked(key), None)
                    await asyncio.sleep(0)  # In case the trigger never awaits.
                return
            except Exception:
                logger.exception("%s: a trigger failed and will be restarted", self.name)
            if now() - started >= _HEALTHY_AFTER:
                backoff.reset()
            await asyncio.sleep(backoff.next())
            self._enqueue_all()  # It may have missed something.

    def _on_owner(self, change: Change[Any]) -> None:
        if self._passes(self.kind, change):
            # A deleted owner must be forgotten at once, even if its own reconcile deleted it.
            self.enqueue(change.key, change if change._new else None)

    def _on_child(self, kind: type[Object], change: Change[Any]) -> None:
        resource, states = self.kind.resource, change.metadata
        current = states[-1].controller if change._new and not states[-1].terminating else None
        passes = self._passes(kind, change)
        for meta in states:
            # Group and UID are not compared: a false match only costs an extra reconcile.
            if (owner := meta.controller) and owner.kind == resource.kind:
                key = Key(meta.namespace if resource.namespaced else "", owner.name)
                if owner != current:
                    self.lost_child(key)
                if passes:
                    self.enqueue(key, change)

    def _on_watched(self, watch: Watch[Any], change: Change[Any]) -> None:
        if watch.affected and self._passes(watch.kind, change):
            try:
                for key in watch.affected(change, self.cache):
                    self.enqueue(_checked(key), change)
            except Exception as error:
                self._report(f"`affected` of {watch.kind.__name__}", change, error)
                self._enqueue_all()

    def _passes(self, kind: type[Object], change: Change[Any]) -> bool:
        """A predicate sees only plain updates, so that it cannot hide a deletion."""
        predicate = self.predicates.get(kind)
        if predicate is None or change._old is None or change._new is None:
            return True
        old, new = change._old._meta, change._new._meta
        if old.terminating != new.terminating or old.controller != new.controller:
            return True
        try:
            return predicate(change)
        except Exception as error:
            self._report(f"the predicate of {kind.__name__}", change, error)
            return True

    def _report(self, callback: str, change: Change[Any], error: Exception) -> None:
        if isinstance(error, UnfitObject):
            self.cache._report(error)
        else:
            logger.error("%s: %s failed for %s", self.name, callback, change.key, exc_info=error)

    def _enqueue_all(self) -> None:
        for entry in self.cache.store(self.kind).entries():
            self.enqueue(entry._meta.key, None)


def _checked(key: Key) -> Key:
    if not isinstance(key, Key):
        raise TypeError(f"expected a `Key(namespace, name)`, not a {type(key).__name__}")
    return key
