"""The findings and doubts of a run on a real cluster, where signals and rules cannot be seen."""

from collections import Counter
from collections.abc import Iterator

from lagproof.diagnose import streams
from lagproof.diagnose.catalogue import Catalogue, Finding, findings
from lagproof.diagnose.evidence import Advice, Evidence, Lost, unready_published
from lagproof.diagnose.inconclusive import fell_behind
from lagproof.diagnose.inference import Inference
from lagproof.diagnose.run import NEVER, Run
from lagproof.diagnose.serving import keep_capacity
from lagproof.diagnose.stopping import ANNOUNCE
from lagproof.diagnose.waits import MARGIN, delay_remedy, grace_for, sleep_for
from lagproof.recording import facts as f

_USUAL_LAG = 2  # No remedy counts on routes that follow sooner, however quick they were here.
_REHEARSE = "`lagproof rehearse` sees each request's pod."


def weigh(run: Run) -> tuple[Evidence, list[Finding], list[f.InconclusiveReason]]:
    inference = Inference(run)
    evidence = Evidence(run, dict(inference.losses), None)
    return evidence, list(findings(evidence, _Explainer(inference).catalogue())), _doubts(inference)


class _Explainer:
    def __init__(self, inference: Inference) -> None:
        self._seen = inference
        self._run = inference.run
        self._workload = inference.run.workload
        self._place = self._workload.places.container
        self._killed = [stop for stop in inference.stops if stop.deadline < NEVER]

    def catalogue(self) -> Catalogue:
        counted: Catalogue = {
            "stale-route": self._stale_route,
            "cut-in-flight": self._cut_in_flight,
            "killed-at-deadline": self._killed_at_deadline,
            "stream-cut": self._stream_cut,
            "sidecar-stopped-first": self._sidecar_stopped_first,
            "not-ready": self._not_ready,
            "no-endpoints": self._no_endpoints,
            "overload": self._overload,
            "baseline": self._baseline,
            "unexplained": self._unexplained,
        }
        return {
            **{cause: counted[cause] for cause in counted if cause in self._seen.losses},
            "stale-connection": self._stale_connection,
            "signal-ignored": self._signal_ignored,
            "prestop-failed": self._prestop_failed,
        }

    def _wait(self, lag: float) -> str:
        workload = self._workload
        sleep = max(sleep_for(max(lag, _USUAL_LAG)), (workload.sleep or 0) + MARGIN)
        return delay_remedy(workload.pre_stop, sleep, workload.grace, self._run.longest_request)

    def _stale_route(self, _: Evidence, lost: Lost) -> Advice:
        message = "New connections failed from the moment that old pods could stop."
        if unready := self._workload.places.publishes_unready:
            return unready_published(unready, message)
        # Whichever pod it was, it had been deleted for no less than the last one to stop.
        stops = self._seen.stops
        lag = max(
            min((r.at - stop.pod.deleted for stop in stops if stop.earliest <= r.at), default=0)
            for r in lost
        )
        message += f" Routes led to one for at least {lag:.2f} s after its deletion."
        fix = f"{self._wait(lag)} `lagproof measure` tells how long this cluster needs."
        return Advice(self._place, message, fix)

    def _cut_in_flight(self, _: Evidence, _lost: Lost) -> Advice:
        fix = (
            "In the app: on the stop signal, stop accepting and let running requests finish; the "
            f"longest took {self._run.longest_request:.2f} s."
        )
        message = "Running requests broke off as old pods stopped, before any deadline."
        return Advice(self._place, message, fix)

    def _killed_at_deadline(self, _: Evidence, _lost: Lost) -> Advice:
        workload, longest = self._workload, self._run.longest_request
        message = (
            f"Running requests broke off as the {workload.grace} s grace period ran out, and "
            f"{len(self._killed)} old pods exited with 137, as from SIGKILL."
        )
        if self._ignores_signal():
            fix = (
                "Make the server act on the stop signal. A longer grace period only delays the cut."
            )
        elif workload.pre_stop in (None, "sleep"):
            grace = max(grace_for(workload.sleep or 0, longest), workload.grace + MARGIN)
            fix = f"Raise terminationGracePeriodSeconds to at least {grace}."
        else:
            fix = (
                "Raise terminationGracePeriodSeconds to the preStop hook's whole duration plus "
                f"{grace_for(0, longest)} s."
            )
        return Advice(self._place, message, fix)

    def _ignores_signal(self) -> bool:
        """It had time to finish every request. After another hook, nobody knows how much."""
        if self._workload.pre_stop not in (None, "sleep") or any(
            r.held for r in self._run.requests
        ):
            return False
        needed = self._run.longest_request + MARGIN
        return any(stop.deadline - stop.earliest > needed for stop in self._killed)

    def _signal_ignored(self, evidence: Evidence, _lost: Lost) -> Advice | None:
        if not self._ignores_signal():
            return None
        message = (
            f"{len(self._killed)} old pods ran until SIGKILL, long after this load's requests "
            "would have finished."
        )
        fix = "Handle the stop signal in the app, and start it with `exec` or without a shell."
        if not self._workload.sleep:
            fix += f" Do not do that alone, or pods stop while routes lead to them. {self._wait(0)}"
        return Advice(self._place, message, fix, certain="killed-at-deadline" in evidence.losses)

    def _prestop_failed(self, evidence: Evidence, _lost: Lost) -> Advice | None:
        failed = [
            stop
            for stop in self._seen.stops
            if any(warned.reason == "FailedPreStopHook" for warned in stop.pod.all(f.Warned))
        ]
        if not failed:
            return None
        message = f"The kubelet reported FailedPreStopHook for {len(failed)} old pods."
        fix = "Mend the hook. To wait, `sleep: {seconds: N}` needs no program."
        if all(stop.deadline < NEVER for stop in failed):
            message += " Each ran until SIGKILL, so the hook may have outlasted the grace period."
            fix = "Keep terminationGracePeriodSeconds above the hook's duration."
        return Advice(self._place, message, fix, certain=bool(evidence.losses))

    def _stale_connection(self, _: Evidence, lost: Lost) -> Advice | None:
        if lost:
            message = (
                "Clients wrote to kept-alive connections that were closed as old pods stopped."
            )
            return Advice(self._place, message, ANNOUNCE)
        closes = self._run.all(f.ClosedUnannounced)
        if count := sum(self._seen.within("stale-connection", close.at) for close in closes):
            message = (
                f"As old pods stopped, {count} pooled connections were closed with no `Connection: "
                "close`. A request that is written at that moment is lost."
            )
            return Advice(self._place, message, ANNOUNCE)
        return None

    def _stream_cut(self, _: Evidence, lost: Lost) -> Advice:
        message = "Streams ended with no orderly goodbye as old pods stopped."
        return Advice(self._place, message, streams.goodbye_remedy(lost))

    def _sidecar_stopped_first(self, _: Evidence, _lost: Lost) -> Advice:
        names = ", ".join(self._seen.hasty_containers)
        message = (
            "Requests failed while old pods' servers were still in their preStop sleep. Other "
            f"containers have no hook, and are signalled at once: {names}."
        )
        fix = (
            "Give each container on the request's way the same sleep, or make it a native sidecar."
        )
        return Advice(self._place, message, fix)

    def _not_ready(self, _: Evidence, _lost: Lost) -> Advice:
        message = "Requests failed just after new pods became Ready, and then recovered."
        if unready := self._workload.places.publishes_unready:
            return unready_published(unready, message)
        if probe := self._workload.readiness:
            message += f" Their {probe} readiness probe seems to pass too soon."
            fix = "Make the readinessProbe ask the app over HTTP, and pass only once it can serve."
        else:
            message += " With no readiness probe, a pod is Ready once its process runs."
            fix = "Add a readinessProbe with an httpGet that passes only once the app can serve."
        return Advice(self._place, message, fix)

    def _no_endpoints(self, _: Evidence, lost: Lost) -> Advice:
        message = (
            f"With no ready pod to offer, requests failed for {lost[-1].at - lost[0].at:.2f} s."
        )
        return Advice(self._place, message, keep_capacity(self._run))

    def _overload(self, _: Evidence, lost: Lost) -> Advice:
        sizes = [*map(len, self._run.ready.during(self._run.rollout, lost[-1].ended))]
        message = f"Answers slowed or were declined with {min(sizes)} of {sizes[0]} pods ready."
        return Advice(self._place, message, keep_capacity(self._run))

    def _baseline(self, _: Evidence, lost: Lost) -> Advice:
        asked = ", ".join(sorted({self._run.setup.requests[r.target] for r in lost}))
        fix = (
            "Choose a request that succeeds, with --request, --header and --body; allow an answer "
            "with --expect-status; or lower --rate."
        )
        return Advice(self._place, f"{asked} fails with no rollout as well.", fix)

    def _unexplained(self, _: Evidence, lost: Lost) -> Advice:
        seen = self._seen
        ties = Counter(" and ".join(seen.ties[r]) for r in lost if r in seen.ties)
        parts = [f"{count} fit {causes} alike." for causes, count in ties.most_common()]
        if rest := len(lost) - ties.total():
            parts.append(f"{rest} fit no step of the rollout.")
        if broken := list(dict.fromkeys(s for r in lost for s in seen.breakdowns_near(r))):
            parts.append(f"Meanwhile {'; '.join(broken[:3])}.")
        if seen.still_failing:
            parts.append("Requests were still failing when the run ended.")
        fix = _REHEARSE if ties else f"See the pods' logs. {_REHEARSE}"
        return Advice(self._place, " ".join(parts), fix)


def _doubts(inference: Inference) -> list[f.InconclusiveReason]:
    run, losses = inference.run, inference.losses
    found = list(run.all(f.InconclusiveReason))
    if late := fell_behind(run.requests):
        reason = f"the load fell behind: {len(late)} requests were late, by up to {max(late):.2f} s"
        found.append(
            f.InconclusiveReason(
                0, "load-fell-behind", reason, "Lower --rate, or send from a less busy machine."
            )
        )
    if failed := losses.get("baseline"):
        reason = f"{len(failed)} requests failed before the rollout began"
        found.append(
            f.InconclusiveReason(
                failed[0].at, "baseline-failed", reason, "Mend the baseline first."
            )
        )
    if not found and not (run.first(f.RunFinished) and run.requests):
        found.append(
            f.InconclusiveReason(
                0, "run-incomplete", "the run ended before the rollout did", "Verify again."
            )
        )
    return found if found or losses else list(_thin(inference))


def _thin(inference: Inference) -> Iterator[f.InconclusiveReason]:
    """Why no loss may yet be no proof."""
    run = inference.run
    if not any(pod.deleted >= run.rollout for pod in run.deleted_pods):
        yield f.InconclusiveReason(
            0,
            "no-pod-replaced",
            "the rollout replaced no pod",
            "See the workload's update strategy.",
        )
    for at, story in inference.breakdowns[:3]:
        yield f.InconclusiveReason(
            at, "container-failed", f"no request was lost, but {story}", "See its log."
        )
    if short := _maybe_truncated(inference):
        reason = f"{short} answers with no stated length were unusually short as old pods stopped"
        yield f.InconclusiveReason(
            0,
            "maybe-truncated",
            reason,
            "Choose a request whose answer has a length, or is chunked.",
        )
    met = {stream.client for stream in _ended_by_stops(inference)}
    for kind in sorted({request.client for request in run.requests if request.held} - met):
        reason = f"no {kind} stream ended as an old pod stopped"
        yield f.InconclusiveReason(
            0, "streams-untested", reason, "Raise --streams, or choose a stream that lasts."
        )


def _maybe_truncated(inference: Inference) -> int:
    """A body that only the close ends looks whole wherever it is cut."""
    sizes: dict[bool, list[tuple[int, int]]] = {True: [], False: []}
    for r in inference.run.requests:
        if r.unframed is not None:
            sizes[inference.within("stale-route", r.ended)].append((r.target, r.unframed))
    shortest = dict(sorted(sizes[False], reverse=True))
    return sum(size < shortest.get(target, 0) for target, size in sizes[True])


def _ended_by_stops(inference: Inference) -> list[f.StreamEnded]:
    return [s for s in inference.run.all(f.StreamEnded) if inference.within("stream-cut", s.at)]


def stream_summary(run: Run) -> streams.Streams | None:
    if not any(request.held for request in run.requests):
        return None
    inference = Inference(run)
    ended = _ended_by_stops(inference)
    killed = sum(not s.orderly and inference.within("killed-at-deadline", s.at) for s in ended)
    return streams.count(ended, killed)
