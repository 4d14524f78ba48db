"""The base of all models. It remembers which fields were set, for server-side apply."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Self

import msgspec


class _ModelMeta(msgspec.StructMeta):
    """Records the fields that a constructor was given. Decoding does not go through it."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: Any, **options: Any) -> Any:
        namespace.pop("__slots__", None)  # `msgspec.defstruct` adds it, and then calls us.
        # The record lives in the instance's `__dict__`, which msgspec forbids with `gc=False`.
        parents = [base.__struct_config__ for base in bases if isinstance(base, _ModelMeta)]
        if any(parent.dict for parent in parents):
            options.pop("gc", None)
        elif parents and options.get("gc", all(parent.gc for parent in parents)):
            options["dict"] = True
        return super().__new__(cls, name, bases, namespace, **options)

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        model = super().__call__(*args, **kwargs)
        if cls.__dictoffset__:
            model.__dict__["_given"] = (*cls.__struct_fields__[: len(args)], *kwargs)
        return model


class Model(
    msgspec.Struct,
    metaclass=_ModelMeta,
    rename="camel",
    omit_defaults=True,
    repr_omit_defaults=True,
):
    """A part of an object. Defaults are left out of requests, so they must be the API's own.

    Server-side apply is the exception: it sends every field that was passed or assigned.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if type(self).__dictoffset__ and name not in (given := _given(self)):
            self.__dict__["_given"] = (*given, name)

    def __copy__(self) -> Self:
        return _with_given(msgspec.structs.replace(self), _given(self))  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        # msgspec's own calls the constructor, after which every field would count as given.
        return _rebuild, (type(self), msgspec.structs.asdict(self), _given(self))


def add_given_defaults(body: Any, value: Any) -> None:
    """Add to `body`, the JSON form of `value`, the fields that were set to their defaults."""
    if isinstance(value, list | tuple) and isinstance(body, list):
        for item_body, item in zip(body, value, strict=True):
            add_given_defaults(item_body, item)
    elif isinstance(value, Mapping) and isinstance(body, dict):
        for name, item in value.items():
            add_given_defaults(body.get(name), item)
    elif isinstance(value, msgspec.Struct) and isinstance(body, dict):
        for attribute, name in public_fields(type(value)):
            item = getattr(value, attribute)
            if item is not None and item is not msgspec.UNSET:
                if name not in body and attribute in _given(value):
                    body[name] = msgspec.to_builtins(item)
                add_given_defaults(body.get(name), item)


@cache
def public_fields(model: type[msgspec.Struct]) -> list[tuple[str, str]]:
    """The attribute and JSON name of each field, except those for `Object`'s own use."""
    pairs = zip(model.__struct_fields__, model.__struct_encode_fields__, strict=True)
    return [(attribute, name) for attribute, name in pairs if name not in ("$source", "$items")]


def _given(model: object) -> tuple[str, ...]:
    return getattr(model, "_given", ())


def _with_given(model: Any, given: tuple[str, ...]) -> Any:
    if type(model).__dictoffset__:
        model.__dict__["_given"] = given
    return model


def _rebuild(model: type[Model], values: dict[str, Any], given: tuple[str, ...]) -> Any:
    return _with_given(model(**values), given)
