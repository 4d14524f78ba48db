"""PersistentVolumeClaims. No volume controller runs here, so nothing binds them."""

from lagproof.apiserver import quantity
from lagproof.apiserver.kinds import meta
from lagproof.apiserver.kinds.kind import Kind
from lagproof.apiserver.shape import (
    OBJECT,
    QUANTITY,
    STR,
    STRINGS,
    TIME,
    MapOf,
    always,
    atomic,
    optional,
    struct,
)
from lagproof.apiserver.status import Json
from lagproof.apiserver.validation import DNS_SUBDOMAIN, Field

_MODES = ("ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod")


def _default(pvc: Json) -> None:
    pvc["spec"].setdefault("volumeMode", "Filesystem")
    pvc["status"].setdefault("phase", "Pending")


def validate_pvc_spec(spec: Field) -> None:
    modes = spec["accessModes"]
    modes.required()
    for mode in modes:
        modes.with_value(mode.value).one_of(*_MODES)
    if {"ReadWriteOncePod"} < set(_MODES).intersection(modes.value or ()):
        modes.forbidden("ReadWriteOncePod cannot be combined with another mode")
    storage = spec["resources"].entry("storage").with_value(_storage(spec.value))
    if storage.required() and quantity.amount(storage.value) <= 0:
        storage.invalid("must be greater than zero")
    if spec["storageClassName"].value:
        spec["storageClassName"].matches(DNS_SUBDOMAIN)
    spec["volumeMode"].one_of("Block", "Filesystem")
    meta.validate_selector(spec["selector"])


def _storage(spec: Json) -> str:
    return str(spec["resources"].get("requests", {}).get("storage", ""))


def _validate(pvc: Field, old: Json | None) -> None:
    spec = pvc["spec"]
    validate_pvc_spec(spec)
    if old is None:
        return
    before = old["spec"]
    mutable = {name for name in ("volumeName", "storageClassName") if name not in before}
    if old["status"]["phase"] == "Bound":
        mutable |= {"resources", "volumeAttributesClassName"}
    if any(spec[name].value != before.get(name) for name in {*spec.value, *before} - mutable):
        spec.forbidden("is immutable, except for the resources of a bound PVC")


PVC = Kind(
    name="PersistentVolumeClaim",
    plural="persistentvolumeclaims",
    short_names=("pvc",),
    subresources=("status",),
    shape=meta.top_level(
        spec=always(
            struct(
                accessModes=STRINGS,
                selector=meta.LABEL_SELECTOR,
                resources=always(struct(limits=MapOf(QUANTITY), requests=MapOf(QUANTITY))),
                volumeName=STR,
                volumeMode=optional(STR),
                storageClassName=optional(STR),
                volumeAttributesClassName=optional(STR),
                dataSource=atomic(OBJECT),
                dataSourceRef=OBJECT,
            )
        ),
        status=always(
            struct(
                phase=STR,
                accessModes=STRINGS,
                capacity=MapOf(QUANTITY),
                conditions=meta.conditions(lastProbeTime=always(TIME)),
            )
        ),
    ),
    default=_default,
    validate=_validate,
    initial_status=lambda _: {"phase": "Pending"},
    returns_deleted=True,
)
