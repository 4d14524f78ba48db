"""One module a cause. Each defines `CAUSE`, and `diagnose.registry` finds it by that."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from lagproof.diagnose.attribution import CauseName
from lagproof.diagnose.evidence import ClusterEvidence, FileEvidence, Lost, RunEvidence
from lagproof.diagnose.finding import Finding


class Cause(NamedTuple):
    name: CauseName
    summary: str  # The text of its SARIF rule.
    order: int  # Among findings that are equally serious.
    from_run: Callable[[RunEvidence, Lost], Finding | None]  # For `rehearse`.
    from_cluster: Callable[[ClusterEvidence, Lost], Finding | None] | None = None  # For `verify`.
    from_files: Callable[[FileEvidence], Iterable[Finding]] | None = None  # For `check`.
    colour: str = "#7a8494"  # Of its lost requests on the HTML page.
    shows_without_loss: bool = False  # Otherwise a run is asked only if it lost requests to it.
