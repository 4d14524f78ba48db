"""Routes each HTTP request to an API verb, and turns the result into a response."""

from collections.abc import Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from aiohttp import web

from lagproof.apiserver import discovery, listing, patch, status, subresources, watch
from lagproof.apiserver.apply import APPLY_PATCH, apply
from lagproof.apiserver.deletion import PERMANENT_NAMESPACES, DeleteOptions, delete
from lagproof.apiserver.eviction import evict
from lagproof.apiserver.garbage_collector import GarbageCollector
from lagproof.apiserver.kinds import CRD, EVICTION, KINDS, NAMESPACE, SCALE, Kind
from lagproof.apiserver.kinds.crds import kind_defined_by
from lagproof.apiserver.managed_fields import Manager, UpdateTracker
from lagproof.apiserver.registry import Registry, check_name_matches_url, check_preconditions
from lagproof.apiserver.request import (
    JSON,
    Target,
    check_accept,
    check_depth,
    decode_json,
    decode_yaml,
    flag,
    media_type,
    number,
    parse_selection,
    parse_target,
    read_body,
)
from lagproof.apiserver.shape import ShapeError
from lagproof.apiserver.status import Cause, Json
from lagproof.apiserver.store import Change, Store
from lagproof.apiserver.validation import Field

_PATCH_TYPES = (patch.JSON_PATCH, patch.MERGE_PATCH, patch.STRATEGIC_PATCH, APPLY_PATCH)
_LONGEST_MANAGER = 128


def reply(document: Json, code: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), status=code, content_type=JSON)


class Api:
    """One cluster's stored objects, and the API verbs that act on them."""

    def __init__(
        self, history: int, bookmark_interval: float, streaming_lists: bool, managed_fields: bool
    ) -> None:
        self._store = Store(KINDS, history)
        self._collector = GarbageCollector(self._store)
        self._store.listeners.append(self._on_crd_change)
        self._documents: dict[str, Json] = {}
        self._managed_fields = managed_fields
        self._streaming_lists = streaming_lists
        self._bookmark_interval = bookmark_interval
        for name in PERMANENT_NAMESPACES:
            Registry(self._store).create(NAMESPACE, "", {"metadata": {"name": name}})

    def compact_history(self) -> None:
        for table in self._store.tables.values():
            table.compact(self._store.version)

    def _on_crd_change(self, kind: Kind, change: Change) -> None:
        if kind is not CRD:
            return
        if change.new:
            self._store.serve(kind_defined_by(change.new.load()))
        elif change.old:
            self._store.withdraw(kind_defined_by(change.old.load()))
        self._documents.clear()

    def _discovery_document(self, path: str) -> Json | None:
        if not discovery.PATH.fullmatch(path):
            return None
        if not self._documents:  # Built on demand, since a rehearsal never asks for them.
            self._documents = discovery.documents(self._store.served.values())
        return self._documents.get(path.rstrip("/"))

    async def serve(self, request: web.BaseRequest) -> web.StreamResponse:
        """Answer one authenticated request. Raises ApiError."""
        if request.method == "GET" and request.path in ("/healthz", "/livez", "/readyz"):
            return web.Response(text="ok")
        if request.method == "GET" and (found := self._discovery_document(request.path)):
            check_accept(request.headers.get("Accept", ""))
            return reply(found)
        body = b"" if request.method == "GET" else await read_body(request)
        target = parse_target(request.path, self._store.served)
        check_accept(request.headers.get("Accept", ""))
        if request.method == "GET" and target.subresource not in ("binding", "eviction"):
            return await self._read(request, target)

        # There is no await from the kind's lookup to garbage collection, so a write is atomic.
        try:
            return self._write(request, target, body)
        except ShapeError as error:
            raise status.bad_request(str(error)) from None
        finally:
            self._collector.collect()

    async def _read(self, request: web.BaseRequest, target: Target) -> web.StreamResponse:
        query = request.query
        if target.key.name:
            if flag(query, "watch"):
                raise status.not_offered("watch on a name; use fieldSelector=metadata.name=NAME")
            listing.requested_version(self._store, query)
            return reply(_current(Registry(self._store), target))
        if "sendInitialEvents" in query and not (self._streaming_lists and flag(query, "watch")):
            # 422, as from a server with WatchList off: clients then fall back to a list.
            option = Field(query["sendInitialEvents"], "sendInitialEvents")
            option.forbidden("needs a watch, and a server with streaming lists turned on")
            raise status.invalid(listing.LIST_OPTIONS, option.causes)
        selection = parse_selection(target, query)
        if not flag(query, "watch"):
            return reply(listing.list_page(self._store, target.kind, selection, query))

        options = watch.WatchOptions.parse(query)
        lines = watch.follow(self._store, target.kind, selection, options, self._bookmark_interval)
        response = web.StreamResponse(headers={"Content-Type": JSON})
        with suppress(ConnectionError):  # Hanging up is how a client ends a watch.
            await response.prepare(request)
            async with aclosing(lines):
                async for line in lines:
                    await response.write(line)
        return response

    def _write(self, request: web.BaseRequest, target: Target, body: bytes) -> web.Response:
        kind, key, subresource = target
        if request.query.get("fieldValidation") == "Strict":
            raise status.not_offered("fieldValidation=Strict: it keeps unknown fields")
        registry = self._registry(request)
        scope_matches = bool(key.namespace) == kind.namespaced
        match request.method, bool(key.name), subresource:
            case "POST", False, "" if scope_matches:
                return reply(registry.create(kind, key.namespace, _document(request, body)), 201)
            case "POST", True, "binding":
                return reply(subresources.bind(registry, kind, key, _document(request, body)), 201)
            case "POST", True, "eviction":
                return reply(self._evict(request, target, body), 201)
            case "PUT", True, "" | "status" | "scale":
                return _put(registry, target, _document(request, body))
            case "PATCH", True, "" | "status" | "scale" if _is_apply(request):
                return _apply(registry, target, request.query, body)
            case "PATCH", True, "" | "status" | "scale":
                return reply(_patch(registry, target, media_type(request), body))
            case "DELETE", named, "" if scope_matches and (named or kind.delete_collection):
                return reply(self._delete(request, target, body))
        raise status.not_offered(f"{request.method} on {request.path}", 405)

    def _delete(self, request: web.BaseRequest, target: Target, body: bytes) -> Json:
        given = _document(request, body) if body else _delete_options(request.query)
        options = DeleteOptions.decode(given)
        registry = self._registry(request, options.dry_run)
        if target.key.name:
            return delete(registry, target.kind, target.key, options)
        entries = self._store.tables[target.kind].select(parse_selection(target, request.query))
        metadata = {"resourceVersion": str(self._store.version)}
        for entry in entries:
            delete(registry, target.kind, entry.key, options)
        return listing.as_list(target.kind, entries, metadata)

    def _evict(self, request: web.BaseRequest, target: Target, body: bytes) -> Json:
        document = _document(request, body)
        if isinstance(document, dict) and document.get("apiVersion") == "policy/v1beta1":
            del document["apiVersion"]  # Older clients send it, and Kubernetes still takes it.
        eviction = EVICTION.decode(document)
        check_name_matches_url(eviction["metadata"], target.key)
        options = DeleteOptions.decode(eviction.get("deleteOptions", {}))
        registry = self._registry(request, options.dry_run)
        return evict(registry, target.kind, target.key, options)

    def _registry(self, request: web.BaseRequest, dry_run_in_body: Sequence[str] = ()) -> Registry:
        dry_run = [*dry_run_in_body, *request.query.getall("dryRun", [])]
        options = Field(dict(request.query))
        for value in dry_run:
            options["dryRun"].with_value(value).one_of("All")
        manager, is_apply = options["fieldManager"], _is_apply(request)
        if len(manager.value or "") > _LONGEST_MANAGER:
            manager.too_long(_LONGEST_MANAGER)
        if is_apply:
            manager.required()
        elif options["force"] and request.method == "PATCH":
            options["force"].forbidden("is only for an apply patch")
        if options.causes:
            raise status.invalid(status.about("meta.k8s.io", "Options", ""), options.causes)
        program = request.headers.get("User-Agent", "").partition("/")[0][:_LONGEST_MANAGER]
        tracker = UpdateTracker(manager.value or program, self._managed_fields)
        return Registry(self._store, dry_run=bool(dry_run), tracker=None if is_apply else tracker)


def _is_apply(request: web.BaseRequest) -> bool:
    return request.method == "PATCH" and media_type(request) == APPLY_PATCH


def _document(request: web.BaseRequest, body: bytes) -> Any:
    if media_type(request) != JSON:
        raise status.not_offered(f"bodies of type {media_type(request)}; send {JSON}", 415)
    return decode_json(body)


def _delete_options(query: Mapping[str, str]) -> Json:
    orphan = flag(query, "orphanDependents") if "orphanDependents" in query else None
    return {
        "gracePeriodSeconds": number(query, "gracePeriodSeconds"),
        "propagationPolicy": query.get("propagationPolicy"),
        "orphanDependents": orphan,
    }


def _current(registry: Registry, target: Target) -> Json:
    obj = registry.get(target.kind, target.key)
    return subresources.scale_of(obj) if target.subresource == "scale" else obj


def _replace(registry: Registry, target: Target, obj: Json) -> Json:
    kind, key, subresource = target
    if subresource == "scale":
        return subresources.rescale(registry, kind, key, obj)
    return registry.update(kind, key, obj, subresource)


def _put(registry: Registry, target: Target, document: Any) -> web.Response:
    kind, key, subresource = target
    obj = (SCALE if subresource == "scale" else kind).decode(document)
    check_name_matches_url(obj["metadata"], key)
    uid = obj["metadata"].get("uid")
    if kind.create_on_update and not (subresource or uid or registry.store.find(kind, key)):
        obj["metadata"].pop("resourceVersion", None)
        return reply(registry.create(kind, key.namespace, obj), 201)
    check_preconditions(kind, registry.get(kind, key), uid=uid)
    return reply(_replace(registry, target, obj))


def _apply(
    registry: Registry, target: Target, query: Mapping[str, str], body: bytes
) -> web.Response:
    kind, key, subresource = target
    config = decode_yaml(body)
    if subresource == "scale":
        config = subresources.scale_as_config(kind, config)
    live = registry.get(kind, key) if subresource or registry.store.find(kind, key) else None
    manager = Manager(query["fieldManager"], "Apply", subresource)
    obj = kind.decode(apply(kind, live, config, manager, force=flag(query, "force")))
    check_name_matches_url(config.get("metadata") or {}, key)
    if live:
        updated = registry.update(kind, key, obj, subresource)
        return reply(subresources.scale_of(updated) if subresource == "scale" else updated)
    if "uid" in obj["metadata"]:
        raise status.conflict(kind.about(key.name), "no object has the UID that was given")
    obj["metadata"].pop("resourceVersion", None)
    return reply(registry.create(kind, key.namespace, obj), 201)


def _patch(registry: Registry, target: Target, patch_type: str, body: bytes) -> Json:
    if patch_type not in _PATCH_TYPES:
        raise status.not_offered(f"{patch_type} patches; send {', '.join(_PATCH_TYPES)}", 415)
    if patch_type == patch.STRATEGIC_PATCH and target.kind.crd_name:
        raise status.not_offered("strategic merge patches of custom resources", 415)
    kind = SCALE if target.subresource == "scale" else target.kind
    patched = patch.apply(patch_type, _current(registry, target), decode_json(body), kind.shape)
    check_depth(patched)
    try:
        obj = kind.decode(patched)
    except ShapeError as error:
        cause = Cause(error.path, "FieldValueInvalid", error.problem)
        raise kind.invalid(target.key.name, [cause]) from None
    return _replace(registry, target, obj)
