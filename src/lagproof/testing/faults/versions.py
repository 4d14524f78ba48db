"""Shows a client other resource versions than the server's, and turns them back."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec


class Rewriter:
    def __init__(self, function: Callable[[str], str]) -> None:
        self._function = function
        self._originals: dict[str, str] = {}

    def outward(self, document: bytes) -> bytes:
        return _rewrite(document, self._disguise)

    def inward(self, document: bytes) -> bytes:
        return _rewrite(document, self.original)

    def original(self, version: str) -> str:
        return self._originals.get(version, version)

    def _disguise(self, version: str) -> str:
        shown = self._function(version)
        self._originals[shown] = version
        return shown


def _rewrite(document: bytes, function: Callable[[str], str]) -> bytes:
    try:
        decoded = msgspec.json.decode(document)
    except msgspec.DecodeError:
        return document
    for holder in _holders(decoded):
        holder["resourceVersion"] = function(holder["resourceVersion"])
    return msgspec.json.encode(decoded)


def _holders(document: Any) -> Iterator[dict[str, Any]]:
    """The parts with a version, of an object, a list, an event or a delete's options."""
    if not isinstance(document, dict):
        return
    if "metadata" not in document:
        yield from _holders(document.get("object"))
    if str(document.get("kind")).endswith("List"):
        for item in document.get("items") or ():
            yield from _holders(item)
    for name in ("metadata", "preconditions"):
        if isinstance(part := document.get(name), dict) and part.get("resourceVersion"):
            yield part
