"""The list verb. All pages of one list come from the same snapshot."""

import base64
from collections.abc import Mapping

import msgspec

from lagproof.apiserver import status
from lagproof.apiserver.kinds import Kind
from lagproof.apiserver.request import number, resource_version
from lagproof.apiserver.status import Json
from lagproof.apiserver.store import Entry, Key, Selection, Store
from lagproof.apiserver.validation import Field

LIST_OPTIONS = status.about("meta.k8s.io", "ListOptions", "")


def list_page(store: Store, kind: Kind, selection: Selection, query: Mapping[str, str]) -> Json:
    limit = max(number(query, "limit") or 0, 0)
    version, after = _position(store, query, limit)
    entries = store.tables[kind].select(selection, version)
    if after:
        entries = [entry for entry in entries if entry.key > after]

    metadata: Json = {"resourceVersion": str(version)}
    if 0 < limit < len(entries):
        token = msgspec.json.encode((version, entries[limit - 1].key))
        metadata["continue"] = base64.urlsafe_b64encode(token).decode()
        if not selection.labels and not selection.fields:
            metadata["remainingItemCount"] = len(entries) - limit
        del entries[limit:]
    return as_list(kind, entries, metadata)


def as_list(kind: Kind, entries: list[Entry], metadata: Json) -> Json:
    items = [entry.load() for entry in entries]
    if not kind.crd_name:
        for item in items:
            # Kubernetes omits these from the items of a built-in kind, and clients must cope.
            del item["kind"], item["apiVersion"]
    header = {"kind": f"{kind.name}List", "apiVersion": kind.api_version}
    return header | {"metadata": metadata, "items": items}


def requested_version(store: Store, query: Mapping[str, str]) -> int:
    """The resourceVersion that the request asks for, or zero if any will do."""
    version = resource_version(query)
    if version > store.version:
        raise status.too_new(version, store.version)
    return version


def _position(store: Store, query: Mapping[str, str], limit: int) -> tuple[int, Key | None]:
    """The resourceVersion to list at, and the last key of the previous page."""
    options = Field(dict(query))
    match, token = options["resourceVersionMatch"], query.get("continue")
    if match.value:
        match.one_of("Exact", "NotOlderThan")
        if token or not query.get("resourceVersion"):
            match.forbidden("needs a resourceVersion and no continue token")
        elif match.value == "Exact" and query["resourceVersion"] == "0":
            match.forbidden('Exact cannot be combined with resourceVersion "0"')
    if options.causes:
        raise status.invalid(LIST_OPTIONS, options.causes)

    version = requested_version(store, query)
    if token and version:
        raise status.bad_request("resourceVersion: cannot be combined with continue")
    if token:
        try:
            return msgspec.json.decode(base64.urlsafe_b64decode(token), type=tuple[int, Key])
        except (ValueError, msgspec.DecodeError):
            raise status.bad_request("continue: not a token from this server") from None
    exact = match.value == "Exact" or (limit and not match.value)
    return (version if version and exact else store.version), None
