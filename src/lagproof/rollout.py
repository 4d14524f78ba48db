"""The steps that `rehearse` and `verify` share: the baseline, and the restart."""

import statistics
from collections.abc import Awaitable, Callable

from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.kube import Client, DaemonSet, Deployment, Json, StatefulSet, now
from lagproof.recording import facts as f
from lagproof.recording.recorder import Recorder

Rollable = Deployment | StatefulSet | DaemonSet
Until = Callable[[Callable[[], object]], Awaitable[None]]  # Waits until a condition is true.

_GROWTH = 0.05  # A rise in median latency between batches, in seconds, that suggests a queue.
_ROUNDS = 6  # The most batches to wait for the latency to level off.


class Baseline:
    """Follows the load, to tell whether the pods carry it with no rollout."""

    def __init__(self, recorder: Recorder, targets: int, batch: int) -> None:
        self.latencies: list[float] = []
        self.last_loss: float | None = None
        self._now, self._batch, self._unanswered = recorder.now, batch, set(range(targets))
        recorder.listen(self._on_fact)

    def _on_fact(self, fact: f.Fact) -> None:
        if isinstance(fact, f.Request) and not fact.held:
            self._unanswered.discard(fact.target)
            self.latencies.append(fact.ended - fact.at)
        cut = isinstance(fact, f.StreamEnded) and not fact.orderly
        if cut or (isinstance(fact, f.Request) and fact.lost):
            self.last_loss = self._now()

    async def holds(self, until: Until) -> bool:
        """False if a request was lost. Raises `Inconclusive` if the latency keeps growing."""
        latencies, batch = self.latencies, self._batch
        await until(lambda: self.last_loss or not self._unanswered)
        for _ in range(_ROUNDS):
            wanted = max(len(latencies), batch) + batch
            await until(lambda: len(latencies) >= wanted)  # noqa: B023 (awaited at once)
            if self.last_loss:
                return False
            before, after = latencies[-2 * batch : -batch], latencies[-batch:]
            if statistics.median(after) - statistics.median(before) < _GROWTH:
                return True
        reason = (
            "with no rollout, the pods cannot carry this rate: latency kept growing, to "
            f"{statistics.median(after):.1f} s"
        )
        raise Inconclusive("baseline-overloaded", reason, "Lower --rate.")


async def restart(client: Client, workload: Rollable, pod_spec: Json, **spec: object) -> Rollable:
    """As `kubectl rollout restart` does. The UID protects a new object of the same name."""
    meta = workload.metadata
    restarted = {"annotations": {"kubectl.kubernetes.io/restartedAt": now().isoformat()}}
    template = {"metadata": restarted, "spec": pod_spec}
    patch = {"metadata": {"uid": meta.uid}, "spec": {"template": template, **spec}}
    return await client.patch(type(workload), meta.name, patch, namespace=meta.namespace)
