"""Server-side apply: merge a manager's configuration into an object, and settle who owns what."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from lagproof.apiserver import status
from lagproof.apiserver.field_paths import (
    ABSENT,
    Child,
    Difference,
    Path,
    applied_paths,
    as_text,
    children,
    is_granular,
    is_struct_field,
)
from lagproof.apiserver.kinds import Kind
from lagproof.apiserver.managed_fields import ManagedFields, Manager, Ownership
from lagproof.apiserver.shape import UNDECLARED, Shape, ShapeError, now
from lagproof.apiserver.status import ApiError, Cause, Json

APPLY_PATCH = "application/apply-patch+yaml"


def apply(kind: Kind, live: Json | None, config: Any, manager: Manager, *, force: bool) -> Json:
    """The object that results, with its managedFields, before defaulting and validation."""
    _check_config(kind, config)
    shape = kind.apply_shape
    managed = ManagedFields(kind, live["metadata"].get("managedFields") if live else None)
    if live and not managed.owners:
        managed.record_update(Manager("before-first-apply", "Update"), None, live)
    live = live or shape.zero()

    previous = managed.owners.pop(manager, Ownership(set()))
    applied = managed.ownable(applied_paths(config, shape), manager.subresource)
    still_owned = applied.union(*(owned.paths for owned in managed.owners.values()))
    still_owned.add(("f:metadata",))  # Nobody owns the name or the UID, but they stay.
    merged: Json = _prune(_merge(live, config, shape), shape, previous.paths, still_owned)

    difference = Difference(live, merged, shape)
    changed = managed.ownable(difference.changed, manager.subresource)
    if not force:
        _check_conflicts(managed, changed)
    _check_nulls(
        kind, managed.ownable(_refused_nulls(merged, shape, ()), manager.subresource), merged
    )
    for owned in managed.owners.values():
        owned.paths -= changed | managed.ownable(difference.removed, manager.subresource)
    managed.owners[manager] = Ownership(applied, previous.time if merged == live else now())
    return merged | {"metadata": merged["metadata"] | {"managedFields": managed.encode()}}


def _check_config(kind: Kind, config: Any) -> None:
    if not isinstance(config, dict):
        raise status.bad_request("an apply patch must be an object")
    if (config.get("apiVersion"), config.get("kind")) != (kind.api_version, kind.name):
        raise status.bad_request(f"apiVersion and kind must be {kind.api_version} and {kind.name}")
    try:
        if kind.shape.conform(config, "")["metadata"].get("managedFields") is not None:
            raise status.bad_request("metadata.managedFields: must not be set in an apply patch")
    except ShapeError as error:
        raise _does_not_fit(str(error)) from None
    _check_structure(config, kind.apply_shape, ())


def _check_structure(value: Any, shape: Shape, path: Path) -> None:
    seen = set()
    for child in children(value, shape):
        where = (*path, child.step)
        if child.shape is UNDECLARED:
            raise _does_not_fit(f"{as_text(where)}: field not declared in schema")
        if child.step in seen:
            raise _does_not_fit(f"{as_text(where)}: the list has this item twice")
        seen.add(child.step)
        _check_structure(child.value, child.shape, where)


def _does_not_fit(why: str) -> ApiError:
    # Kubernetes answers 500 here, although the fault is the client's.
    return ApiError(500, "", f"the apply patch does not fit the kind's schema: {why}")


def _check_conflicts(managed: ManagedFields, changed: set[Path]) -> None:
    causes = [
        Cause(as_text(path), "FieldManagerConflict", f'conflict with "{other.name}"')
        for other, owned in managed.owners.items()
        for path in sorted(owned.paths & changed)
    ]
    if causes:
        listed = "; ".join(f"{cause.message}: {cause.field}" for cause in causes)
        message = f"Apply failed: {listed}. Leave these fields out, or take them with force=true"
        raise ApiError(409, "Conflict", message, {"causes": [cause._asdict() for cause in causes]})


def _refused_nulls(value: Any, shape: Shape, path: Path) -> Iterator[Path]:
    if value is None and shape.refuses_null:
        yield path
    for child in children(value, shape):
        yield from _refused_nulls(child.value, child.shape, (*path, child.step))


def _check_nulls(kind: Kind, paths: set[Path], obj: Json) -> None:
    """Other writes drop such nulls from a custom resource, but an apply is refused for them."""
    why = "Invalid value: must not be null, nor lose its last entry while it is still applied"
    causes = [
        Cause(as_text(path).lstrip("."), "FieldValueTypeInvalid", why) for path in sorted(paths)
    ]
    if causes:
        raise kind.invalid(obj["metadata"].get("name", ""), causes)


def _merge(live: Any, config: Any, shape: Shape) -> Any:
    """Neither argument is changed."""
    if config is None and is_granular(live, shape):
        return live  # Null says nothing about the fields within, which others may own.
    if type(live) is not type(config) or not is_granular(config, shape):
        return config
    existing = {child.step: child.value for child in children(live, shape)}
    applied = [
        child._replace(value=_merge(existing.get(child.step, ABSENT), child.value, child.shape))
        for child in children(config, shape)
    ]
    return _rebuild(config, _interleave(children(live, shape), applied))


def _interleave(live: list[Child], applied: list[Child]) -> list[Child]:
    """The applied items in their order, with each other item before those that it preceded."""
    applied_steps, live_steps = ({child.step for child in side} for side in (applied, live))
    shared = deque(child.step for child in applied if child.step in live_steps)
    remaining, result = deque(live), []
    for child in applied:
        while remaining and not (shared and remaining[0].step == shared[0]):
            if (passed := remaining.popleft()).step not in applied_steps:
                result.append(passed)
        result.append(child)
        if child.step in live_steps:
            shared.popleft()
    return result + [child for child in remaining if child.step not in applied_steps]


def _prune(value: Any, shape: Shape, previous: set[Path], owned: set[Path]) -> Any:
    """Remove what the manager applied last time, if nobody owns it now.

    Both sets of paths are relative to `value`.
    """
    if not previous or not is_granular(value, shape):
        return value
    kept = []
    for child in children(value, shape):
        was, now = (
            {path[1:] for path in paths if path[:1] == (child.step,)} for paths in (previous, owned)
        )
        # A struct is owned through any of its fields. An item or a map's key only by its own path.
        if is_struct_field(child.step, shape):
            abandoned = bool(was) and not now
        else:
            abandoned = () in was and () not in now
        if not abandoned:
            kept.append(child._replace(value=_prune(child.value, child.shape, was, now)))
    # As in Kubernetes, a map or list that loses its last entry becomes null, not empty.
    return None if value and not kept else _rebuild(value, kept)


def _rebuild(original: Any, parts: list[Child]) -> Any:
    if isinstance(original, list):
        return [child.value for child in parts]
    return {child.step.removeprefix("f:"): child.value for child in parts}
