"""Rewrites the resourceVersions in replies, and restores the originals in requests."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec


class Rewriter:
    def __init__(self, function: Callable[[str], str]) -> None:
        self._function = function
        self._originals: dict[str, str] = {}

    def rewrite_reply(self, document: bytes) -> bytes:
        return _rewrite(document, self._rewrite_version)

    def restore_request(self, document: bytes) -> bytes:
        return _rewrite(document, self.original)

    def original(self, version: str) -> str:
        return self._originals.get(version, version)

    def _rewrite_version(self, version: str) -> str:
        shown = self._function(version)
        self._originals[shown] = version
        return shown


def _rewrite(document: bytes, function: Callable[[str], str]) -> bytes:
    try:
        decoded = msgspec.json.decode(document)
    except msgspec.DecodeError:
        return document
    for holder in _versioned_parts(decoded):
        holder["resourceVersion"] = function(holder["resourceVersion"])
    return msgspec.json.encode(decoded)


def _versioned_parts(document: Any) -> Iterator[dict[str, Any]]:
    """The dicts that hold a resourceVersion in an object, list, watch event or DeleteOptions."""
    if not isinstance(document, dict):
        return
    if "metadata" not in document:
        yield from _versioned_parts(document.get("object"))
    if str(document.get("kind")).endswith("List"):
        for item in document.get("items") or ():
            yield from _versioned_parts(item)
    for name in ("metadata", "preconditions"):
        if isinstance(part := document.get(name), dict) and part.get("resourceVersion"):
            yield part
