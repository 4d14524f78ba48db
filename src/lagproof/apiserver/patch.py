"""JSON patch, merge patch and strategic merge patch. Errors never quote a value."""

from collections.abc import Hashable
from typing import Any

import jsonpatch
import msgspec

from lagproof.apiserver.shape import ListOf, Shape
from lagproof.apiserver.status import ApiError, Json, bad_request

JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

MAX_BODY_BYTES = 3 * 2**20
_MAX_OPERATIONS = 10_000
_ORDER = "$setElementOrder/"
_REMOVE = "$deleteFromPrimitiveList/"


def apply(media_type: str, target: Json, patch: Any, shape: Shape) -> Any:
    """Return the patched document. `target` may be changed in place."""
    if media_type == JSON_PATCH:
        return _json_patch(target, patch)
    if not isinstance(patch, dict):
        raise bad_request("a merge patch must be an object")
    if media_type == MERGE_PATCH:
        return _merge(target, patch)
    return _merge_object(target, patch, shape, "")


def _json_patch(target: Any, operations: Any) -> Any:
    if not isinstance(operations, list) or not all(isinstance(op, dict) for op in operations):
        raise bad_request("a JSON patch must be a list of operations")
    if len(operations) > _MAX_OPERATIONS:
        raise too_large(f"a JSON patch may hold {_MAX_OPERATIONS} operations")
    for index, operation in enumerate(operations):
        try:
            target = jsonpatch.apply_patch(target, [operation], in_place=True)
            # Each `copy` operation can double the document's size.
            oversized = operation["op"] == "copy" and _size(target) > MAX_BODY_BYTES
        except Exception:  # The library raises built-in errors too, and quotes the document.
            step = f"{operation.get('op')} at {operation.get('path')}"
            raise ApiError(422, "Invalid", f"JSON patch step {index} ({step}) failed") from None
        if oversized:
            raise too_large(f"a patched object may hold {MAX_BODY_BYTES} bytes")
    return target


def _size(document: Any) -> int:
    return len(msgspec.json.encode(document))


def too_large(limit: str) -> ApiError:
    return ApiError(413, "RequestEntityTooLarge", f"the request is too large: {limit}")


def _merge(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    merged = target if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = _merge(merged.get(name), value)
    return merged


def _malformed(path: str, why: str) -> ApiError:
    return bad_request(f"strategic merge patch: {path.lstrip('.') or 'the body'}: {why}")


def _merge_object(target: Any, patch: Json, shape: Shape, path: str) -> Json:
    directive = patch.get("$patch")
    if directive == "delete":
        return {}
    if directive not in (None, "replace"):
        raise _malformed(path, "$patch must be replace or delete")
    merged = target if isinstance(target, dict) and directive is None else {}
    if "$retainKeys" in patch:
        kept = _directive_list(patch, "$retainKeys", path)
        if any(v is not None and not k.startswith("$") and k not in kept for k, v in patch.items()):
            raise _malformed(path, "$retainKeys must name every field that the patch sets")
        merged = {name: value for name, value in merged.items() if name in kept}
    before = dict(merged)

    for name, value in patch.items():
        if name in ("$patch", "$retainKeys") or name.startswith((_ORDER, _REMOVE)):
            continue
        field, where = shape.child(name), f"{path}.{name}"
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict):
            merged[name] = _merge_object(merged.get(name), value, field, where)
        elif isinstance(value, list) and isinstance(field, ListOf):
            merged[name] = _merge_list(_items(merged, name), value, field, where)
        else:
            merged[name] = value

    for key in patch:
        name = key.partition("/")[2]
        field, items = shape.child(name), merged.get(name)
        if not isinstance(items, list):
            continue
        if key.startswith(_REMOVE):
            unwanted = _directive_list(patch, key, path)
            merged[name] = [item for item in items if item not in unwanted]
        elif key.startswith(_ORDER) and isinstance(field, ListOf):
            order = _directive_list(patch, key, path)
            merged[name] = _reorder(items, order, _items(before, name), field, f"{path}.{name}")
    return merged


def _items(obj: Json, name: str) -> list[Any]:
    # An earlier part of the same patch may have put a value of any type here.
    items = obj.get(name)
    return items if isinstance(items, list) else []


def _directive_list(patch: Json, key: str, path: str) -> list[Any]:
    items = patch[key]
    if not isinstance(items, list):
        raise _malformed(path, f"{key} must be a list")
    return items


def _identity(item: Any, shape: ListOf, path: str) -> Hashable:
    if shape.merge_key:
        item = item.get(shape.merge_key) if isinstance(item, dict) else None
    if not isinstance(item, str | int):
        wanted = f"have its merge key {shape.merge_key!r}" if shape.merge_key else "be a scalar"
        raise _malformed(path, f"each item must {wanted}")
    return item


def _merge_list(target: list[Any], patch: list[Any], shape: ListOf, path: str) -> list[Any]:
    if shape.merge_as_set:
        union = {_identity(item, shape, path): item for item in target + patch}
        return _reorder(list(union.values()), patch, target, shape, path)
    if not shape.merge_key:
        return patch

    merged, changes = list(target), []
    for item in patch:
        match item.get("$patch") if isinstance(item, dict) else None:
            case None:
                changes.append(item)
            case "replace":
                merged = []
            case "delete":
                key = _identity(item, shape, path)
                merged = [kept for kept in merged if kept.get(shape.merge_key) != key]
            case _:
                raise _malformed(path, "$patch must be replace or delete")
    before = list(merged)
    for item in changes:
        key = _identity(item, shape, path)
        at = next((i for i, old in enumerate(merged) if old.get(shape.merge_key) == key), None)
        if at is None:
            merged.append(_merge_object({}, item, shape.item, f"{path}[{len(merged)}]"))
        else:
            merged[at] = _merge_object(merged[at], item, shape.item, f"{path}[{at}]")
    return _reorder(merged, changes, before, shape, path)


def _reorder(
    items: list[Any], order: list[Any], before: list[Any], shape: ListOf, path: str
) -> list[Any]:
    """Put the items that `order` names in that order, and keep the others near their old place.

    As in Kubernetes, a new item goes ahead of those that `order` omits. This matters for `env`.
    """

    def key(item: Any) -> Hashable:
        return _identity(item, shape, path)

    rank = {key(item): index for index, item in enumerate(order)}
    was_at = {key(item): index for index, item in enumerate(before)}
    others = [item for item in items if key(item) not in rank]
    result = []
    for item in sorted((item for item in items if key(item) in rank), key=lambda i: rank[key(i)]):
        while others and was_at.get(key(others[0]), len(before)) < was_at.get(key(item), -1):
            result.append(others.pop(0))
        result.append(item)
    return result + others
