"""Marks a run inconclusive if the container engine's delays could have changed its result."""

from collections.abc import Iterator

from lagproof.diagnose.evidence import RunEvidence
from lagproof.diagnose.run import NEVER, Pod, Run
from lagproof.recording import facts as f

_SHORTAGES = {"no-endpoints", "overload"}
_NORMAL_SPREAD = 0.25  # Seconds by which pod starts vary on a real node too.
_RELIST = 1  # The kubelet lists containers once a second, so it may notice a start this late.
_AVOID_ENGINE = "rehearse on a less busy machine, or with the server's command after `--`"


def late_stops(run: Run) -> Iterator[f.InconclusiveReason]:
    """For a run with no loss: a late hook or signal works like a longer preStop sleep."""
    for pod in run.deleted_pods:
        late, was_probed = pod.engine_delay("stop"), pod.first(f.AcceptedUntil)
        if late and was_probed and pod.accepted_until - late < _needed_until(pod, run):
            reason = (
                f"the engine stopped {pod.name} {late:.2f} s later than a node would, and that may "
                "be all that saved its last requests"
            )
            remedy = f"Delay the stop signal by a second more, or {_AVOID_ENGINE}."
            yield f.InconclusiveReason(pod.signalled, "engine-delay", reason, remedy)
            return


def _needed_until(pod: Pod, run: Run) -> float:
    """Until when the pod had to serve."""
    last = max((request.ended for request in pod.requests if not request.reused), default=-NEVER)
    # A request that outlived the signal shows that the server drains.
    return max(run.routed_until(pod), last if last < pod.signalled else -NEVER)


def late_starts(evidence: RunEvidence) -> Iterator[f.InconclusiveReason]:
    """For a run that lost requests only because pods were missing, and only briefly."""
    run, losses = evidence.run, evidence.losses
    if not losses or losses.keys() - _SHORTAGES or run.workload.recreates:
        return
    new = (pod for pod in run.pods.values() if pod.added >= run.rollout)
    late = max((pod.engine_delay("start") for pod in new), default=0)
    times = [request.at for lost in losses.values() for request in lost]
    if late > _NORMAL_SPREAD and max(times) - min(times) < late + _RELIST:
        reason = (
            f"the engine started a pod {late:.2f} s later than a node would, which may be why pods "
            "were missing"
        )
        remedy = f"Keep more pods up, since an image pull takes longer still; or {_AVOID_ENGINE}."
        yield f.InconclusiveReason(min(times), "engine-delay", reason, remedy)
