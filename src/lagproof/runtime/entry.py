"""One cached object, and one change to it."""

from typing import Any, Generic, TypeVar

import msgspec

from lagproof.kube import Key, Object, ObjectMeta, OwnerReference, TransportError

T = TypeVar("T", bound=Object)


class UnfitObject(msgspec.ValidationError):
    """A cached object cannot be decoded into its model. Its metadata can still be read."""

    def __init__(self, kind: type[Object], key: Key, reason: str) -> None:
        super().__init__(kind, key, reason)
        self.kind = kind
        self.key = key
        self.reason = reason

    def __str__(self) -> str:
        return (
            f"{self.kind.resource.kind} {self.key} does not fit the model {self.kind.__name__}: "
            f"{self.reason}. Fix the object, or make the model accept it"
        )


# Hidden from the garbage collector, whose full passes would otherwise grow with the cache.
class Entry(msgspec.Struct, Generic[T], frozen=True, gc=False):
    """A cached object. Each reader decodes its own copy, so no reader can corrupt the cache."""

    kind: type[T]
    # Internal. Its lists are stored as tuples, which the garbage collector stops tracking.
    _meta: ObjectMeta
    raw: bytes

    @property
    def metadata(self) -> ObjectMeta:
        """It costs no decoding. The labels and annotations are shared: do not change them."""
        meta = self._meta
        owners, finalizers = list(meta.owner_references), list(meta.finalizers)
        return msgspec.structs.replace(meta, owner_references=owners, finalizers=finalizers)

    @staticmethod
    def parse(kind: type[T], source: bytes) -> "Entry[T]":
        """Decode only the metadata, and drop managedFields.

        They are nearly half of a Pod, and an update that omits them keeps them.
        """
        try:
            values = _values(_decode_head(source).metadata)
        except msgspec.DecodeError:
            return _parse_slowly(kind, source)
        if managed := bytes(values[-1]):
            name = source.find(_MANAGED)
            value = name + len(_MANAGED)
            end = value + len(managed)
            # An object may embed another, so check that these are the top-level managedFields.
            own = source.endswith(b'"metadata":', 0, source.find(b"{", 1)) or (
                source.find(_MANAGED, end) < 0
            )
            if not (own and source[name - 1] == _COMMA and source[value:end] == managed):
                return _parse_slowly(kind, source)
            source = source[: name - 1] + source[end:]
        return Entry(kind, _construct(ObjectMeta, *values[:-1]), source)

    def decode(self) -> T:
        """Raises `UnfitObject`."""
        try:
            return self.kind.from_json(self.raw)
        except msgspec.DecodeError as error:
            raise UnfitObject(self.kind, self._meta.key, str(error)) from None

    def __repr__(self) -> str:
        # No contents, nor annotations: they may be a Secret's.
        meta = self._meta
        return f"<Entry {self.kind.__name__} {meta.key} {meta.resource_version}>"


def same_state(one: Entry[T], other: Entry[T]) -> bool:
    # Compare contents too, since etcd reuses resource versions after a restore.
    if one._meta.resource_version != other._meta.resource_version:
        return False
    return one.raw == other.raw or _content(one.raw) == _content(other.raw)


class Change(Generic[T]):
    """One object appeared (no `old`), changed, or went away (no `new`).

    `old` and `new` have the same UID: a replacement under one name is two changes. Each is
    decoded when first read, which may raise `UnfitObject`.
    """

    __slots__ = ("_decoded_new", "_decoded_old", "_known", "_new", "_old")

    def __init__(
        self, old: Entry[T] | None, new: Entry[T] | None, known: Entry[T] | None = None
    ) -> None:
        self._known = known  # The cached state, if a deletion event carried a later one.
        self._old = old
        self._new = new
        self._decoded_old: T | None = None
        self._decoded_new: T | None = None

    @property
    def metadata(self) -> list[ObjectMeta]:
        """The metadata of each known state, oldest first. It costs no decoding."""
        return [side.metadata for side in (self._known, self._old, self._new) if side is not None]

    @property
    def key(self) -> Key:
        side = self._new or self._old
        assert side is not None
        return side._meta.key

    @property
    def old(self) -> T | None:
        """The previous state; for a deletion, the last one known."""
        if self._decoded_old is None and self._old is not None:
            self._decoded_old = self._old.decode()
        return self._decoded_old

    @property
    def new(self) -> T | None:
        if self._decoded_new is None and self._new is not None:
            self._decoded_new = self._new.decode()
        return self._decoded_new


class _Metadata(ObjectMeta):
    owner_references: tuple[OwnerReference, ...] = ()  # type: ignore[assignment]
    finalizers: tuple[str, ...] = ()  # type: ignore[assignment]
    managed_fields: msgspec.Raw = msgspec.Raw()


class _Head(msgspec.Struct, gc=False):
    metadata: _Metadata


_MANAGED = b'"managedFields":'
_COMMA = ord(",")
_decode_head = msgspec.json.Decoder(_Head).decode
_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_construct = msgspec.StructMeta.__call__  # Skips the Python code of `Model`'s metaclass.
_values = msgspec.structs.astuple


def _parse_slowly(kind: type[T], source: bytes) -> Entry[T]:
    """For JSON that is laid out unusually, and for metadata with fields that do not fit."""
    try:
        fields = _split(source)
        metadata = _split(fields["metadata"])
    except (msgspec.DecodeError, KeyError):
        raise TransportError(f"the server sent a {kind.resource.kind} with no metadata") from None
    metadata.pop("managedFields", None)
    fields["metadata"] = msgspec.Raw(msgspec.json.encode(metadata))
    fitting = {name: value for name, value in metadata.items() if _fits({name: value})}
    return Entry(kind, _read_metadata(fitting), msgspec.json.encode(fields))


def _read_metadata(fields: dict[str, msgspec.Raw]) -> ObjectMeta:
    return Object.from_json(msgspec.json.encode({"metadata": fields})).metadata


def _fits(fields: dict[str, msgspec.Raw]) -> bool:
    try:
        _read_metadata(fields)
    except msgspec.DecodeError:
        return False
    return True


def _content(raw: bytes) -> dict[str, Any]:
    fields = _split(raw)
    # A watch event has these two fields, but the item of a list does not.
    fields.pop("kind", None)
    fields.pop("apiVersion", None)
    return fields
