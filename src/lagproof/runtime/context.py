"""What a reconcile function reads and writes through."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, overload

import msgspec

from lagproof.kube import Client, NotFound, Object, Patch, PatchType, Propagation, unstructured
from lagproof.runtime.cache import Cache
from lagproof.runtime.copying import detached
from lagproof.runtime.gate import ReadYourWritesGate
from lagproof.runtime.informer import Informer
from lagproof.runtime.own_writes import OwnWrites
from lagproof.runtime.recorder import EventRecorder
from lagproof.runtime.versions import MalformedVersion
from lagproof.runtime.writer import Writer, with_metadata

T = TypeVar("T", bound=Object)
R = TypeVar("R")

Manifest = Mapping[str, Any]


@dataclass(frozen=True)
class Shared:
    """What all reconciles of one controller share."""

    name: str
    client: Client
    cache: Cache
    informers: Mapping[type[Object], Informer[Any]]
    gate: ReadYourWritesGate
    recorder: EventRecorder
    owns: Collection[type[Object]]
    namespace: str | None
    fence: Callable[[], None]


class InFlight:
    """The writes of one reconcile, which does not end until all have a reply, awaited or not.

    Otherwise a time-out, or a `gather` that fails early, would leave a write unrecorded.
    """

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._closed = False
        self.own_writes = OwnWrites()

    async def run(self, write: Callable[[], Coroutine[Any, Any, R]]) -> R:
        if self._closed:
            raise RuntimeError("this context has expired; write before `reconcile` returns")
        task = asyncio.create_task(write())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return await asyncio.shield(task)

    def abandon(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def close(self, *, abandon: bool) -> None:
        self._closed = True
        if abandon:
            self.abandon()
        await asyncio.gather(*self._tasks, return_exceptions=True)


class Context:
    """Valid for one reconcile of one owner. The runtime creates it; the constructor is private.

    Every write is recorded, and the owner's next reconcile waits until the caches show it. Within
    one reconcile the caches may lag, so use the object that a write returns. Do not catch a failed
    write and carry on: it may have been applied, and the next reconcile will see whether it was.
    """

    def __init__(
        self,
        owner: Object,
        shared: Shared,
        in_flight: InFlight,
        requeue_after: Callable[[float], None],
    ) -> None:
        self._owner = with_metadata(owner)  # A copy, since the reconcile may edit `owner`.
        self._shared = shared
        self._in_flight = in_flight
        self._requeue_after = requeue_after
        self._default_namespace = owner.metadata.namespace or shared.namespace or "default"
        self.cache = shared.cache._for_owner(owner.metadata.uid, self._default_namespace)
        self._writer = Writer(
            shared.client, shared.gate, self._owner, shared.fence, in_flight.own_writes
        )

    def owned(self, kind: type[T]) -> list[T]:
        """The cached objects that this owner controls, terminating ones included."""
        return self.cache.owned(kind, self._owner)

    def served(self, kind: type[Object]) -> bool:
        """Whether the cluster has this cached kind. Only an optional kind can be missing."""
        self.cache.store(kind)  # Raises a helpful error if the kind is not cached.
        return self._shared.informers[kind].served

    def requeue_after(self, seconds: float) -> None:
        """Reconcile the owner again within `seconds`, even if nothing changes."""
        self._requeue_after(seconds)

    async def fetch(self, kind: type[T], name: str, *, namespace: str | None = None) -> T:
        """Read from the API server, not the cache; by default in the owner's namespace."""
        return await self._shared.client.get(
            kind, name, namespace=namespace or self._default_namespace
        )

    async def catch_up(self, *kinds: type[Object]) -> None:
        """Wait until these caches, or all, hold everything that anyone wrote before the call.

        Use it before a step that cannot be undone, and then read again, the owner included.
        """
        for kind in kinds:
            self.cache.store(kind)  # Raises a helpful error if the kind is not cached.
        informers = self._shared.informers
        await asyncio.gather(*(informers[kind].catch_up() for kind in kinds or informers))

    def event(
        self,
        reason: str,
        message: str,
        *,
        type: Literal["Normal", "Warning"] = "Normal",
        about: Object | None = None,
    ) -> None:
        """Report an Event, by default about the owner. It is sent later, or dropped."""
        self._shared.recorder.record(about or self._owner, type, reason, message)

    @overload
    async def create(self, obj: T) -> T: ...
    @overload
    async def create(self, obj: Manifest) -> Object: ...
    async def create(self, obj: Object | Manifest) -> Object:
        """Create an object; by default in the owner's namespace.

        The owner becomes its controller if the kind is among `owns` and it names no other.
        """
        if not isinstance(obj, Object):
            return await self._write_manifest(obj, self.create)
        return await self._write(self._with_owner(obj), self._writer.create)

    @overload
    async def apply(
        self, obj: T, *, field_manager: str | None = None, force: bool = True, subresource: str = ""
    ) -> T: ...
    @overload
    async def apply(
        self,
        obj: Manifest,
        *,
        field_manager: str | None = None,
        force: bool = True,
        subresource: str = "",
    ) -> Object: ...
    async def apply(
        self,
        obj: Object | Manifest,
        *,
        field_manager: str | None = None,
        force: bool = True,
        subresource: str = "",
    ) -> Object:
        """Server-side apply, owned as by `create`. Pass only the fields that you manage.

        A model sends every field that you passed or assigned, even one that equals its default.
        The field manager defaults to the controller's name. Raises `AlreadyOwned` if another
        owner controls the object.
        """
        manager = field_manager or self._shared.name

        async def send(own: Object) -> Object:
            return await self._writer.apply(
                own, field_manager=manager, force=force, subresource=subresource
            )

        async def apply(own: Object) -> Object:
            if not own.metadata.name:
                raise ValueError("an object needs a name to be applied; `create` can generate one")
            return await self._write(own if subresource else self._with_owner(own), send)

        if isinstance(obj, Object):
            return await self._write_manifest(obj._to_apply(), apply, type(obj))
        return await self._write_manifest(obj, apply)

    @overload
    async def update(self, obj: T) -> T: ...
    @overload
    async def update(self, obj: Manifest) -> Object: ...
    async def update(self, obj: Object | Manifest) -> Object:
        """Raises `Conflict` if the object changed since it was read."""
        if not isinstance(obj, Object):
            return await self._write_manifest(obj, self.update)
        return await self._write(obj, lambda own: self._writer.update(own, status=False))

    @overload
    async def update_status(self, obj: T) -> T: ...
    @overload
    async def update_status(self, obj: Manifest) -> Object: ...
    async def update_status(self, obj: Object | Manifest) -> Object:
        """Raises `Conflict` if the object changed since it was read."""
        if not isinstance(obj, Object):
            return await self._write_manifest(obj, self.update_status)
        return await self._write(obj, lambda own: self._writer.update(own, status=True))

    async def patch(
        self, obj: T, patch: Patch, *, type: PatchType = "merge", subresource: str = ""
    ) -> T:
        """Patch the object's latest state. A new object with the same name is never patched."""
        plain = msgspec.to_builtins(patch)
        return await self._write(obj, lambda own: self._writer.patch(own, plain, type, subresource))

    async def add_finalizer(self, obj: T, name: str) -> T:
        """Add a finalizer. Returns the object's new state, to use for any further write."""
        if name in obj.metadata.finalizers:
            return obj
        return await self._set_finalizers(obj, lambda held: list(dict.fromkeys([*held, name])))

    async def remove_finalizer(self, obj: T, name: str) -> T:
        """Remove one finalizer and keep the others. It is no error if the object is gone."""
        if name not in obj.metadata.finalizers:
            return obj
        try:
            return await self._set_finalizers(obj, lambda held: [n for n in held if n != name])
        except NotFound:
            return obj

    async def delete(
        self,
        obj: Object,
        *,
        grace_period: int | None = None,
        propagation: Propagation | None = None,
    ) -> None:
        """Delete the object with this UID. It is no error if it is already gone."""
        if not (obj.metadata.uid and obj.metadata.resource_version):
            raise ValueError(f"{obj!r} was not read from the cache or the server")
        await self._write(obj, lambda own: self._writer.delete(own, grace_period, propagation))

    async def _set_finalizers(self, obj: T, change: Callable[[list[str]], list[str]]) -> T:
        def patch_for(base: T) -> Patch:
            return {"metadata": {"finalizers": change(base.metadata.finalizers)}}

        return await self._write(obj, lambda own: self._writer.edit(own, patch_for, "merge"))

    async def _write_manifest(
        self,
        manifest: Manifest,
        write: Callable[[Object], Awaitable[Object]],
        model: type[Object] | None = None,
    ) -> Object:
        """Send a manifest as it is, since it may be partial. The reply has its kind's model."""
        if not isinstance(manifest, Mapping):
            raise TypeError(f"expected an object or a manifest, not a {type(manifest).__name__}")
        source = msgspec.json.encode(manifest)  # Now, since the caller may edit it while we wait.
        named = manifest.get("apiVersion"), manifest.get("kind")
        model = (
            model
            or next((kind for kind in self._shared.informers if kind.resource[:2] == named), None)
            or await self._shared.client._kind_of(manifest)
        )
        reply = await write(unstructured(model.resource).from_json(source))
        return model.from_json(reply._source)

    async def _write(self, obj: T, write: Callable[[T], Coroutine[Any, Any, R]]) -> R:
        namespace = (
            (obj.metadata.namespace or self._default_namespace) if obj.resource.namespaced else ""
        )
        # Copy it, since a retry must send exactly what the first request sent.
        own = with_metadata(detached(obj), namespace=namespace)

        async def recorded() -> R:
            try:
                return await write(own)
            except (MalformedVersion, msgspec.DecodeError):
                owner = self._owner.metadata
                self._shared.gate.require_catch_up(owner.key, owner.uid, own.resource)
                raise

        return await self._in_flight.run(recorded)

    def _with_owner(self, obj: T) -> T:
        meta, owner = obj.metadata, self._owner.metadata
        itself = obj.resource == self._owner.resource and meta.name == owner.name
        owned = any(kind.resource == obj.resource for kind in self._shared.owns)
        if not owned or meta.controller is not None or itself:
            return obj
        if owner.namespace and not (
            obj.resource.namespaced and meta.namespace in ("", owner.namespace)
        ):
            # The garbage collector would find no such owner, and delete the object.
            raise ValueError(f"{self._owner!r} cannot own {obj!r} outside its namespace")
        return with_metadata(
            obj, owner_references=[*meta.owner_references, self._owner.as_controller()]
        )
