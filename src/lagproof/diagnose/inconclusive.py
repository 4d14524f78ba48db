"""The reasons for which a run proves nothing. A false pass is the worst answer there is."""

from collections.abc import Iterator, Sequence

from lagproof.diagnose import engine, streams
from lagproof.diagnose.evidence import Evidence
from lagproof.diagnose.run import Run
from lagproof.recording import facts as f
from lagproof.recording.codes import InconclusiveCode

_STALL = 0.5  # A pause this long could hide a whole window of losses.
_LATE = 0.1
_LATE_SHARE = 0.05
_QUIETER = "Lower --rate, or rehearse on a less busy machine."


class Inconclusive(Exception):
    """Ends a run that has begun, but can no longer pass or fail."""

    def __init__(
        self, code: InconclusiveCode, reason: str, remedy: str, pod: str | None = None
    ) -> None:
        super().__init__(reason, remedy)
        self.code, self.reason, self.remedy, self.pod = code, reason, remedy, pod

    def as_fact(self, at: float) -> f.InconclusiveReason:
        return f.InconclusiveReason(at, self.code, self.reason, self.remedy, self.pod)


def doubts(evidence: Evidence) -> list[f.InconclusiveReason]:
    run = evidence.run
    found = [*run.all(f.InconclusiveReason), *_timing(run), *engine.late_starts(evidence)]
    if failed := evidence.losses.get("baseline"):
        reason = f"{len(failed)} requests failed before the rollout began"
        found.append(
            f.InconclusiveReason(
                failed[0].at, "baseline-failed", reason, "Mend the baseline first.", failed[0].pod
            )
        )
    played = run.deleted_pods or run.first(f.DrainBlocked)
    if not found and not (run.first(f.RunFinished) and played and run.requests):
        found.append(
            f.InconclusiveReason(
                0, "run-incomplete", "the run ended before the rollout did", "Rehearse again."
            )
        )
    if not found and not evidence.losses:
        thin = (*_luck(run), *engine.late_stops(run), *streams.untested(run))
        found += [*_breakdowns(run), *_outside_tool(run)] or thin
    return found


def fell_behind(requests: Sequence[f.Request]) -> list[float]:
    """How late the late ones were, if that is enough to matter."""
    late = [request.late for request in requests if request.late > _LATE]
    matters = late and (max(late) > _STALL or len(late) > _LATE_SHARE * len(requests))
    return late if matters else []


def _timing(run: Run) -> Iterator[f.InconclusiveReason]:
    if late := fell_behind(run.requests):
        reason = f"the load fell behind: {len(late)} requests were late, by up to {max(late):.2f} s"
        yield f.InconclusiveReason(0, "load-fell-behind", reason, _QUIETER)
    stalls = [s.seconds for s in run.all(f.Stalled) if s.at >= run.rollout and s.seconds > _STALL]
    if stalls:
        yield f.InconclusiveReason(
            0, "machine-busy", f"lagproof itself was held up for {max(stalls):.2f} s", _QUIETER
        )


def _breakdowns(run: Run) -> Iterator[f.InconclusiveReason]:
    """The run may have ended before such a pod had cost anything."""
    for pod in run.pods.values():
        if pod.breakdown:
            reason = f"no request was lost, but {pod.breakdown.story}"
            yield f.InconclusiveReason(
                pod.breakdown.at, "container-failed", reason, "See its output.", pod.uid
            )


def _outside_tool(run: Run) -> Iterator[f.InconclusiveReason]:
    for ran in run.all(f.CommandRan):
        if ran.code:
            reason = f"no request of ours was lost, but --load-command exited with {ran.code}"
            yield f.InconclusiveReason(ran.at, "load-command-failed", reason, "See its output.")


def _luck(run: Run) -> Iterator[f.InconclusiveReason]:
    """No loss is no proof, if a route led to a closed pod and the load merely missed it."""
    connects = "fresh" in run.setup.clients or any(request.held for request in run.requests)
    if not connects and run.setup.ingress_lag is None:
        return
    for pod in run.deleted_pods:
        watched = pod.first(f.AcceptedUntil)
        if watched and watched.turned_away is not None:
            gap = run.routed_until(pod) - max(watched.turned_away, pod.accepted_until)
            if gap > 0:
                reason = (
                    f"a route led to {pod.name} for {gap:.3f} s after it stopped serving, but no "
                    "request happened to take it"
                )
                yield f.InconclusiveReason(
                    watched.at,
                    "route-gap-untested",
                    reason,
                    "Raise --rate, or delay the stop signal more.",
                )
                return
