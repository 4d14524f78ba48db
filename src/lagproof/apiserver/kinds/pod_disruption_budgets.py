"""PodDisruptionBudgets, and the body of an eviction request."""

from lagproof.apiserver.kinds import meta
from lagproof.apiserver.kinds.kind import Kind
from lagproof.apiserver.shape import (
    INT,
    INT_OR_STR,
    LONG,
    OBJECT,
    STR,
    TIME,
    MapOf,
    always,
    optional,
    struct,
)
from lagproof.apiserver.status import Json
from lagproof.apiserver.validation import PATH_SEGMENT, Field

_COUNTS = ("disruptionsAllowed", "currentHealthy", "desiredHealthy", "expectedPods")


def _default(pdb: Json) -> None:
    for condition in pdb["status"].get("conditions", ()):
        meta.set_defaults(condition, reason="", message="")


def _validate(pdb: Field, _: Json | None) -> None:
    spec, status = pdb["spec"], pdb["status"]
    bounds = spec.given(("minAvailable", "maxUnavailable"))
    if len(bounds) > 1:
        spec.invalid("cannot have both minAvailable and maxUnavailable")
    for bound in bounds:
        bound.int_or_percent_up_to_100()
    meta.validate_selector(spec["selector"])
    spec["unhealthyPodEvictionPolicy"].one_of("AlwaysAllow", "IfHealthyBudget")
    for count in status.given(_COUNTS):
        count.at_least(0)
    for condition in status["conditions"]:
        condition["status"].one_of("True", "False", "Unknown")
        condition["reason"].required()
        condition["lastTransitionTime"].required()


PDB = Kind(
    name="PodDisruptionBudget",
    plural="poddisruptionbudgets",
    group="policy",
    short_names=("pdb",),
    subresources=("status",),
    name_syntax=PATH_SEGMENT,
    shape=meta.top_level(
        spec=always(
            struct(
                selector=meta.LABEL_SELECTOR,
                minAvailable=optional(INT_OR_STR),
                maxUnavailable=optional(INT_OR_STR),
                unhealthyPodEvictionPolicy=optional(STR),
            )
        ),
        status=always(
            struct(
                **dict.fromkeys(_COUNTS, always(INT)),
                observedGeneration=LONG,
                disruptedPods=MapOf(TIME),
                conditions=meta.conditions(),
            )
        ),
    ),
    default=_default,
    validate=_validate,
    initial_status=lambda _: dict.fromkeys(_COUNTS, 0),
    generation_fields=lambda pdb: pdb["spec"],
    update_needs_version=True,
)

EVICTION = Kind(
    name="Eviction", plural="evictions", group="policy", shape=meta.top_level(deleteOptions=OBJECT)
)
