"""Every cause, with what explains it: its evidence, its place in the manifest, and its remedy."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal

import msgspec

from lagproof.diagnose import serving, sidecars, stopping, streams
from lagproof.diagnose.attribution import Cause
from lagproof.diagnose.evidence import Advice, Evidence, Lost
from lagproof.recording.facts import Request

Catalogue = dict[Cause, Callable[[Evidence, Lost], Advice | None]]

_CATALOGUE: Catalogue = {
    "stale-route": stopping.stale_route,
    "cut-in-flight": stopping.cut_in_flight,
    "killed-at-deadline": stopping.killed_at_deadline,
    "stream-cut": streams.stream_cut,
    "signal-ignored": stopping.signal_ignored,
    "prestop-failed": stopping.prestop_failed,
    "stale-connection": stopping.stale_connection,
    "sidecar-stopped-first": sidecars.sidecar_stopped_first,
    "not-ready": serving.not_ready,
    "no-endpoints": serving.no_endpoints,
    "overload": serving.overload,
    "drain-blocked": serving.drain_blocked,
    "baseline": serving.baseline,
    "unexplained": serving.unexplained,
}


class Finding(msgspec.Struct, frozen=True):
    cause: Cause
    severity: Literal["error", "warning", "note"]
    workload: str
    lost: int
    file: str
    line: int
    message: str
    fix: str
    view: Literal["proxy", "ingress"] | None = None  # Whose was stale, for `stale-route`.
    inferred: bool = False  # From timing alone, on a real cluster.


def findings(evidence: Evidence, catalogue: Catalogue = _CATALOGUE) -> Iterator[Finding]:
    for cause, explain in catalogue.items():
        lost = evidence.losses.get(cause, ())
        if advice := explain(evidence, lost):
            yield Finding(
                cause=cause,
                severity="error" if lost or advice.certain else "warning",
                workload=evidence.run.workload.name,
                lost=len(lost),
                file=advice.place.file,
                line=advice.place.line,
                message=advice.message + (f" Seen as: {_tally(lost)}." if lost else ""),
                fix=advice.fix,
                view=advice.view,
                inferred=evidence.run.setup.live is not None,
            )


def _tally(lost: Lost) -> str:
    kinds = Counter(map(_symptom, lost))
    return ", ".join(f"{kind} ({count})" for kind, count in kinds.most_common())


def _symptom(request: Request) -> str:
    if request.detail and not request.gateway_status:
        return request.detail
    if request.gateway_status:
        return f"HTTP {request.gateway_status} from the ingress"
    return f"HTTP {request.status}" if request.outcome == "status" else request.outcome
