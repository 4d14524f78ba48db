"""Keeps track of how far the pods have come, and says when waiting for them has become useless."""

from dataclasses import dataclass, field

from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.recording import facts as f

_CRASH_LOOP = 2  # After this many, the next start is ten seconds away and no likelier to work.


@dataclass
class _Pod:
    name: str
    was_ready: bool = False
    ready: bool = False
    deleted: bool = False
    gone: bool = False
    crashes: int = 0
    code: int = 0  # The exit code of the last crash.
    crashed: str = ""  # The container that last crashed; empty for the server's.
    running: set[str] = field(default_factory=set)  # The containers that have ever started.
    failing: dict[str, str] = field(default_factory=dict)  # Why each probe or hook failed.
    failing_probes: set[tuple[str, str]] = field(default_factory=set)  # Container and probe.
    restarting: set[str] = field(default_factory=set)  # Containers that are killed or have exited.

    @property
    def is_unsettled(self) -> bool:
        """Whether a probe or a restart is under way that can still cost requests."""
        probe_is_failing = self.failing_probes or not self.ready
        return bool(self.restarting or (probe_is_failing and not self.crashes))

    @property
    def failed_checks(self) -> str:
        return "".join(f"; its {what} failed: {why}" for what, why in self.failing.items())


class PodTracker:
    def __init__(self, listen_help: str) -> None:
        self._help = listen_help
        self._pods: dict[str, _Pod] = {}
        self.progressed_at = 0.0
        self.start_failure: f.StartFailed | None = None

    @property
    def live(self) -> set[str]:
        return {uid for uid, pod in self._pods.items() if not pod.gone}

    @property
    def terminating(self) -> bool:
        return any(pod.deleted and not pod.gone for pod in self._pods.values())

    @property
    def unsettled(self) -> bool:
        return any(pod.is_unsettled for pod in self._pods.values() if not pod.deleted)

    def name(self, uid: str) -> str:
        return self._pods[uid].name

    def note(self, fact: f.PodFact) -> None:
        if isinstance(fact, f.PodAdded):
            self._pods[fact.pod] = _Pod(fact.name)
        pod = self._pods[fact.pod]
        before = (pod.was_ready, pod.deleted, pod.gone)
        if isinstance(fact, f.Probed):
            pod.failing_probes.discard((fact.container, fact.probe))
            if not (fact.passed or fact.errored):
                pod.failing_probes.add((fact.container, fact.probe))
        match fact:
            case f.Unhealthy(container=name):
                pod.restarting.add(name)
            case f.ReadinessChanged(ready=ready):
                pod.ready, pod.was_ready = ready, pod.was_ready or ready
            case f.PodDeleted():
                pod.deleted = True
            case f.AddressRemoved():
                pod.gone = True
            case f.StartFailed():
                self.start_failure = self.start_failure or fact
            case f.Probed(passed=False):
                pod.failing[f"{fact.container} {fact.probe} probe".lstrip()] = fact.detail
            case f.Probed():
                pod.failing.pop(f"{fact.container} {fact.probe} probe".lstrip(), None)
            case f.HookRan(hook="postStart", result="failed"):
                pod.failing["postStart hook"] = fact.detail
            case f.ContainerStarted(container=name):
                pod.running.add(name)
                pod.restarting.discard(name)
            case f.ContainerExited(finished=False) if not pod.deleted:
                pod.crashes, pod.code, pod.crashed = pod.crashes + 1, fact.code, fact.container
                pod.restarting.add(fact.container)
        after = (pod.was_ready, pod.deleted, pod.gone)
        if isinstance(fact, f.PodAdded | f.Unhealthy) or before != after:
            self.progressed_at = fact.at

    def crash_loop(self) -> Inconclusive | None:
        for uid, pod in self._pods.items():
            if pod.crashes >= _CRASH_LOOP:
                state = "keeps exiting" if pod.was_ready else "never became ready: it keeps exiting"
                if pod.crashed:
                    state += f" in container {pod.crashed}"
                reason = f"pod {pod.name} {state}, last with code {pod.code}{pod.failed_checks}"
                return Inconclusive("pod-crash-loop", reason, f"See its output. {self._help}", uid)
        return None

    def why_stuck(self, now: float) -> Inconclusive:
        waited = f"{now - self.progressed_at:.0f} s"
        for uid, pod in self._pods.items():
            if not pod.ready and not pod.deleted:
                state = "is no longer ready" if pod.was_ready else "never became ready"
                reason = f"pod {pod.name} {state} (waited {waited}){pod.failed_checks}"
                if pod.running and "" not in pod.running:
                    reason += "; its server has not started (--skip-container leaves one out)"
                remedy = f"See its output; if it is only slow, raise --start-timeout. {self._help}"
                return Inconclusive("pod-not-ready", reason, remedy, uid)
            if pod.failing_probes and not pod.deleted:
                reason = f"a probe of pod {pod.name} still fails after {waited}{pod.failed_checks}"
                remedy = "Correct the probe, or raise --start-timeout to see the kubelet act on it."
                return Inconclusive("probe-failing", reason, remedy, uid)
        reason = f"the rollout made no progress for {waited}"
        remedy = "Raise --start-timeout, and look at a recording (--record)."
        return Inconclusive("rollout-stuck", reason, remedy)
