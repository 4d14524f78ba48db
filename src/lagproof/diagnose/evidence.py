"""What each cause of the catalogue is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from lagproof.diagnose.attribution import Cause
from lagproof.diagnose.run import Run
from lagproof.recording.facts import Request, SourceLocation

Lost = Sequence[Request]


@dataclass(frozen=True)
class Evidence:
    run: Run
    losses: Mapping[Cause, Lost]
    tolerated: float | None


@dataclass(frozen=True)
class Advice:
    place: SourceLocation
    message: str
    fix: str
    certain: bool = False  # An error even though no request is counted under it.
    view: Literal["proxy", "ingress"] | None = None


def unready_published(place: SourceLocation, message: str) -> Advice:
    """No probe and no hook can help while the Service disregards them."""
    return Advice(
        place,
        f"{message} With publishNotReadyAddresses, every pod is routed to until it has ended.",
        "Remove publishNotReadyAddresses from this Service. Let peers use a second one.",
    )
