"""A stopping pod breaks off a WebSocket, an event stream or a gRPC stream."""

from lagproof.diagnose import streams
from lagproof.diagnose.causes import Cause
from lagproof.diagnose.evidence import Lost, RunEvidence
from lagproof.diagnose.finding import Finding
from lagproof.diagnose.remedies import AppChange

_HOW_TO_END = {
    "websocket": "close each WebSocket with code 1012",
    "sse": "end each event stream's response",
    "grpc": "stop gracefully, which sends GOAWAY, and return from each streaming method",
}


def _explain(evidence: RunEvidence, lost: Lost) -> Finding:
    run = evidence.run
    pods = run.pods_of(lost)  # None are known on a real cluster.
    message = "Stopping pods broke off streams without closing them in order."
    if killed := [pod for pod in pods if streams.held_until_kill(pod)]:
        message += (
            f" {sum(len(streams.held_until_kill(pod)) for pod in killed)} held their pods until "
            f"SIGKILL, {max(pod.killed - pod.signalled for pod in killed):.0f} s after the stop "
            "signal. A longer grace period only delays the cut."
        )
    elif signalled := {pod.uid: pod.signalled for pod in pods if pod.signal}:
        cuts = [loss.at - signalled[loss.pod] for loss in lost if loss.pod in signalled]
        message += f" The first went {max(min(cuts), 0):.2f} s after the stop signal."
    steps = " and ".join(_HOW_TO_END[kind] for kind in sorted({request.client for request in lost}))
    text = f"In the app: once no route leads to the pod, {steps}, a few at a time."
    remedy = evidence.advisor.app_change(AppChange(text, "end-streams"))
    return Finding(run.workload.locations.command, message, [remedy])


_SUMMARY = "A stopping pod breaks off long-lived streams."
CAUSE = Cause("stream-cut", _SUMMARY, _explain, _explain, order=40, colour="#0a9ba8")
