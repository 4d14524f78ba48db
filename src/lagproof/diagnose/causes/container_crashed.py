"""A container exits by itself, runs out of memory, or is killed for a failed liveness probe."""

from collections.abc import Sequence

from lagproof.diagnose.causes import Cause
from lagproof.diagnose.evidence import ClusterEvidence, Lost, RunEvidence
from lagproof.diagnose.finding import Finding
from lagproof.diagnose.remedies import Investigate, ManifestChange, Remedy
from lagproof.diagnose.run import Crash

_MAX_LISTED = 3
_REMEDIES: dict[str, Remedy] = {
    "exit": Investigate("See the container's output for why it exited."),
    "oom": ManifestChange(
        "Raise `resources.limits.memory`, or make the app use less.", "resources.limits.memory"
    ),
    "postStart": ManifestChange("Correct the postStart hook.", "postStart"),
    "startup": ManifestChange("Correct the startupProbe, or give it more time.", "startupProbe"),
    "liveness": ManifestChange(
        "Make the livenessProbe ask for something that a healthy server answers, under load too.",
        "livenessProbe",
    ),
}


def _finding(evidence: RunEvidence, crashes: Sequence[Crash]) -> Finding | None:
    if not crashes:
        return None
    crashes = sorted(crashes)
    more = f", and {len(crashes) - _MAX_LISTED} more" if len(crashes) > _MAX_LISTED else ""
    named = "; ".join(crash.description for crash in crashes[:_MAX_LISTED])
    remedies = list(dict.fromkeys(_REMEDIES[crash.kind] for crash in crashes))
    at = evidence.run.workload.locations.container
    return Finding(at, f"A container failed: {named}{more}.", remedies)


def _from_run(evidence: RunEvidence, _lost: Lost) -> Finding | None:
    return _finding(evidence, [pod.crash for pod in evidence.run.pods.values() if pod.crash])


def _from_cluster(evidence: ClusterEvidence, _lost: Lost) -> Finding | None:
    return _finding(evidence, evidence.timing.crashes)


CAUSE = Cause(
    "container-crashed",
    "A container crashes, runs out of memory, or fails its liveness probe.",
    _from_run,
    _from_cluster,
    order=5,
    colour="#2e8b57",
    shows_without_loss=True,
)
