"""Gives a request that a real cluster lost its cause, although its pod is unknown.

Each cause has its symptoms, and its windows: the times at which some pod could bring it about.
A loss gets a cause only if no other fits as well.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from lagproof.diagnose.advisor import MARGIN
from lagproof.diagnose.attribution import CauseName
from lagproof.diagnose.attribution.by_pod import CROSSING, QUEUED
from lagproof.diagnose.run import NEVER, POOL_CYCLE, Crash, Pod, Run
from lagproof.recording import facts as f

Window = tuple[float, float]

_WATCH_SKEW = 0.25  # A node may learn of a change this many seconds before lagproof does.
_ROUTING_TIME = 5  # A Ready pod is assumed to get its first traffic within this many seconds.
_GATEWAY_WAIT = 0.25  # A gateway that takes more seconds to fail had been waiting for the pod.
_BURST_GAP = 2  # Seconds with no loss that end a burst of losses; more under a light load.
_KILLED_CODE = 137  # The exit code after SIGKILL.
_GATEWAY_STATUSES = (502, 503, 504)


class Stop(NamedTuple):
    """What the API shows of an old pod's shutdown."""

    pod: Pod
    earliest: float  # Its server cannot have been told to stop before this.
    latest: float  # By then it had exited.
    deadline: float  # SIGKILL came then or up to 2 s later; `NEVER` if it exited by itself.

    @classmethod
    def of(cls, pod: Pod, workload: f.Workload) -> "Stop":
        grace = pod.all(f.PodDeleted)[0].grace
        ended = pod.first(f.ExitSeen, since=pod.deleted)
        latest = ended.at if ended else pod.when(f.AddressRemoved)
        deadline = pod.deleted + grace
        killed = ended and ended.code == _KILLED_CODE and ended.reason != "OOMKilled"
        # A sleep leaves the process alone. Any other hook may stop it, or fail at once.
        earliest = pod.deleted + min(workload.sleep or 0, grace)
        return cls(pod, earliest, latest, deadline if killed and latest > deadline - 1 else NEVER)


class TimingAttribution:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.stops = [Stop.of(pod, run.workload) for pod in run.deleted_pods]
        self.killed = [stop for stop in self.stops if stop.deadline < NEVER]
        self.windows = {cause: list(spans) for cause, spans in self._windows()}
        self.ties: dict[f.Request, list[CauseName]] = {}
        self.losses: defaultdict[CauseName, list[f.Request]] = defaultdict(list)
        self._lost = [request for request in run.requests if request.lost]
        self._burst: dict[CauseName, float] = {}  # When each cause last fitted a loss.
        fits = [self._fitting_causes(request) for request in self._lost]
        ruled_out = self._ruled_out(fits)
        for request, causes in zip(self._lost, fits, strict=True):
            left = [cause for cause in causes if cause not in ruled_out] or causes
            if len(left) > 1:
                self.ties[request] = left
            self.losses[left[0] if len(left) == 1 else "unexplained"].append(request)

    def _windows(self) -> Iterator[tuple[CauseName, Iterable[Window]]]:
        stops, run = self.stops, self.run
        stopping = [(stop.earliest, stop.latest) for stop in stops]
        yield "stale-route", stopping
        yield "stream-cut", stopping
        yield "stale-connection", ((start, end + POOL_CYCLE) for start, end in stopping)
        yield "cut-in-flight", ((s.earliest, s.latest) for s in stops if s.deadline == NEVER)
        yield "killed-at-deadline", ((stop.deadline, stop.latest) for stop in self.killed)
        stop_early = self.containers_without_hook and run.workload.sleep
        yield "sidecar-stopped-first", ((s.pod.deleted, s.earliest) for s in stops if stop_early)
        yield "not-ready", filter(None, map(self._warm_up_window, run.pods.values()))
        changes = zip(run.ready.times, [*run.ready.times[1:], NEVER], run.ready.values, strict=True)
        yield "no-endpoints", ((at, end) for at, end, ready in changes if not ready and at > -NEVER)

    def _warm_up_window(self, pod: Pod) -> Window | None:
        ready = pod.when(f.ReadinessChanged)
        if pod.added < self.run.rollout or ready == NEVER:
            return None
        routable = pod.added if self.run.workload.locations.publishes_unready else ready
        return routable, ready + _ROUTING_TIME

    @cached_property
    def containers_without_hook(self) -> list[str]:
        """The containers that are signalled at the deletion, whatever the server's hook does."""
        return [c.name for c in self.run.workload.others if not (c.native or c.pre_stop)]

    @cached_property
    def signal_was_ignored(self) -> bool:
        """Whether a pod was killed although it had had time to finish every request."""
        run = self.run
        streams_held = any(request.held for request in run.requests)
        # After a hook other than a sleep, the time of the signal is unknown.
        if run.workload.pre_stop not in (None, "sleep") or streams_held:
            return False
        return any(s.deadline - s.earliest > run.longest_request + MARGIN for s in self.killed)

    @cached_property
    def crashes(self) -> list[Crash]:
        found = []
        for pod in self.run.pods.values():
            for seen in (s for each in (pod, *pod.others.values()) for s in each.all(f.ExitSeen)):
                if seen.at < pod.deleted or seen.reason == "OOMKilled":
                    who = f"{seen.container} of {pod.name}" if seen.container else pod.name
                    how = f"code {seen.code}, {seen.reason}".strip(", ")
                    kind: Literal["oom", "exit"] = "oom" if seen.reason == "OOMKilled" else "exit"
                    found.append(Crash(seen.at, kind, f"{who} exited by itself ({how})"))
        return found

    def _is_near_crash(self, request: f.Request) -> bool:
        """The API shows a crash a second or two late, and routes follow later still."""
        return any(
            request.at - _ROUTING_TIME <= c.at <= request.ended + _BURST_GAP for c in self.crashes
        )

    def within(self, cause: CauseName, at: float) -> bool:
        return any(
            start - _WATCH_SKEW <= at <= end + _WATCH_SKEW for start, end in self.windows[cause]
        )

    def _in_window(self, cause: CauseName, request: f.Request) -> bool:
        """Whether the request was sent in the cause's window, or waited unread until then."""
        waited = request.unread or request.outcome == "refused"
        return self.within(cause, request.at) or (waited and self.within(cause, request.ended))

    def _fitting_causes(self, request: f.Request) -> list[CauseName]:
        if request.ended < self.run.rollout:
            return ["baseline"]
        if self._is_near_crash(request):
            return ["container-crashed"]
        if request.status and request.status < 500:
            return ["overload"] if request.status == 429 and self._overloaded(request) else []
        if request.outcome == "cut":
            return ["stream-cut"] if self.within("stream-cut", request.at) else []
        if request.outcome == "malformed":
            return []
        if request.status is not None:
            causes = self._of_error_status(request)
        elif request.connection is None or (request.unread and not request.reused):
            causes = self._of_refusal(request)
        else:
            causes = self._of_broken_exchange(request)
        # A sidecar that stops first can cause any symptom, so it is the last resort.
        if causes in ([], ["not-ready"]) and self.within("sidecar-stopped-first", request.ended):
            return [*(causes if self._probe_allows(request) else ()), "sidecar-stopped-first"]
        return causes

    def _of_refusal(self, request: f.Request) -> list[CauseName]:
        if self._in_outage(request):
            return ["no-endpoints"]
        causes: list[CauseName] = []
        if self._in_burst("stale-route", request):
            causes.append("stale-route")
        # A new pod refuses a connection. Only a removed pod's address leaves it to time out.
        possible = request.outcome != "timeout" and not self.still_failing
        # Any probe may pass on a pod that answers the real request with an error.
        suspect = self._probe_allows(request) or (request.status is not None and not causes)
        if possible and suspect and self._in_burst("not-ready", request):
            causes.append("not-ready")
        return causes

    def _of_error_status(self, request: f.Request) -> list[CauseName]:
        if request.status in (503, 504) and self._overloaded(request):
            return ["overload"]
        causes = self._of_refusal(request)
        if causes == ["no-endpoints"]:
            return causes
        if request.status not in _GATEWAY_STATUSES:  # The server answered, so it had accepted.
            causes = [cause for cause in causes if cause != "stale-route"]
            return causes + self._of_cut(request)
        if request.status != 504 and request.ended - request.at > _GATEWAY_WAIT:
            return causes + self._of_cut(request)
        if request.status == 503 and request.reused and "stale-route" in causes:
            causes.append("stale-connection")  # Pooled connections outlive the route.
        return causes

    def _of_broken_exchange(self, request: f.Request) -> list[CauseName]:
        if request.outcome == "timeout":
            return ["overload"] if self._overloaded(request) else []
        if request.reused and (request.unread or request.ended - request.at < CROSSING):
            return ["stale-connection"] if self._in_window("stale-connection", request) else []
        return self._of_cut(request)

    def _of_cut(self, request: f.Request) -> list[CauseName]:
        endings: tuple[CauseName, ...] = ("cut-in-flight", "killed-at-deadline")
        return [cause for cause in endings if self.within(cause, request.ended)]

    def _probe_allows(self, request: f.Request) -> bool:
        """Whether a pod that fails in this way would be routed to."""
        workload = self.run.workload
        if workload.readiness in (None, "exec") or workload.locations.publishes_unready:
            return True
        return workload.readiness == "tcpSocket" and request.status is not None

    def _in_burst(self, cause: CauseName, request: f.Request) -> bool:
        """How long routes lag or a pod warms up is unknown, so a burst may outlast its window."""
        goes_on = request.at - self._burst.get(cause, -NEVER) <= self._burst_gap
        if fits := self._in_window(cause, request) or (goes_on and not self.still_failing):
            self._burst[cause] = request.at
        return fits

    def _in_outage(self, request: f.Request) -> bool:
        """An outage lasts until routes lead to a ready pod, which a served request shows."""
        return any(start <= request.at <= end for start, end in self._outages)

    @cached_property
    def _outages(self) -> list[Window]:
        served = [
            request.at for request in self.run.requests if not request.lost and not request.reused
        ]
        return [
            (start, next((at for at in served if at >= end), end))
            for start, end in self.windows["no-endpoints"]
        ]

    def _overloaded(self, request: f.Request) -> bool:
        fewest, usual = self.run.fewest_routes(request)
        if not 0 < fewest < usual:
            return False
        latency = self._median_latency.get(int(request.at), 0)
        return request.status == 429 or latency > 2 * self.run.normal_latency + QUEUED

    @cached_property
    def _median_latency(self) -> dict[int, float]:
        """For each second of the run, the median latency of the served requests that ended."""
        seconds = defaultdict(list)
        for request in self.run.requests:
            if not request.lost:
                seconds[int(request.ended)].append(request.ended - request.at)
        return {second: statistics.median(each) for second, each in seconds.items()}

    @cached_property
    def _burst_gap(self) -> float:
        """The time within which each single pod almost surely gets a request."""
        setup = self.run.setup
        # A pod goes five mean intervals without a request less than 1% of the time.
        return max(_BURST_GAP, 5 * setup.workload.replicas * len(setup.clients) / setup.rate)

    @cached_property
    def still_failing(self) -> bool:
        """Losses that go on until the run ends are not caused by a step of the rollout."""
        over = self.run.first(f.RunFinished)
        return bool(
            over and self._lost and self.run.requests[-1].at - self._lost[-1].at < _BURST_GAP
        )

    def _ruled_out(self, fits: list[list[CauseName]]) -> set[CauseName]:
        """Pods act alike, so a cause is ruled out if no loss fits it alone, and one of its
        windows passed with no loss.
        """
        alone = {causes[0] for causes in fits if len(causes) == 1}
        times = [at for request in self._lost for at in (request.at, request.ended)]
        return {
            cause
            for cause, windows in self.windows.items()
            if cause not in alone
            and any(not any(start <= at <= end for at in times) for start, end in windows)
        }
