"""Records what the API shows of a workload, its pods, EndpointSlices and Events."""

from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.kube import Client, EndpointSlice, Event, Pod
from lagproof.kube.services import SERVICE_NAME_LABEL
from lagproof.live.watching import follow
from lagproof.live.workload import LiveWorkload
from lagproof.recording import facts as f
from lagproof.recording.recorder import Recorder
from lagproof.rollout import Rollable


class Observer:
    def __init__(self, client: Client, subject: LiveWorkload, recorder: Recorder) -> None:
        self.workload = subject.workload
        self.pods: dict[str, Pod] = {}  # By UID; the pods that may still be running.
        self.warnings: dict[str, str] = {}  # The reason of each pod's latest Warning event.
        self._client = client
        self._subject = subject
        self._record, self._now = recorder.add, recorder.now
        self._known: set[str] = set()
        self._deleted: set[str] = set()
        self._exits: set[tuple[str, str, int]] = set()
        self._slices: dict[str, EndpointSlice] = {}
        self._ready: list[str] | None = None

    async def begin(self, start: Callable[[Coroutine[Any, Any, None]], None]) -> None:
        client, subject, namespace = self._client, self._subject, self._subject.namespace
        named = f"metadata.name={self.workload.metadata.name}"
        start(await follow(client, type(self.workload), namespace, self._on_workload, fields=named))
        start(
            await follow(client, Pod, namespace, self._on_pod, labels=self.workload.spec.selector)
        )
        if names := ",".join(service.metadata.name for service in subject.services):
            labels = f"{SERVICE_NAME_LABEL} in ({names})"
            start(await follow(client, EndpointSlice, namespace, self._on_slice, labels=labels))
        fields = "involvedObject.kind=Pod,type=Warning"
        start(await follow(client, Event, namespace, self._on_event, fields=fields, present=False))

    async def is_current(self) -> bool:
        """Checks the watched pods against a new list: a stalled watch looks like a quiet one."""
        listing = await self._client.list(
            Pod, namespace=self._subject.namespace, labels=self.workload.spec.selector
        )
        ours = (pod for pod in listing.items if self._subject.owns(pod) and not pod.terminal)
        return {p.metadata.uid for p in ours if not p.metadata.terminating} == self.pods.keys()

    def _on_workload(self, workload: Rollable, gone: bool) -> None:
        if gone or workload.metadata.uid != self.workload.metadata.uid:
            reason = f"{self._subject} was deleted"
            raise Inconclusive("workload-changed", reason, "Verify a rollout that keeps it.")
        self.workload = workload

    def _on_pod(self, pod: Pod, gone: bool) -> None:
        meta, at = pod.metadata, self._now()
        uid, before = meta.uid, self.pods.get(meta.uid)
        if first := uid not in self._known:
            # Skip a pod that was terminating from the start: it may be stuck on a dead node.
            if gone or pod.terminal or meta.terminating or not self._subject.owns(pod):
                return
            self._known.add(uid)
            self._record(f.PodAdded(at, uid, meta.name, pod.spec.node_name))
        elif before is None:
            return
        if pod.ready != bool(before and before.ready):
            self._record(f.ReadinessChanged(at, uid, pod.ready))
        if (meta.terminating or gone) and uid not in self._deleted:
            self._deleted.add(uid)
            self._record(f.PodDeleted(at, uid, meta.deletion_grace_period_seconds or 0))
        self._note_exits(pod, at, quietly=first)
        if gone or pod.terminal:
            del self.pods[uid]
            self._record(f.AddressRemoved(at, uid))
        else:
            self.pods[uid] = pod
        if not self._subject.services:
            ready = (each.metadata for each in self.pods.values() if each.ready)
            self._record_ready(each.uid for each in ready if not each.terminating)

    def _note_exits(self, pod: Pod, at: float, *, quietly: bool) -> None:
        uid, server = pod.metadata.uid, self._subject.roles.server.name
        lasting = {each.name for each in (*pod.spec.containers, *pod.spec.sidecars)}
        for status in (*pod.status.container_statuses, *pod.status.init_container_statuses):
            # While a container waits for its restart, restartCount is still that of its last run.
            last = status.restart_count - (1 if status.state.waiting is None else 0)
            for run, state in ((last, status.last_state), (status.restart_count, status.state)):
                ended, key = state.terminated, (uid, status.name, run)
                if ended and status.name in lasting and key not in self._exits:
                    self._exits.add(key)
                    # The kubelet makes up an exit for a container that it has already removed.
                    if not quietly and ended.reason != "ContainerStatusUnknown":
                        name = "" if status.name == server else status.name
                        seen = f.ExitSeen(at, uid, ended.exit_code, ended.reason, container=name)
                        self._record(seen)

    def _on_slice(self, changed: EndpointSlice, gone: bool) -> None:
        self._slices[changed.metadata.name] = changed
        if gone:
            del self._slices[changed.metadata.name]
        endpoints = (endpoint for each in self._slices.values() for endpoint in each.endpoints)
        self._record_ready(
            e.target_ref.uid for e in endpoints if e.target_ref and e.conditions.ready
        )

    def _record_ready(self, pods: Iterable[str]) -> None:
        if (ready := sorted(set(pods))) != self._ready:
            self._ready = ready
            self._record(f.EndpointsChanged(self._now(), ready))

    def _on_event(self, event: Event, gone: bool) -> None:
        if not gone and (uid := event.involved_object.uid) in self._known:
            self.warnings[uid] = event.reason
            self._record(f.Warned(self._now(), uid, event.reason))
