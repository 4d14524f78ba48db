"""Leases."""

from lagproof.apiserver.kinds import meta
from lagproof.apiserver.kinds.kind import Kind
from lagproof.apiserver.shape import INT, MICRO_TIME, STR, always, optional, struct
from lagproof.apiserver.status import Json
from lagproof.apiserver.validation import Field


def _validate(lease: Field, _: Json | None) -> None:
    lease["spec"]["leaseDurationSeconds"].at_least(1)
    lease["spec"]["leaseTransitions"].at_least(0)


LEASE = Kind(
    name="Lease",
    plural="leases",
    group="coordination.k8s.io",
    shape=meta.top_level(
        spec=always(
            struct(
                holderIdentity=optional(STR),
                leaseDurationSeconds=optional(INT),
                acquireTime=MICRO_TIME,
                renewTime=MICRO_TIME,
                leaseTransitions=optional(INT),
            )
        )
    ),
    validate=_validate,
    create_on_update=True,
    update_needs_version=True,
)
