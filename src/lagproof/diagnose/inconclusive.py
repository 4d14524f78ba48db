"""The reasons for which a run can neither pass nor fail. A false pass is the worst answer."""

from collections.abc import Iterator, Sequence

from lagproof.diagnose import engine_delays, streams
from lagproof.diagnose.evidence import ClusterEvidence, RunEvidence
from lagproof.diagnose.run import Run
from lagproof.recording import facts as f
from lagproof.recording.codes import InconclusiveCode
from lagproof.recording.facts import InconclusiveReason as Reason

_STALL = 0.5  # A pause this long could hide a whole window of losses.
_LATE = 0.1
_LATE_SHARE = 0.05
_QUIETER = "Lower --rate, or use a less busy machine."


class Inconclusive(Exception):
    """Ends a run that has begun, but can no longer pass or fail."""

    def __init__(
        self, code: InconclusiveCode, reason: str, remedy: str, pod: str | None = None
    ) -> None:
        super().__init__(reason, remedy)
        self.code, self.reason, self.remedy, self.pod = code, reason, remedy, pod

    def as_fact(self, at: float) -> Reason:
        return Reason(at, self.code, self.reason, self.remedy, self.pod)


def inconclusive_reasons(evidence: RunEvidence) -> list[Reason]:
    run = evidence.run
    found = [*run.all(Reason), *_busy_machine(run), *engine_delays.late_starts(evidence)]
    if failed := evidence.losses.get("baseline"):
        reason = f"{len(failed)} requests failed before the rollout began"
        remedy = "Get the request to succeed with no rollout first."
        found.append(Reason(failed[0].at, "baseline-failed", reason, remedy, failed[0].pod))
    rolled = run.setup.live or run.deleted_pods or run.first(f.DrainBlocked)
    if not found and not (run.first(f.RunFinished) and rolled and run.requests):
        found.append(
            Reason(0, "run-incomplete", "the run ended before the rollout did", "Run again.")
        )
    if found or evidence.losses:
        return found
    # Nothing was lost. These say why that may yet be no proof.
    if isinstance(evidence, ClusterEvidence):
        return [*_on_cluster(evidence), *_untested_streams(evidence)]
    untested = [*_untested_gap(run), *engine_delays.late_stops(run), *_untested_streams(evidence)]
    return list(_other_failures(run)) or untested


def fell_behind(requests: Sequence[f.Request]) -> list[float]:
    """How late the late requests were sent, if that is enough to matter."""
    late = [request.late for request in requests if request.late > _LATE]
    return late if late and (max(late) > _STALL or len(late) > _LATE_SHARE * len(requests)) else []


def _busy_machine(run: Run) -> Iterator[Reason]:
    if late := fell_behind(run.requests):
        reason = f"the load fell behind: {len(late)} requests were late, by up to {max(late):.2f} s"
        yield Reason(0, "load-fell-behind", reason, _QUIETER)
    stalls = [s.seconds for s in run.all(f.Stalled) if s.at >= run.rollout and s.seconds > _STALL]
    if stalls:
        reason = f"lagproof itself was held up for {max(stalls):.2f} s"
        yield Reason(0, "machine-busy", reason, _QUIETER)


def _other_failures(run: Run) -> Iterator[Reason]:
    for pod in run.pods.values():
        if pod.crash:  # The run may have ended before the crash had cost anything.
            reason = f"no request was lost, but {pod.crash.description}"
            yield Reason(pod.crash.at, "container-failed", reason, "See its output.", pod.uid)
    for ran in run.all(f.CommandRan):
        if ran.code:
            reason = f"no request of ours was lost, but --load-command exited with {ran.code}"
            yield Reason(ran.at, "load-command-failed", reason, "See its output.")


def _untested_gap(run: Run) -> Iterator[Reason]:
    """A route led to a pod that had stopped accepting, and the load merely missed it."""
    connects = "fresh" in run.setup.clients or any(request.held for request in run.requests)
    if not connects and run.setup.ingress_lag is None:
        return
    for pod in run.deleted_pods:
        tested = pod.first(f.AcceptedUntil)
        if tested and tested.turned_away is not None:
            gap = run.routed_until(pod) - max(tested.turned_away, pod.accepted_until)
            if gap > 0:
                reason = (
                    f"a route led to {pod.name} for {gap:.3f} s after it stopped serving, but no "
                    "request happened to take it"
                )
                remedy = "Raise --rate, or delay the stop signal more."
                yield Reason(tested.at, "route-gap-untested", reason, remedy)
                return


def _untested_streams(evidence: RunEvidence) -> Iterator[Reason]:
    """With no stream open on a stopping pod, a pass would say nothing of streams."""
    run = evidence.run
    on_deleted = (s for p in run.deleted_pods for s in p.all(f.StreamEnded) if s.at >= p.deleted)
    tested = {stream.client for stream in (*on_deleted, *streams.ended_by_stopping_pods(evidence))}
    for kind in sorted({request.client for request in run.requests if request.held} - tested):
        reason = f"no {kind} stream was open on a pod when it was deleted"
        yield Reason(
            0, "streams-untested", reason, "Raise --streams, or choose a stream that lasts."
        )


def _on_cluster(evidence: ClusterEvidence) -> Iterator[Reason]:
    run, timing = evidence.run, evidence.timing
    if not any(pod.deleted >= run.rollout for pod in run.deleted_pods):
        remedy = "See the workload's update strategy."
        yield Reason(0, "no-pod-replaced", "the rollout replaced no pod", remedy)
    for at, crash in timing.crashes[:3]:
        yield Reason(at, "container-failed", f"no request was lost, but {crash}", "See its log.")
    # A body with no stated length looks whole wherever it is cut.
    sizes: dict[bool, list[tuple[int, int]]] = {
        True: [],
        False: [],
    }  # By whether a pod was stopping.
    for r in run.requests:
        if r.unframed is not None:
            sizes[timing.within("stale-route", r.ended)].append((r.target, r.unframed))
    shortest = dict(sorted(sizes[False], reverse=True))
    if short := sum(size < shortest.get(target, 0) for target, size in sizes[True]):
        reason = f"{short} answers with no stated length were unusually short as old pods stopped"
        remedy = "Choose a request whose answer has a length, or is chunked."
        yield Reason(0, "maybe-truncated", reason, remedy)
