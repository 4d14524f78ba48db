"""The evidence fits no other cause, or several equally well."""

from collections import Counter

from lagproof.diagnose.causes import Cause
from lagproof.diagnose.evidence import ClusterEvidence, Lost, RunEvidence
from lagproof.diagnose.finding import Finding
from lagproof.diagnose.remedies import Investigate


def _from_run(evidence: RunEvidence, lost: Lost) -> Finding:
    run, message = evidence.run, "The evidence fits no known cause."
    text = "Look at the pod's output, and at these requests in a recording (--record)."
    if all(request.outcome == "timeout" for request in lost):
        message = "The client gave up on these requests before the server had answered."
        text = "Find out why they are slow, or give your clients' time-out as --request-timeout."
    return Finding(run.workload.locations.container, message, [Investigate(text)])


def _from_cluster(evidence: ClusterEvidence, lost: Lost) -> Finding:
    timing = evidence.timing
    ties = Counter(" and ".join(timing.ties[request]) for request in lost if request in timing.ties)
    parts = [f"{count} fit {causes} alike." for causes, count in ties.most_common()]
    if rest := len(lost) - ties.total():
        parts.append(f"{rest} fit no step of the rollout.")
    if timing.still_failing:
        parts.append("Requests were still failing when the run ended.")
    remedy = Investigate("See the pods' logs. `lagproof rehearse` sees each request's pod.")
    return Finding(evidence.run.workload.locations.container, " ".join(parts), [remedy])


_SUMMARY = "Requests were lost for no known reason."
CAUSE = Cause("unexplained", _SUMMARY, _from_run, _from_cluster, order=140)
