"""The API's verbs, on typed objects."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from ssl import SSLContext
from typing import Any, Generic, Literal, Self, TypeVar, get_args, overload

import msgspec

from lagproof.kube.connecting import Connecting
from lagproof.kube.errors import Status, TransportError, error_for
from lagproof.kube.meta import Json, Model, Object, Resource, unstructured
from lagproof.kube.paths import path_of, root_of
from lagproof.kube.pods import Pod
from lagproof.kube.selectors import LabelSelector
from lagproof.kube.transport import Query, Transport

T = TypeVar("T", bound=Object)
R = TypeVar("R")

Labels = str | Mapping[str, str] | LabelSelector
Patch = Mapping[str, Any] | Sequence[Mapping[str, Any]]
PatchType = Literal["merge", "strategic", "json"]
Propagation = Literal["Background", "Foreground", "Orphan"]
EventType = Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]

_CONTENT_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}
_USUAL_FRAMES: dict[bytes, EventType] = {
    b'{"type":"%b","object":' % name.encode(): name for name in get_args(EventType)
}
_APPLY = "application/apply-patch+yaml"  # JSON is YAML.
_END_MARK = "k8s.io/initial-events-end"
_WATCH_OVERRUN = 30  # Seconds of silence past a watch's timeout that mean a dead connection.


@dataclass(frozen=True)
class Listing(Generic[T]):
    """A list, or one page of it. Objects are decoded only when asked for."""

    kind: type[T]
    resource_version: str
    raw: list[bytes] = field(repr=False)
    more: bool = False  # Another page follows.

    @cached_property
    def items(self) -> list[T]:
        return [self.kind.from_json(source) for source in self.raw]


@dataclass(frozen=True)
class WatchEvent(Generic[T]):
    kind: type[T]
    type: EventType
    raw: bytes = field(repr=False)

    @cached_property
    def object(self) -> T:
        """The object's new or last state. A bookmark has none, only a version."""
        return self.kind.from_json(self.raw)

    @property
    def resource_version(self) -> str:
        return _parse(self.raw, _Envelope).metadata.resource_version

    @property
    def ends_initial_events(self) -> bool:
        """Whether this is the bookmark that completes a streaming list."""
        if self.type != "BOOKMARK":
            return False
        return (_parse(self.raw, _Envelope).metadata.annotations or {}).get(_END_MARK) == "true"


class Client(Connecting):
    """A connection to an API server, open within `async with`.

    Requests raise `ApiError` when the server rejects them, and `TransportError` when no reply
    arrives. Certificates are verified against `ssl`, or else the system's CAs. The namespace is
    ignored for cluster-scoped kinds.
    """

    def __init__(self, url: str, token: str | None = None, ssl: SSLContext | None = None) -> None:
        self._transport = Transport(url, token, ssl)

    @cached_property
    def _discovered(self) -> dict[tuple[str, str], type[Object]]:
        return {}

    async def __aenter__(self) -> Self:
        self._transport.open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._transport.close()

    def __repr__(self) -> str:
        return f"Client({self._transport.url!r})"

    async def get(self, kind: type[T], name: str, *, namespace: str = "default") -> T:
        path = path_of(kind.resource, namespace, name)
        return kind.from_json(await self._transport.request("GET", path))

    async def list(
        self,
        kind: type[T],
        *,
        namespace: str | None = None,
        labels: Labels = "",
        fields: str = "",
        page_size: int | None = 500,
    ) -> Listing[T]:
        """A consistent snapshot, of all namespaces unless one is named."""
        pages = self.pages(
            kind, namespace=namespace, labels=labels, fields=fields, page_size=page_size
        )
        read = [page async for page in pages]
        return Listing(kind, read[0].resource_version, [raw for page in read for raw in page.raw])

    async def pages(
        self,
        kind: type[T],
        *,
        namespace: str | None = None,
        labels: Labels = "",
        fields: str = "",
        page_size: int | None = 500,
    ) -> AsyncIterator[Listing[T]]:
        """As `list`, a page at a time. Raises `Expired` if the snapshot is dropped midway."""
        query = {**_selectors(labels, fields), "limit": page_size}
        while True:
            reply = await self._transport.request("GET", path_of(kind.resource, namespace), query)
            page = _parse(reply, _Envelope)
            meta, items = page.metadata, list(map(bytes, page.items or ()))
            del reply, page  # Free these megabytes before the next page arrives.
            yield Listing(kind, meta.resource_version, items, more=bool(meta.next_page))
            if not meta.next_page:
                return
            query["continue"] = meta.next_page

    @asynccontextmanager
    async def watch(
        self,
        kind: type[T],
        *,
        namespace: str | None = None,
        labels: Labels = "",
        fields: str = "",
        resource_version: str = "",
        bookmarks: bool = False,
        initial_events: bool = False,
        timeout: int | None = None,
    ) -> AsyncIterator[AsyncIterator[WatchEvent[T]]]:
        """Yield the changes after `resource_version`; without one, what exists comes first.

        The watch is established when the block is entered. Its events end when the server closes
        it, and raise `Expired` if the version is too old. An informer handles both.

        `initial_events` asks for a streaming list: a consistent snapshot, then a bookmark that
        `ends_initial_events`, then the changes. Not every server offers it.
        """
        query = {
            **_selectors(labels, fields),
            "watch": "true",
            "resourceVersion": resource_version,
            "allowWatchBookmarks": "true" if bookmarks or initial_events else None,
            "sendInitialEvents": "true" if initial_events else None,
            "resourceVersionMatch": "NotOlderThan" if initial_events else None,
            "timeoutSeconds": timeout,
        }
        max_silence = timeout + _WATCH_OVERRUN if timeout else None
        path = path_of(kind.resource, namespace)
        async with self._transport.stream(path, query, max_silence) as lines:
            events = (self._event(kind, line) async for line in lines)
            async with aclosing(events):
                yield events

    @overload
    async def create(self, obj: T, *, namespace: str = "default") -> T: ...
    @overload
    async def create(self, obj: Mapping[str, Any], *, namespace: str = "default") -> Object: ...
    async def create(
        self, obj: Object | Mapping[str, Any], *, namespace: str = "default"
    ) -> Object:
        """Create an object, in `namespace` unless it names its own.

        A manifest is sent unchanged, for the server to validate. The reply has its kind's model.
        """
        kind, body = await self._kind_and_body(obj, lambda model: model.to_dict())
        if isinstance(metadata := body.get("metadata"), Mapping):
            namespace = str(metadata.get("namespace") or namespace)
        path = path_of(kind.resource, namespace)
        return kind.from_json(await self._transport.request("POST", path, body=body))

    async def update(self, obj: T) -> T:
        """Replace the object. Raises `Conflict` if it changed since it was read."""
        return await self._put(obj)

    async def update_status(self, obj: T) -> T:
        """Replace the object's status. Raises `Conflict` if it changed since it was read."""
        return await self._put(obj, "status")

    async def patch(
        self,
        kind: type[T],
        name: str,
        patch: Patch,
        *,
        namespace: str = "default",
        type: PatchType = "merge",
        subresource: str = "",
    ) -> T:
        """Apply a patch, written with the API's field names. It may contain `Model` parts."""
        if subresource == "scale":  # Its reply is a Scale, which no cache could match.
            raise ValueError("the scale subresource is not supported: patch `spec.replicas`")
        path = path_of(kind.resource, namespace, name, subresource)
        reply = await self._transport.request("PATCH", path, None, patch, _CONTENT_TYPES[type])
        return kind.from_json(reply)

    @overload
    async def apply(
        self,
        obj: T,
        *,
        field_manager: str,
        force: bool = False,
        subresource: str = "",
        namespace: str = "default",
    ) -> T: ...
    @overload
    async def apply(
        self,
        obj: Mapping[str, Any],
        *,
        field_manager: str,
        force: bool = False,
        subresource: str = "",
        namespace: str = "default",
    ) -> Object: ...
    async def apply(
        self,
        obj: Object | Mapping[str, Any],
        *,
        field_manager: str,
        force: bool = False,
        subresource: str = "",
        namespace: str = "default",
    ) -> Object:
        """Server-side apply: create the object, or set the fields that `obj` names.

        The manager owns those fields, and gives up any that it applied before and now omits. So
        build `obj` afresh rather than read it. A model sends the fields that were passed or
        assigned. Raises `Conflict` over another manager's field, unless `force`.
        """
        if not field_manager:
            raise ValueError("server-side apply needs a `field_manager`: name your controller")
        kind, body = await self._kind_and_body(obj, Object._to_apply)
        metadata = body.get("metadata")
        if not (isinstance(metadata, Mapping) and metadata.get("name")):
            raise ValueError("server-side apply needs a metadata.name")
        # The server rejects an apply that contains managedFields.
        body["metadata"] = {name: metadata[name] for name in metadata if name != "managedFields"}
        namespace = str(metadata.get("namespace") or namespace)
        path = path_of(kind.resource, namespace, str(metadata["name"]), subresource)
        query = {"fieldManager": field_manager, "force": "true" if force else None}
        return kind.from_json(await self._transport.request("PATCH", path, query, body, _APPLY))

    async def delete(
        self,
        kind: type[T],
        name: str,
        *,
        namespace: str = "default",
        uid: str | None = None,
        grace_period: int | None = None,
        propagation: Propagation | None = None,
    ) -> T | Status:
        """Delete an object. With `uid`, raises `Conflict` if the name now has another UID.

        Returns the object if it is terminating. If it is gone, the server returns the object or a
        Status, depending on the kind.
        """
        body = _delete_options(uid, grace_period, propagation)
        path = path_of(kind.resource, namespace, name)
        reply = await self._transport.request("DELETE", path, body=body)
        if _parse(reply, _Envelope).kind == "Status":
            return _parse(reply, Status)
        return kind.from_json(reply)

    async def bind(self, pod: Pod, node: str) -> None:
        """Assign a pod to a node, as a scheduler does. Raises `Conflict` if it has one."""
        meta = pod.metadata
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": meta.name, "namespace": meta.namespace, "uid": meta.uid},
            "target": {"apiVersion": "v1", "kind": "Node", "name": node},
        }
        await self._transport.request("POST", _path(pod, "binding"), body=binding)

    async def evict(self, pod: Pod, *, grace_period: int | None = None) -> None:
        """Evict a pod if its PodDisruptionBudget allows, as `kubectl drain` does.

        Raises `TooManyRequests` at once if it does not, with the PodDisruptionBudget in
        `details.causes`; `Conflict` if the name now has another UID; and `ApiError` 500 if several
        PodDisruptionBudgets select the pod.
        """
        meta = pod.metadata
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": meta.name, "namespace": meta.namespace or "default"},
            "deleteOptions": _delete_options(meta.uid, grace_period),
        }
        await self._transport.request("POST", _path(pod, "eviction"), body=eviction)

    def follow_log(
        self, pod: Pod, container: str
    ) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        """Within `async with`, the lines of a container's log, from its start and as they come."""
        query = {"container": container, "follow": "true"}
        return self._transport.stream(_path(pod, "log"), query, None)

    async def _put(self, obj: T, subresource: str = "") -> T:
        path = _path(obj, subresource)
        return obj.from_json(await self._transport.request("PUT", path, body=obj.to_dict()))

    def _event(self, kind: type[T], line: bytes) -> WatchEvent[T]:
        # Slicing the object out of the usual event layout saves parsing it an extra time.
        start = line.find(b"{", 1)
        if (usual := _USUAL_FRAMES.get(line[:start])) and line.endswith(b"}}"):
            return WatchEvent(kind, usual, line[start:-1])
        frame = _parse(line, _Frame)
        if frame.type == "ERROR":
            raise self._transport.refusal(bytes(frame.object))
        return WatchEvent(kind, frame.type, bytes(frame.object))

    async def _kind_and_body(
        self, obj: Object | Mapping[str, Any], encode: Callable[[Object], Json]
    ) -> tuple[type[Object], Json]:
        if isinstance(obj, Object):
            return type(obj), encode(obj)
        return await self._kind_of(obj), dict(obj)

    async def _kind_of(self, manifest: Mapping[str, Any]) -> type[Object]:
        version, kind = manifest.get("apiVersion"), manifest.get("kind")
        if not (version and kind and isinstance(version, str) and isinstance(kind, str)):
            raise ValueError("a manifest needs an apiVersion and a kind")
        if model := _built_in_models().get((version, kind)) or self._discovered.get(
            (version, kind)
        ):
            return model
        served = _parse(await self._transport.request("GET", root_of(version)), _Discovery)
        for each in served.resources:
            if each.kind == kind and "/" not in each.name:
                model = unstructured(Resource(version, kind, each.name, each.namespaced))
                return self._discovered.setdefault((version, kind), model)
        raise error_for(Status(404, "NotFound", f"the server has no kind {kind} in {version}"))


class _ListMeta(Model):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")
    annotations: dict[str, Any] | None = None


class _Envelope(Model):
    kind: str = ""
    metadata: _ListMeta = msgspec.field(default_factory=_ListMeta)
    items: list[msgspec.Raw] | None = None


class _Frame(Model):
    type: EventType | Literal["ERROR"]
    object: msgspec.Raw


class _Served(Model):
    name: str
    kind: str
    namespaced: bool


class _Discovery(Model):
    resources: list[_Served]


@cache
def _built_in_models() -> dict[tuple[str, str], type[Object]]:
    ours = (each for each in Object.__subclasses__() if each.__module__.startswith("lagproof.kube"))
    return {(kind.resource.api_version, kind.resource.kind): kind for kind in ours}


def _path(obj: Object, subresource: str) -> str:
    meta = obj.metadata
    return path_of(obj.resource, meta.namespace or "default", meta.name, subresource)


def _parse(reply: bytes, shape: type[R]) -> R:
    try:
        return msgspec.json.decode(reply, type=shape)
    except msgspec.DecodeError as error:
        raise TransportError(f"the answer is not a Kubernetes API server's: {error}") from error


def _delete_options(
    uid: str | None, grace_period: int | None, propagation: Propagation | None = None
) -> dict[str, Any]:
    options = {
        "apiVersion": "v1",
        "kind": "DeleteOptions",
        "preconditions": {"uid": uid} if uid else None,
        "gracePeriodSeconds": grace_period,
        "propagationPolicy": propagation,
    }
    return {option: value for option, value in options.items() if value is not None}


def _selectors(labels: Labels, fields: str) -> Query:
    selector = LabelSelector(dict(labels)) if isinstance(labels, Mapping) else labels
    return {"labelSelector": str(selector), "fieldSelector": fields}
