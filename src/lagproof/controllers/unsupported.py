"""Emits a Warning event for the fields of an object that its controller does not act on."""

import time
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from lagproof.kube import Model, Object
from lagproof.runtime import Context

REASON = "UnsupportedField"

_REPEAT_SECONDS = 1800.0  # The server keeps an event for an hour.
_MAX_REMEMBERED = 4096

_reported_at: dict[tuple[str, str], float] = {}  # By UID and message; the oldest is first.


def report_unsupported(
    obj: Object, ctx: Context, fields: Iterable[str] = (), *, harmless: Collection[str] = ()
) -> None:
    """Report `fields`, and any field that is set in the spec but unknown to the model.

    Each is a path such as `spec.successPolicy`. Those in `harmless` are handled by another
    component, and are not reported. Call this in every reconcile: it emits the same event again
    only when the last one is about to expire.
    """
    found = {*fields, *unknown_fields(obj)}.difference(harmless)
    if not found:
        return
    message = (
        f"lagproof's controller does not support, and does not act on: {', '.join(sorted(found))}"
    )
    key, now = (obj.metadata.uid, message), time.monotonic()
    if key in _reported_at and now - _reported_at[key] < _REPEAT_SECONDS:
        return
    _reported_at.pop(key, None)
    _reported_at[key] = now
    if len(_reported_at) > _MAX_REMEMBERED:
        del _reported_at[next(iter(_reported_at))]
    ctx.event(REASON, message, type="Warning", about=obj)


def unknown_fields(obj: Object) -> list[str]:
    """The paths in the spec that are set but that the model lacks, such as a newer API's fields."""
    return list(_unknown(obj.to_dict().get("spec"), getattr(obj, "spec", None), "spec"))


def _unknown(document: Any, model: Any, path: str) -> Iterator[str]:
    if not (isinstance(document, dict) and isinstance(model, Model)):
        return
    names = dict(zip(model.__struct_encode_fields__, model.__struct_fields__, strict=True))
    for name, value in document.items():
        if name in names:
            yield from _unknown(value, getattr(model, names[name]), f"{path}.{name}")
        elif value not in (None, "", [], {}):
            yield f"{path}.{name}"
