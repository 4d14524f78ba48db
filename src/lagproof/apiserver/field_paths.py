"""The paths by which managedFields names the parts of an object, and the walks that find them.

A path is a tuple of steps in the FieldsV1 notation: `f:name` for a field or a map's key,
`k:{"name":"app"}` for an item of a keyed list, and `v:"value"` for an item of a set. A scalar or
an atomic value is a leaf: it has one path, and is replaced as a whole.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from lagproof.apiserver.shape import ListOf, Shape
from lagproof.apiserver.status import Json

Path = tuple[str, ...]
ABSENT: Any = object()


class Child(NamedTuple):
    step: str
    value: Any
    shape: Shape


def is_granular(value: Any, shape: Shape) -> bool:
    """Whether the parts of a value can have different managers."""
    if shape.atomic:
        return False
    if isinstance(value, list):
        return isinstance(shape, ListOf) and (bool(shape.keys) or shape.is_set)
    return isinstance(value, dict)


def children(value: Any, shape: Shape) -> list[Child]:
    """The fields or items of a granular value. A leaf has none."""
    if not is_granular(value, shape):
        return []
    if isinstance(shape, ListOf) and isinstance(value, list):
        return [Child(_item_step(item, shape), item, shape.item) for item in value]
    return [Child(f"f:{name}", field, shape.child(name)) for name, field in value.items()]


def _item_step(item: Any, shape: ListOf) -> str:
    if not shape.keys:
        return f"v:{_compact(item)}"
    fields = {**shape.key_defaults, **item} if isinstance(item, dict) else {}
    return f"k:{_compact({name: fields[name] for name in shape.keys if name in fields})}"


def _compact(value: Any) -> str:
    return msgspec.json.encode(value, order="sorted").decode()


def is_struct_field(step: str, parent: Shape) -> bool:
    """Whether a step is a field that the schema names, rather than a map's key or a list's item."""
    return step.startswith("f:") and parent.is_field(step.removeprefix("f:"))


def applied_paths(config: Any, shape: Shape, path: Path = ()) -> Iterator[Path]:
    """The paths that a manager owns by applying `config`: a struct's fields, not the struct."""
    for child in children(config, shape):
        is_leaf = child.value == {} or not is_granular(child.value, child.shape)
        if is_leaf or not is_struct_field(child.step, shape):
            yield (*path, child.step)
        yield from applied_paths(child.value, child.shape, (*path, child.step))


class Difference:
    """The paths at which `new` differs from `old`."""

    def __init__(self, old: Json, new: Json, shape: Shape) -> None:
        self.changed: set[Path] = set()  # Added or modified.
        self.removed: set[Path] = set()
        self._compare(old, new, shape, ())

    def _compare(self, old: Any, new: Any, shape: Shape, path: Path) -> None:
        if old == new:
            return
        if new is ABSENT:
            self.removed.add(path)
        elif old is ABSENT or not (is_granular(old, shape) or is_granular(new, shape)):
            self.changed.add(path)
        elif type(old) is not type(new) and None not in (old, new):
            self.changed.add(path)  # A field without a schema has changed its type.
        before = {child.step: child for child in children(old, shape)}
        after = {child.step: child for child in children(new, shape)}
        for step, child in (before | after).items():
            was, now = (side[step].value if step in side else ABSENT for side in (before, after))
            self._compare(was, now, child.shape, (*path, step))


def to_fields_v1(paths: set[Path]) -> Json:
    """Nest the paths. A path that is also the start of others is marked with `.`."""
    tree: Json = {}
    parents = {path[:length] for path in paths for length in range(len(path))}
    for path in sorted(paths):
        node = tree
        for step in path:
            node = node.setdefault(step, {})
        if path in parents:
            node["."] = {}
    return tree


def from_fields_v1(tree: Json, path: Path = ()) -> Iterator[Path]:
    for step, subtree in tree.items():
        if step == ".":
            yield path
        elif subtree and isinstance(subtree, dict):
            yield from from_fields_v1(subtree, (*path, step))
        else:
            yield (*path, step)


def as_text(path: Path) -> str:
    """A path as a conflict names it: `.spec.containers[name="app"].image`."""
    parts = []
    for step in path:
        prefix, _, text = step.partition(":")
        if prefix == "k":
            keys = msgspec.json.decode(text).items()
            parts.append(f"[{','.join(f'{name}={_compact(value)}' for name, value in keys)}]")
        else:
            parts.append(f".{text}" if prefix == "f" else f"[={text}]")
    return "".join(parts)
