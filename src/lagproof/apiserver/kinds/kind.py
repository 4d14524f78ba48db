"""What the server has to know about a kind."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from lagproof.apiserver import status
from lagproof.apiserver.shape import Struct
from lagproof.apiserver.status import ApiError, Cause, Json
from lagproof.apiserver.validation import DNS_SUBDOMAIN, Field, Syntax


def _no_op(*_: object) -> None:
    pass


@dataclass(frozen=True, eq=False, kw_only=True)
class Kind:
    """A write goes through `shape`, `default`, `allocate` and `validate`, in that order.

    The second argument of `allocate` and `validate` is the stored object, or None on creation.
    """

    name: str
    plural: str
    group: str = ""
    version: str = "v1"
    namespaced: bool = True
    short_names: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    subresources: tuple[str, ...] = ()
    name_syntax: Syntax = DNS_SUBDOMAIN
    # Field selectors besides name and namespace, each with its value when the field is absent.
    selectors: Mapping[str, str] = field(default_factory=dict)

    shape: Struct
    schema_shape: Struct | None = None  # For a custom resource, the shape that its CRD gives it.
    default: Callable[[Json], None] = _no_op
    # Fills in fields that the server assigns. Its third argument is the kind's other objects.
    allocate: Callable[[Field, Json | None, Iterable[Json]], None] = _no_op
    validate: Callable[[Field, Json | None], None] = _no_op
    # Replaces the status that a new object came with.
    initial_status: Callable[[Json], Json] | None = None
    # Metadata that a write to the status subresource cannot change.
    status_cannot_change: tuple[str, ...] = ()
    # The part of an object whose change raises `metadata.generation`.
    generation_fields: Callable[[Json], object] | None = None
    # A deleted object's grace period in seconds, given the one that the request asked for.
    grace_period: Callable[[Json, int | None], int] | None = None

    returns_deleted: bool = False  # DELETE answers with the object instead of a Status.
    orphans_by_default: bool = False  # The default propagation policy is Orphan.
    delete_collection: bool = True
    create_on_update: bool = False
    update_needs_version: bool = False
    crd_name: str = ""  # For a custom resource, the name of its CustomResourceDefinition.

    # Editing a CRD builds a new Kind, which must find the objects of the old one.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kind) and (self.group, self.plural) == (other.group, other.plural)

    def __hash__(self) -> int:
        return hash(self.plural)

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def apply_shape(self) -> Struct:
        """The shape by which server-side apply merges, and managedFields are tracked."""
        return self.schema_shape or self.shape

    @cached_property
    def selectable(self) -> Mapping[str, str]:
        return {"metadata.name": "", "metadata.namespace": "", **self.selectors}

    def field_values(self, obj: Json) -> dict[str, str]:
        values = {}
        for path, absent in self.selectable.items():
            value: Any = obj
            for name in path.split("."):
                value = value.get(name) if isinstance(value, dict) else None
            text = str(value).lower() if isinstance(value, bool) else str(value)
            values[path] = absent if value is None else text
        return values

    def decode(self, body: Any) -> Json:
        """Check the types in a request's body, and normalise it. Raises ShapeError and ApiError."""
        obj = self.shape.conform(body, "")
        for name, expected in (("apiVersion", self.api_version), ("kind", self.name)):
            if self.crd_name and name not in obj:
                raise status.bad_request(f"{name}: a custom resource must state it")
            if obj.setdefault(name, expected) != expected:
                raise status.bad_request(f"{name}: must be {expected} at this URL, not {obj[name]}")
        return obj

    def about(self, name: str) -> Json:
        return status.about(self.group, self.plural, name)

    def invalid(self, name: str, causes: Sequence[Cause]) -> ApiError:
        return status.invalid(status.about(self.group, self.name, name), causes)
