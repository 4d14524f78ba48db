"""Records, from the reply to each write, what the owner's caches must show before it reconciles."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from lagproof.kube import Namespace, Object, ObjectMeta, Resource
from lagproof.runtime.consistency import version_in
from lagproof.runtime.gate import ReadYourWritesGate, Resend
from lagproof.runtime.versions import version_number

T = TypeVar("T", bound=Object)

logger = logging.getLogger(__name__)


class WriteTracker:
    """Records the writes of one owner in its controller's gate."""

    def __init__(self, gate: ReadYourWritesGate, owner: ObjectMeta) -> None:
        self._gate = gate
        self._owner = owner.key, owner.uid

    def caches(self, resource: Resource) -> bool:
        return resource in self._gate.informers

    def selects(self, obj: Object) -> bool | None:
        """Whether a cache holds objects like this one; None if only the server can tell."""
        informer = self._gate.informers.get(obj.resource)
        return informer.selects(obj) if informer else False

    def saw(self, obj: T) -> T:
        """Record a state that the server returned. The owner waits for its cache to show it."""
        # Its last finalizer was removed, and such a reply has the old version.
        if _is_removed(obj):
            self.deleted(obj, gone=True)
        elif self._is_inside(obj):
            meta = obj.metadata
            self._gate.writes.wrote_at(
                *self._owner, obj.resource, meta.resource_version, namespace=meta.namespace
            )
        return obj

    async def checked(self, target: Object, request: Callable[[], Awaitable[T]]) -> T:
        """Send a request for `target`, and relist if the reply contradicts the cache.

        If the cache was already past the reply's version, it must hold that same state. If it does
        not, etcd was restored, and comparing versions proves nothing.
        """
        informer = self._gate.informers.get(target.resource)
        if informer is None:
            return await request()
        passed = version_in(informer.store, target.metadata.namespace)
        entry = informer.store.entry(target.metadata.key)
        reply = await request()
        version = reply.metadata.resource_version
        if passed and version_number(version) <= version_number(passed):
            selected = informer.selects(reply)
            held = entry.metadata.resource_version if entry else None
            if selected is not None and held != (version if selected else None):
                logger.warning("%r contradicts a cache at version %s; listing again", reply, passed)
                informer.request_relist()
                self.require_catch_up(target.resource)
        return reply

    def deleted(self, obj: Object, *, gone: bool) -> None:
        if self._is_inside(obj):
            gone = gone or _is_removed(obj)
            self._gate.writes.deleted(*self._owner, obj.resource, obj.metadata, gone=gone)

    def lost(self, resource: Resource, resend: Resend) -> None:
        if self._gate.informers:  # With `read_your_writes=False`, lost writes are not retried.
            self._gate.lost(*self._owner, resource, resend)

    def require_catch_up(self, resource: Resource) -> None:
        self._gate.require_catch_up(*self._owner, resource)

    def _is_inside(self, obj: Object) -> bool:
        """Whether the cache will get a watch event for `obj`. If not, records how else to wait."""
        selected = self.selects(obj)
        if selected is None:
            self.require_catch_up(obj.resource)
        elif not selected:
            self._gate.writes.wrote_outside(*self._owner, obj.resource, obj.metadata)
        return bool(selected)


def _is_removed(obj: Object) -> bool:
    """Whether an object in this state has been removed from the server."""
    meta = obj.metadata
    # A namespace is also held by the finalizers in its spec.
    held = meta.finalizers or obj.resource == Namespace.resource
    return meta.terminating and not held and not meta.deletion_grace_period_seconds
