"""One module for each cause. Each defines `CAUSE`, which `diagnose.registry` collects."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass

from lagproof.diagnose.attribution import CauseName
from lagproof.diagnose.evidence import ClusterEvidence, FileEvidence, Lost, RunEvidence
from lagproof.diagnose.finding import Finding


@dataclass(frozen=True)
class Cause:
    name: CauseName
    summary: str  # The text of its SARIF rule.
    from_run: Callable[[RunEvidence, Lost], Finding | None]  # For `rehearse`.
    from_cluster: Callable[[ClusterEvidence, Lost], Finding | None] | None = None  # For `verify`.
    from_files: Callable[[FileEvidence], Iterable[Finding]] | None = None  # For `check`.
    _: KW_ONLY
    order: int  # Of findings that are equally serious, the one with the lowest is listed first.
    colour: str = "#7a8494"  # Of its lost requests on the HTML page.
    # If False, `from_run` and `from_cluster` are called only if requests were lost to this cause.
    shows_without_loss: bool = False
