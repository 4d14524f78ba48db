"""A custom resource's structural schema: pruning, defaults and validation."""

import copy
import re
from dataclasses import replace
from typing import Any

from lagproof.apiserver.kinds import meta
from lagproof.apiserver.shape import (
    BOOL,
    LONG,
    STR,
    STRINGS,
    UNDECLARED,
    ListOf,
    Scalar,
    Shape,
    ShapeError,
    Struct,
    optional,
    struct,
)
from lagproof.apiserver.status import Json
from lagproof.apiserver.validation import Field

_KEEP_UNKNOWN = "x-kubernetes-preserve-unknown-fields"
_INT_OR_STRING = "x-kubernetes-int-or-string"
_EMBEDDED = "x-kubernetes-embedded-resource"
_HEADER = ("apiVersion", "kind", "metadata")
_TYPES: dict[str, tuple[type, ...]] = {
    "array": (list,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "object": (dict,),
    "string": (str,),
}
_NUMBER = optional(Scalar("a number", (int, float)))
_KEYWORDS = struct(
    type=STR,
    pattern=STR,
    required=STRINGS,
    nullable=BOOL,
    enum=Scalar("a list", (list,)),
    properties=Scalar("an object", (dict,)),
    additionalProperties=Scalar("an object or a boolean", (dict, bool)),
    minimum=_NUMBER,
    maximum=_NUMBER,
    multipleOf=_NUMBER,
    **{
        f"{bound}{measure}": optional(LONG)
        for bound in ("min", "max")
        for measure in ("Length", "Items", "Properties")
    },
    **{"x-kubernetes-list-map-keys": STRINGS},
)
_ABSENT = object()


def check(schema: Field, *, root: bool = True) -> None:
    """Normalise a schema in place, and report where it is not structural. Raises ShapeError."""
    if not isinstance(schema.value, dict):
        raise ShapeError(schema.path, "an object", schema.value)
    normal = _KEYWORDS.conform(schema.value, schema.path)
    schema.value.clear()
    schema.value.update(normal)
    earlier_errors = len(schema.causes)

    kind = schema["type"]
    kind.one_of(*_TYPES)
    if not (kind or normal.get(_KEEP_UNKNOWN) or normal.get(_INT_OR_STRING)):
        kind.missing("every field needs a type")
    elif root and kind and kind.value != "object":
        kind.invalid("must be object at the root")
    if kind.value == "array" and not schema["items"]:
        schema["items"].missing("an array needs a schema for its items")
    if schema["$ref"]:
        schema["$ref"].forbidden("references are not supported")
    for name, child in normal.get("properties", {}).items():
        check(Field(child, f"{schema.path}.properties[{name}]", schema.causes), root=False)
    if schema["items"]:
        check(schema["items"], root=False)
    if isinstance(normal.get("additionalProperties"), dict):
        check(schema["additionalProperties"], root=False)
    if schema["default"] and len(schema.causes) == earlier_errors:
        validate(schema["default"], normal)


def normalise(value: Any, schema: Json, *, resource: bool = False) -> Any:
    """Prune unknown fields and disallowed nulls, and apply defaults. Objects change in place."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        return int(value)
    if isinstance(value, list) and (items := schema.get("items")):
        if schema.get(_KEEP_UNKNOWN):
            items = items | {_KEEP_UNKNOWN: True}
        return [normalise(_or_default(item, items), items) for item in value]
    if not isinstance(value, dict):
        return value
    for name, child in schema.get("properties", {}).items():
        if name not in value and child.get("default") is not None:
            value[name] = copy.deepcopy(child["default"])
    for name in list(value):
        if name in _HEADER and (resource or schema.get(_EMBEDDED)):
            continue
        child = _child(schema, name)
        if child is None:
            if not schema.get(_KEEP_UNKNOWN):
                del value[name]
        elif (given := _or_default(value[name], child)) is None and not child.get("nullable"):
            del value[name]
        else:
            value[name] = normalise(given, child)
    return value


def _or_default(value: Any, schema: Json) -> Any:
    needs_default = value is None and not schema.get("nullable")
    return copy.deepcopy(schema.get("default")) if needs_default else value


def _child(schema: Json, name: str) -> Json | None:
    others = schema.get("additionalProperties")
    found = schema.get("properties", {}).get(name, {"nullable": True} if others is True else others)
    return found if isinstance(found, dict) else None


def validate(field: Field, schema: Json, old: Any = _ABSENT) -> None:
    value = field.value
    # Validation ratcheting: an unchanged value stays valid if the schema has become stricter.
    if (type(value) is type(old) and value == old and not isinstance(value, dict | list)) or (
        value is None and schema.get("nullable")
    ):
        return
    wanted = ["integer", "string"] if schema.get(_INT_OR_STRING) else [schema.get("type", "")]
    types = [each for name in wanted for each in _TYPES.get(name, ())]
    if types and type(value) not in types:
        field.wrong_type(f"must be of type {' or '.join(wanted)}")
        return
    if "enum" in schema and value not in schema["enum"]:
        field.unsupported(map(str, schema["enum"]))
    if isinstance(value, dict):
        _validate_object(field, schema, old if isinstance(old, dict) else None)
    elif isinstance(value, list):
        if value != old:
            _validate_array(field, schema)
    elif isinstance(value, str):
        _validate_size(field, schema, "Length", "characters")
        if not _matches(schema.get("pattern", ""), value):
            field.invalid(f"must match {schema['pattern']}")
    elif type(value) in _TYPES["number"]:
        _validate_number(field, schema)


def _matches(pattern: str, text: str) -> bool:
    try:
        return re.search(pattern, text, re.ASCII) is not None
    except re.error:  # Go has character classes that Python lacks, such as \p{L}.
        return True


def _validate_object(field: Field, schema: Json, old: Json | None) -> None:
    if field.value != old:
        _validate_size(field, schema, "Properties", "fields")
        for name in schema.get("required", ()):
            if name not in field.value:
                field[name].missing()
    for name in field.value:
        if child := _child(schema, name):
            validate(field[name], child, (old or {}).get(name, _ABSENT))


def _validate_array(field: Field, schema: Json) -> None:
    _validate_size(field, schema, "Items", "items")
    keys = schema.get("x-kubernetes-list-map-keys")
    seen: set[str] = set()
    for item in field:
        validate(item, schema.get("items") or {})
        if keys and isinstance(item.value, dict):
            item.with_value(repr([item.value.get(key) for key in keys])).unique(seen)
        elif schema.get("x-kubernetes-list-type") == "set":
            item.with_value(repr(item.value)).unique(seen)


def _validate_size(field: Field, schema: Json, measure: str, unit: str) -> None:
    least, most = schema.get(f"min{measure}", 0), schema.get(f"max{measure}", len(field.value))
    if len(field.value) < least:
        field.invalid(f"must have at least {least} {unit}")
    if len(field.value) > most:
        field.invalid(f"must have at most {most} {unit}")


def _validate_number(field: Field, schema: Json) -> None:
    value, low, high = field.value, schema.get("minimum"), schema.get("maximum")
    if low is not None and (value < low or (value == low and schema.get("exclusiveMinimum"))):
        field.invalid(f"must be {'above' if schema.get('exclusiveMinimum') else 'at least'} {low}")
    if high is not None and (value > high or (value == high and schema.get("exclusiveMaximum"))):
        field.invalid(f"must be {'below' if schema.get('exclusiveMaximum') else 'at most'} {high}")
    step = schema.get("multipleOf")
    if step and isinstance(step, int) and value % step:
        field.invalid(f"must be a multiple of {step}")


class _Schemaless(Shape):
    """A part of an object whose unknown fields are preserved: a map at every level."""

    def child(self, name: str) -> Shape:
        return self

    def is_field(self, name: str) -> bool:
        return False


def object_shape(schema: Json, *, resource: bool = False) -> Struct:
    """An object's schema as the shape by which server-side apply merges it."""
    fields = {name: _shape(child) for name, child in schema.get("properties", {}).items()}
    if resource or schema.get(_EMBEDDED):
        fields |= meta.top_level().fields
    additional = schema.get("additionalProperties")
    if isinstance(additional, dict):
        others = _shape(additional)
    elif additional or schema.get(_KEEP_UNKNOWN) or not fields:
        others = _Schemaless()
    else:
        others = UNDECLARED
    return Struct(fields, others, atomic=schema.get("x-kubernetes-map-type") == "atomic")


def _shape(schema: Json) -> Shape:
    accepts_null = schema.get("nullable") or "default" in schema
    return replace(_structure(schema), refuses_null=not accepts_null)


def _structure(schema: Json) -> Shape:
    if schema.get("type") == "object":
        return object_shape(schema)
    if schema.get("type") != "array":
        return _Schemaless()
    items, keys = schema["items"], tuple(schema.get("x-kubernetes-list-map-keys", ()))
    properties = items.get("properties", {})
    defaults = {
        key: properties[key]["default"] for key in keys if "default" in properties.get(key, ())
    }
    is_set = schema.get("x-kubernetes-list-type") == "set"
    return ListOf(_shape(items), more_keys=keys, key_defaults=defaults, apply_as_set=is_set)
