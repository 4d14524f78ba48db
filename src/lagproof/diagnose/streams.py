"""How long-lived streams ended, and what their clients then did."""

import bisect
from collections.abc import Iterator

import msgspec

from lagproof.diagnose import helpers
from lagproof.diagnose.evidence import Advice, Evidence, Lost
from lagproof.diagnose.run import Pod, Run
from lagproof.recording import facts as f

_GOODBYES = {
    "websocket": "close each WebSocket with code 1012",
    "sse": "end each event stream's response",
    "grpc": "stop gracefully, which sends GOAWAY, and return from each streaming method",
}
_INSTANT = 0.1


class Streams(msgspec.Struct, frozen=True):
    """The streams that stopping pods ended. Each one's client reconnects at once."""

    ended_in_order: int
    cut: int
    held_until_sigkill: int
    most_reconnects_in_100_ms: int
    most_reconnects_in_1_s: int


def summary(run: Run) -> Streams | None:
    if not any(request.held for request in run.requests):
        return None
    ended = [stream for pod in run.deleted_pods for stream in _ended_by_stop(pod)]
    return count(ended, sum(len(held_until_kill(pod)) for pod in run.deleted_pods))


def count(ended: list[f.StreamEnded], killed: int) -> Streams:
    times = sorted(stream.at for stream in ended)
    return Streams(
        ended_in_order=sum(stream.orderly for stream in ended),
        cut=sum(not stream.orderly for stream in ended),
        held_until_sigkill=killed,
        most_reconnects_in_100_ms=_most_within(times, _INSTANT),
        most_reconnects_in_1_s=_most_within(times, 1),
    )


def _ended_by_stop(pod: Pod) -> list[f.StreamEnded]:
    return [stream for stream in pod.all(f.StreamEnded) if stream.at >= pod.disturbed]


def held_until_kill(pod: Pod) -> list[f.StreamEnded]:
    return [s for s in pod.all(f.StreamEnded) if s.opened <= pod.killed <= s.at and not s.orderly]


def _most_within(times: list[float], seconds: float) -> int:
    return max((bisect.bisect(times, at + seconds) - n for n, at in enumerate(times)), default=0)


def goodbye_remedy(lost: Lost) -> str:
    steps = " and ".join(_GOODBYES[kind] for kind in sorted({r.client for r in lost}))
    return f"In the app: once routes have left the pod, {steps}, a few at a time."


def stream_cut(evidence: Evidence, lost: Lost) -> Advice | None:
    if not lost:
        return None
    run = evidence.run
    pods = run.pods_of(lost)
    message = "Stopping pods ended streams with no orderly goodbye."
    fix = goodbye_remedy(lost)
    if killed := [pod for pod in pods if held_until_kill(pod)]:
        waited = max(pod.killed - pod.signalled for pod in killed)
        message += (
            f" {sum(len(held_until_kill(pod)) for pod in killed)} held their pods until SIGKILL, "
            f"{waited:.0f} s after the stop signal."
        )
        fix += " A longer grace period only delays the cut."
    elif cuts := [r.at - p.signalled for p in pods for r in lost if r.pod == p.uid and p.signal]:
        message += f" The first went {max(min(cuts), 0):.2f} s after the stop signal."
    return Advice(run.workload.places.command, message, fix + helpers.hint(run))


def untested(run: Run) -> Iterator[f.InconclusiveReason]:
    """With no stream open on a stopping pod, a pass would say nothing of streams."""
    held = {request.client for request in run.requests if request.held}
    met = {
        stream.client
        for pod in run.deleted_pods
        for stream in pod.all(f.StreamEnded)
        if stream.at >= pod.deleted
    }
    for kind in sorted(held - met):
        reason = f"no {kind} stream was open on a pod when it was deleted"
        yield f.InconclusiveReason(
            0, "streams-untested", reason, "Raise --streams, or choose a stream that lasts."
        )
