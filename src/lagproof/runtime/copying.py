"""Deep copies of models. `copy.deepcopy` would be a third of what a create costs."""

import copy
from datetime import datetime
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, force_setattr, replace

T = TypeVar("T")

_IMMUTABLE = frozenset({str, int, bool, float, bytes, type(None), datetime})


def detached(value: T) -> T:
    """A copy that shares nothing mutable with `value`, which must hold no cycle."""
    result: T = _copy(value, {})
    return result


def _copy(value: Any, memo: dict[int, Any]) -> Any:
    # What was one object stays one: a write matches the items of lists by their identity.
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if id(value) in memo:
        return memo[id(value)]
    held: Any
    if kind is list:
        held = [_copy(item, memo) for item in value] if value else []
    elif kind is dict:
        held = {name: _copy(item, memo) for name, item in value.items()} if value else {}
    elif isinstance(value, Struct):
        held = replace(value)
        for name, item in asdict(value).items():
            if type(item) not in _IMMUTABLE:
                force_setattr(held, name, _copy(item, memo))  # A user's model may be frozen.
    else:
        held = copy.deepcopy(value, memo)
    memo[id(value)] = held
    return held
