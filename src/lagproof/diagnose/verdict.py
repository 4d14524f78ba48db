"""Puts a run's findings together and decides."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from lagproof.diagnose import inferred
from lagproof.diagnose.attribution import Cause, cause_of
from lagproof.diagnose.catalogue import Finding, findings
from lagproof.diagnose.evidence import Evidence
from lagproof.diagnose.inconclusive import doubts
from lagproof.diagnose.run import Pod, Run
from lagproof.diagnose.streams import Streams, summary
from lagproof.recording import facts as f

Verdict = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class Diagnosis:
    run: Run
    verdict: Verdict
    lost: int
    losses: Mapping[Cause, Sequence[f.Request]]
    tolerated_lag: float | None
    findings: list[Finding]
    doubts: list[f.InconclusiveReason]

    @property
    def sent(self) -> int:
        return len(self.run.requests)

    @cached_property
    def streams(self) -> Streams | None:
        return inferred.stream_summary(self.run) if self.run.setup.live else summary(self.run)

    @property
    def telling_pod(self) -> Pod | None:
        """The pod that lost most to the main cause, or else the first to be deleted."""
        worst = max(self.losses.values(), key=len, default=())
        for uid, _ in Counter(request.pod for request in worst if request.pod).most_common(1):
            return self.run.pods[uid]
        return min(self.run.deleted_pods, key=lambda pod: pod.deleted, default=None)


def diagnose(facts: Sequence[f.Fact], *, strict: bool = False) -> Diagnosis:
    """With `strict`, a warning fails the run too."""
    run = Run(facts)
    evidence, found, unsure = inferred.weigh(run) if run.setup.live else _weigh(run)
    found.sort(key=lambda finding: (-finding.lost, finding.severity))
    losses = evidence.losses
    failed = losses or run.first(f.DrainBlocked) or (strict and found)
    return Diagnosis(
        run=run,
        verdict="inconclusive" if unsure else "fail" if failed else "pass",
        lost=sum(map(len, losses.values())),
        losses=evidence.losses,
        tolerated_lag=evidence.tolerated,
        findings=found,
        doubts=unsure,
    )


def _weigh(run: Run) -> tuple[Evidence, list[Finding], list[f.InconclusiveReason]]:
    losses: defaultdict[Cause, list[f.Request]] = defaultdict(list)
    for request in run.requests:
        if request.lost:
            losses[cause_of(request, run)].append(request)
    evidence = Evidence(run, dict(losses), _tolerated_lag(run, losses.get("stale-route", [])))
    return evidence, list(findings(evidence)), doubts(evidence)


def _tolerated_lag(run: Run, stale: Sequence[f.Request]) -> float | None:
    """The shortest time from a pod's deletion to the last new connection that it served."""
    spans = []
    for pod in run.drained_pods:
        if pod.first(f.AcceptedUntil):
            # A server may go on accepting and answer 503, which only a real request shows.
            until = min((pod.accepted_until, *(r.at for r in stale if r.pod == pod.uid)))
            if run.workload.front:  # The empty connections met only the proxy.
                served = (r.at for r in pod.requests if not r.lost and not r.reused)
                until = min(until, max((pod.disturbed, *served)))
            spans.append(max(until - pod.deleted - pod.delay("stop"), 0))
    return round(min(spans), 2) if spans else None
