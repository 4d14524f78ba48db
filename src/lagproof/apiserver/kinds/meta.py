"""What all kinds have in common: metadata, labels and label selectors."""

import re

from lagproof.apiserver.shape import (
    BOOL,
    LONG,
    STR,
    STRING_MAP,
    STRINGS,
    TIME,
    ListOf,
    Shape,
    Struct,
    always,
    atomic,
    optional,
    struct,
)
from lagproof.apiserver.status import Json
from lagproof.apiserver.validation import LABEL_VALUE, QUALIFIED_NAME, Field, Syntax

ORPHAN = "orphan"
FOREGROUND = "foregroundDeletion"
_MAX_ANNOTATION_BYTES = 256 * 1024

METADATA = always(
    struct(
        name=STR,
        generateName=STR,
        namespace=STR,
        uid=STR,
        resourceVersion=STR,
        generation=LONG,
        creationTimestamp=TIME,
        deletionTimestamp=TIME,
        deletionGracePeriodSeconds=optional(LONG),
        labels=STRING_MAP,
        annotations=STRING_MAP,
        finalizers=ListOf(STR, merge_as_set=True),
        ownerReferences=ListOf(
            atomic(
                struct(
                    apiVersion=STR,
                    kind=STR,
                    name=STR,
                    uid=STR,
                    controller=optional(BOOL),
                    blockOwnerDeletion=optional(BOOL),
                )
            ),
            merge_key="uid",
        ),
    )
)
REQUIREMENTS = ListOf(struct(key=always(STR), operator=always(STR), values=STRINGS))
LABEL_SELECTOR = atomic(struct(matchLabels=STRING_MAP, matchExpressions=REQUIREMENTS))
REFERENCE = atomic(
    struct(
        apiVersion=STR,
        kind=STR,
        namespace=STR,
        name=STR,
        uid=STR,
        resourceVersion=STR,
        fieldPath=STR,
    )
)


def top_level(**fields: Shape) -> Struct:
    return struct(apiVersion=STR, kind=STR, metadata=METADATA, **fields)


def conditions(**fields: Shape) -> ListOf:
    condition = struct(
        type=always(STR),
        status=always(STR),
        reason=STR,
        message=STR,
        lastTransitionTime=always(TIME),
        observedGeneration=LONG,
        **fields,
    )
    return ListOf(condition, merge_key="type")


def set_defaults(obj: Json, **defaults: object) -> None:
    for name, value in defaults.items():
        obj.setdefault(name, value)


def validate(metadata: Field, old: Json | None, name_syntax: Syntax) -> None:
    if not metadata["name"]:
        metadata["name"].missing("name or generateName is required")
    metadata["name"].matches(name_syntax)
    prefix = metadata["generateName"]
    # generateName may end in a dash. Kubernetes then ignores the character before it too.
    if prefix and not name_syntax.allows(re.sub(".-$", "a", prefix.value)):
        prefix.invalid(f"must be {name_syntax.wanted}")
    validate_labels(metadata["labels"])
    validate_annotations(metadata["annotations"])
    _validate_owners(metadata["ownerReferences"])

    finalizers = metadata["finalizers"]
    names = set(finalizers.value or ())
    for finalizer in finalizers:
        finalizers.with_value(finalizer.value).matches(QUALIFIED_NAME)
    if {ORPHAN, FOREGROUND} <= names:
        finalizers.invalid(f"cannot hold both {ORPHAN} and {FOREGROUND}")
    if old is not None:
        for name in ("uid", "deletionTimestamp", "deletionGracePeriodSeconds"):
            metadata[name].unchanged(old.get(name))
        if "deletionTimestamp" in old and names - set(old.get("finalizers", ())):
            finalizers.forbidden("none can be added to an object that is being deleted")


def validate_labels(labels: Field) -> None:
    for key, value in (labels.value or {}).items():
        labels.with_value(key).matches(QUALIFIED_NAME)
        labels.with_value(value).matches(LABEL_VALUE)


def validate_annotations(annotations: Field) -> None:
    pairs = annotations.value or {}
    for key in pairs:
        annotations.with_value(key.lower()).matches(QUALIFIED_NAME)
    if sum(len((key + value).encode()) for key, value in pairs.items()) > _MAX_ANNOTATION_BYTES:
        annotations.too_long(_MAX_ANNOTATION_BYTES)


def _validate_owners(owners: Field) -> None:
    for owner in owners:
        for name in ("apiVersion", "kind", "name", "uid"):
            if not owner[name]:
                owners.with_value(owner.value)[name].invalid("must not be empty")
    if sum(bool(owner["controller"].value) for owner in owners) > 1:
        owners.invalid("only one owner can be the controller")


def validate_selector(selector: Field) -> None:
    validate_labels(selector["matchLabels"])
    for term in selector["matchExpressions"]:
        operator, values = term["operator"], term["values"]
        term["key"].matches(QUALIFIED_NAME)
        for value in values:
            value.matches(LABEL_VALUE)
        if operator.value in ("In", "NotIn"):
            values.required()
        elif operator.value not in ("Exists", "DoesNotExist"):
            operator.invalid("must be In, NotIn, Exists or DoesNotExist")
        elif values:
            values.forbidden(f"{operator.value} takes no values")
