"""Generates a CustomResourceDefinition from a model, so that the two cannot disagree."""

from typing import Any

import msgspec
from msgspec import inspect

from lagproof.kube.meta import Condition, Json, Object

_ANYTHING = {"x-kubernetes-preserve-unknown-fields": True}
_SCALARS: dict[type, Json] = {
    inspect.AnyType: _ANYTHING,
    inspect.BoolType: {"type": "boolean"},
    inspect.IntType: {"type": "integer"},
    inspect.FloatType: {"type": "number"},
    inspect.StrType: {"type": "string"},
    inspect.BytesType: {"type": "string", "format": "byte"},
    inspect.DateTimeType: {"type": "string", "format": "date-time"},
    inspect.DateType: {"type": "string", "format": "date"},
    inspect.UUIDType: {"type": "string", "format": "uuid"},
}
_BOUNDS = {"ge": "minimum", "gt": "minimum", "le": "maximum", "lt": "maximum"}
_LENGTH_UNITS = {"string": "Length", "array": "Items", "object": "Properties"}


def crd_for(kind: type[Object]) -> Json:
    """The CRD manifest of a model. Raises TypeError for a field that no CRD can describe.

    Defaults, `Literal`, `Enum` and `msgspec.Meta` constraints become part of the schema. A
    `status` field becomes the status subresource.
    """
    resource = kind.resource
    group, _, version = resource.api_version.rpartition("/")
    if "." not in group:
        raise ValueError(f"{resource.api_version!r} needs a group with a dot, as in example.com/v1")
    schema = _schema(inspect.type_info(kind), kind.__name__, ())
    served: Json = {"name": version, "served": True, "storage": True}
    if "status" in schema["properties"]:
        served["subresources"] = {"status": {}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [{**served, "schema": {"openAPIV3Schema": schema}}],
        },
    }


def _schema(kind: Any, path: str, parents: tuple[type, ...]) -> Json:
    match kind:
        case inspect.Metadata():
            description = (kind.extra_json_schema or {}).get("description")
            schema = _schema(kind.type, path, parents)
            return {**schema, "description": description} if description else schema
        case inspect.UnionType():
            members = [each for each in kind.types if not isinstance(each, inspect.NoneType)]
            if len(members) == 1:
                return _schema(members[0], path, parents)
            # A quantity may also be a float, which the API takes only as a string.
            if {type(each) for each in members} - {inspect.FloatType} == {
                inspect.IntType,
                inspect.StrType,
            }:
                return {"x-kubernetes-int-or-string": True}
        case inspect.LiteralType():
            return _enum(list(kind.values))
        case inspect.EnumType():
            return _enum([each.value for each in kind.cls])
        case inspect.StructType() if kind.cls not in parents:
            return _object(kind, path, parents)
        case inspect.CollectionType():
            schema = {"type": "array", "items": _schema(kind.item_type, f"{path}[]", parents)}
            if getattr(kind.item_type, "cls", None) is Condition:
                schema |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
            return _constrained(schema, kind)
        case inspect.DictType():
            values = _schema(kind.value_type, f"{path}[]", parents)
            contents = values if values == _ANYTHING else {"additionalProperties": values}
            return _constrained({"type": "object", **contents}, kind)
        case _ if type(kind) in _SCALARS:
            return _constrained(dict(_SCALARS[type(kind)]), kind)
    raise TypeError(f"{path}: a CRD cannot describe this union, recursion or type. Use `Json`")


def _object(kind: inspect.StructType, path: str, parents: tuple[type, ...]) -> Json:
    properties, required = {}, []
    for field in kind.fields:
        if issubclass(kind.cls, Object) and field.name in Object.__struct_fields__:
            continue
        schema = _schema(field.type, f"{path}.{field.name}", (*parents, kind.cls))
        # Zero values stay implicit, as in Go. Defaulting them would fill objects with empty fields.
        if field.default is not msgspec.NODEFAULT and field.default:
            schema["default"] = msgspec.to_builtins(field.default)
        properties[field.encode_name] = schema
        if field.required:
            required.append(field.encode_name)
    described: Json = {"type": "object", "properties": properties}
    if parents and issubclass(kind.cls, Object):
        described |= {"x-kubernetes-embedded-resource": True, **_ANYTHING}
    return {**described, "required": required} if required else described


def _enum(values: list[Any]) -> Json:
    return {**_SCALARS[type(inspect.type_info(type(values[0])))], "enum": values}


def _constrained(schema: Json, kind: Any) -> Json:
    unit = _LENGTH_UNITS.get(schema.get("type", ""))
    keywords = {**_BOUNDS, "pattern": "pattern", "multiple_of": "multipleOf"}
    keywords |= {"min_length": f"min{unit}", "max_length": f"max{unit}"}
    for attribute, keyword in keywords.items():
        if (limit := getattr(kind, attribute, None)) is not None:
            schema[keyword] = limit
            if attribute in ("gt", "lt"):
                schema[f"exclusive{keyword.title()}"] = True
    return schema
