"""One change to one field, and the same changes as a strategic-merge patch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lagproof.manifest import Document, FieldPath


class Change(NamedTuple):
    document: Document
    path: FieldPath
    value: Any
    summary: str  # Never quotes a command, which may hold a secret.
    replacing: str | None = None  # A sibling field to remove in favour of this one.


def patch(before: Document, after: Document) -> dict[str, Any]:
    metadata = {"name": before.name} | ({"namespace": before.namespace} if before.namespace else {})
    head = {"apiVersion": before.get("apiVersion"), "kind": before.kind, "metadata": metadata}
    return head | _difference(before.data, after.data)


def _difference(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {key: None for key in old if key not in new}
    for key, value in new.items():
        if value == (was := old.get(key)):
            continue
        if isinstance(was, dict) and isinstance(value, dict):
            value = _difference(was, value)
        elif key in ("containers", "initContainers"):
            value = _by_name(old[key], value)
        found[key] = value
    return found


def _by_name(old: Sequence[Any], new: Sequence[Any]) -> list[dict[str, Any]]:
    pairs = zip(old, new, strict=True)
    return [{"name": now["name"]} | _difference(was, now) for was, now in pairs if was != now]
