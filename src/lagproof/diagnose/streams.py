"""How long-lived streams ended, and how closely their clients' reconnects followed each other."""

import bisect

import msgspec

from lagproof.diagnose.evidence import ClusterEvidence, RunEvidence
from lagproof.diagnose.run import Pod
from lagproof.recording import facts as f


class Streams(msgspec.Struct, frozen=True):
    """The streams that stopping pods ended. Each one's client reconnects at once."""

    ended_in_order: int
    cut: int
    held_until_sigkill: int
    most_reconnects_in_100_ms: int
    most_reconnects_in_1_s: int


def summary(evidence: RunEvidence) -> Streams | None:
    run = evidence.run
    if not any(request.held for request in run.requests):
        return None
    ended = ended_by_stopping_pods(evidence)
    if isinstance(evidence, ClusterEvidence):
        killed = sum(
            not s.orderly and evidence.timing.within("killed-at-deadline", s.at) for s in ended
        )
    else:
        killed = sum(len(held_until_kill(pod)) for pod in run.deleted_pods)
    times, orderly = sorted(stream.at for stream in ended), sum(stream.orderly for stream in ended)
    in_100_ms, in_1_s = _most_within(times, seconds=0.1), _most_within(times, seconds=1)
    return Streams(orderly, len(ended) - orderly, killed, in_100_ms, in_1_s)


def ended_by_stopping_pods(evidence: RunEvidence) -> list[f.StreamEnded]:
    ended, pods = evidence.run.all(f.StreamEnded), evidence.run.pods
    if isinstance(evidence, ClusterEvidence):
        return [each for each in ended if evidence.timing.within("stream-cut", each.at)]
    return [s for s in ended if s.pod and s.at >= pods[s.pod].shutdown_started_at]


def held_until_kill(pod: Pod) -> list[f.StreamEnded]:
    return [s for s in pod.all(f.StreamEnded) if s.opened <= pod.killed <= s.at and not s.orderly]


def _most_within(times: list[float], seconds: float) -> int:
    return max((bisect.bisect(times, at + seconds) - n for n, at in enumerate(times)), default=0)
