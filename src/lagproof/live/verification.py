"""The steps of `verify`: check, take a baseline, restart or wait, and see the rollout out."""

import asyncio
import json
import statistics
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace

import msgspec

from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.kube import (
    ApiError,
    Client,
    Deployment,
    EndpointSlice,
    Event,
    KubeError,
    Pod,
    Service,
    StatefulSet,
    TransportError,
    now,
)
from lagproof.live import job_load, local_load, owned_resources, programs
from lagproof.live.access import Need, require
from lagproof.live.address import Load
from lagproof.live.errors import Refused
from lagproof.live.observer import Observer
from lagproof.live.templates import PodStyle
from lagproof.live.workload import Rollable, Subject, find, refuse_unfit, selects
from lagproof.recording import facts as f
from lagproof.recording.recorder import Recorder
from lagproof.runtime import background

_POLL = 0.05
_BATCH = 1  # Seconds of load. A baseline has at least two.
_GROWTH = 0.05  # A rise in latency, from one batch to the next, that suggests a queue.
_GROWTH_ROUNDS = 6
_SKEW = 0.25  # One watch may be this far ahead of another.
_TAIL = 5  # Seconds with no loss that end the load: a new pod may yet fail, or a pool.
_LONGEST_TAIL = 30
_REDIRECTS = (301, 302, 303, 307, 308)
_PING = 5
_PING_LIMIT = 10
_LARGEST = 900_000  # Bytes of settings. A Secret or ConfigMap holds 1 MiB.


@dataclass(frozen=True)
class Task:
    context: str
    kind: type[Rollable]
    name: str
    namespace: str | None
    load: Load
    watch: bool = False
    timeout: float = 600  # For the whole load.
    style: PodStyle = field(default_factory=PodStyle)
    run_name: str = field(default_factory=lambda: owned_resources.new_name("verify"))


async def prepare(client: Client, task: Task) -> Subject:
    """Changes nothing. Raises `Refused`."""
    namespace, load = task.namespace or client.namespace, task.load
    needs = [
        Need(task.kind, "get list watch" + " patch" * (not task.watch), namespace, name=task.name),
        Need(Service, "list", namespace),
        *(Need(kind, "list watch", namespace) for kind in (Pod, EndpointSlice, Event)),
    ]
    if load.senders:
        needs += owned_resources.needs(namespace) + programs.needs(
            namespace, secret=load.may_hold_secrets
        )
        if len(json.dumps(job_load.settings(load))) > _LARGEST:
            raise Refused("The requests are too large for --in-cluster. Give a smaller --body.")
    await require(client, needs, "docs/verify.md")
    subject = await find(client, task.kind, task.name, namespace, load.address)
    refuse_unfit(subject, restart=not task.watch)
    if load.senders:
        await _refuse_selected(
            owned_resources.OwnedResources(client, task.run_name, namespace, task.style)
        )
    return subject


async def _refuse_selected(made: owned_resources.OwnedResources) -> None:
    """The load's pods are Ready and serve nothing, so a Service's share for them would be lost."""
    labels = made.template("load")["metadata"]["labels"]
    for service in (await made.client.list(Service, namespace=made.namespace)).items:
        if selects(service, labels):
            raise Refused(
                f"Nothing was changed: Service {service.metadata.name} would send its clients to "
                "the load's pods. Take the labels that it selects out of --pod-template."
            )


def steps(task: Task, subject: Subject) -> list[str]:
    """What the user is asked to agree to."""
    load, where = task.load, f"{subject} in namespace {subject.namespace}"
    asked = ", ".join(dict.fromkeys(map(str, load.targets)))
    held = {"websocket", "sse", "grpc"} & {*load.clients}
    lines = [
        f"send {asked} to {load.address}, {load.rate:g} a second for at most {task.timeout:g} s"
        + (f", and hold {load.streams} streams of each kind" if held else "")
    ]
    if load.senders:
        kept = ", a ConfigMap and a Secret" if load.may_hold_secrets else " and a ConfigMap"
        lines.append(
            f"create two Jobs{kept} named {task.run_name}* in namespace {subject.namespace}, "
            f"send from their pods ({load.senders} of {task.style.image}), and remove them"
        )
    if task.watch:
        return [*lines, f"wait for a deploy of {where}, without changing it"]
    return [*lines, f"restart {where}, which replaces its pods ({subject.replicas})"]


def _setup(task: Task, subject: Subject) -> f.RunStarted:
    load, workload, notes = task.load, subject.workload, []
    unseen = ["signals, hooks, routes and each request's pod: every cause is inferred from timing"]
    if not subject.addressed:
        unseen.append(f"whether {load.address} leads to {subject}, with no cache or retry between")
    if load.address.is_local:
        unseen.append("whether this local address is a port-forward, which bypasses the Service")
    if not subject.services:
        notes.append("no Service selects these pods, so their own readiness stands for its slices")
    if isinstance(workload, StatefulSet) and workload.spec.partition:
        notes.append(f"the partition leaves the lowest {workload.spec.partition} pods as they are")
    return f.RunStarted(
        at=0,
        workload=subject.describe(),
        lag=0,
        min_sync_period=0,
        rate=load.rate,
        clients=list(load.clients),
        requests=list(map(str, load.targets)),
        sandbox="none",
        sandbox_reason="a real cluster",
        notes=notes,
        not_modelled=unseen,
        live=f.Live(task.context, subject.namespace, str(load.address), load.senders),
    )


class Verification:
    def __init__(
        self,
        client: Client,
        task: Task,
        subject: Subject,
        recorder: Recorder,
        tell: Callable[[str], None],
    ) -> None:
        self._client = client
        self._task = task
        self._subject = subject
        self._recorder = recorder
        self._record, self._now = recorder.add, recorder.now
        self._tell = tell
        self._seen = Observer(client, subject, recorder)
        self._latencies: list[float] = []
        self._answered: set[int] = set()
        self._redirects_only = True
        self._last_loss: float | None = None
        self._rolling = False
        self._changed = False  # Whether the restart may have been written.
        recorder.listen(self._on_fact)

    async def run(self) -> None:
        """Whatever keeps it from deciding ends up in the recording. Raises `Refused`."""
        self._record(_setup(self._task, self._subject))
        try:
            await self._run()
        except Inconclusive as why:
            self._record(f.InconclusiveReason(self._now(), why.code, why.reason, why.remedy))
        except KubeError as error:
            if isinstance(error, ApiError) and error.code in (400, 403, 422) and not self._rolling:
                raise Refused(f"Nothing was restarted. The cluster refused: {error}") from None
            reason = f"the connection to the API server was lost ({error})"
            self._record(
                f.InconclusiveReason(
                    self._now(), "api-server-lost", reason, self._what_now("Verify again.")
                )
            )
        except asyncio.CancelledError:
            if self._changed:
                self._tell(self._what_now("").strip())
            raise

    def _what_now(self, remedy: str) -> str:
        where = f"{self._subject} --context {self._task.context} -n {self._subject.namespace}"
        going = f"The restart goes on: see `kubectl rollout status {where}`. "
        return going * self._changed + remedy

    async def _run(self) -> None:
        task, client, subject = self._task, self._client, self._subject
        async with AsyncExitStack() as stack:
            if task.load.senders:
                made = await stack.enter_async_context(
                    owned_resources.open_resources(
                        client, task.run_name, subject.namespace, task.style, self._tell
                    )
                )
                sending = job_load.sending(task.load, self._recorder, made, task.timeout)
            else:
                sending = local_load.sending(task.load, self._recorder)
            start = await stack.enter_async_context(background())
            start(self._ping())
            await self._seen.begin(start)
            finish = await stack.enter_async_context(sending)
            try:
                async with asyncio.timeout(task.timeout):
                    self._record(f.BaselineStarted(self._now()))
                    if await self._baseline() and await self._begin():
                        await self._see_out()
                        await finish()
                        self._record(f.RunFinished(self._now()))
            except TimeoutError:
                raise self._stuck(f"after {task.timeout:g} s") from None

    def _on_fact(self, fact: f.Fact) -> None:
        if isinstance(fact, f.Request) and not fact.held:
            self._answered.add(fact.target)
            self._redirects_only &= fact.status in _REDIRECTS
            if not self._rolling:
                self._latencies.append(fact.ended - fact.at)
        cut = isinstance(fact, f.StreamEnded) and not fact.orderly
        if cut or (isinstance(fact, f.Request) and fact.lost):
            self._last_loss = self._now()

    async def _ping(self) -> None:
        while True:
            await asyncio.sleep(_PING)
            try:
                async with asyncio.timeout(_PING_LIMIT):
                    await self._client.get(
                        self._task.kind, self._task.name, namespace=self._subject.namespace
                    )
            except TimeoutError:
                raise TransportError(f"no answer for {_PING_LIMIT} s") from None

    async def _until(self, done: Callable[[], object]) -> None:
        while not done():  # noqa: ASYNC110 (most conditions here depend on the time as well)
            await asyncio.sleep(_POLL)

    async def _baseline(self) -> bool:
        """Whether the pods carry the load when left alone. If not, they are left alone."""
        load, latencies = self._task.load, self._latencies
        batch = max(round(load.rate * _BATCH), len(load.targets) * len(load.clients))
        for _ in range(_GROWTH_ROUNDS):
            wanted = max(len(latencies), batch) + batch
            await self._until(
                lambda: self._last_loss or self._is_changed() or len(latencies) >= wanted  # noqa: B023
            )
            if self._is_changed():
                reason = f"{self._subject} changed before the baseline was complete"
                raise Inconclusive(
                    "workload-changed", reason, "Start lagproof some seconds before the deploy."
                )
            await self._until(lambda: self._last_loss or len(self._answered) == len(load.targets))
            if self._last_loss:
                return False
            if self._redirects_only and not self._subject.addressed:
                reason = "every answer is a redirect, which an ingress may give with no pod's help"
                raise Inconclusive("only-redirects", reason, "Give the --url that it redirects to.")
            before, after = latencies[-2 * batch : -batch], latencies[-batch:]
            if statistics.median(after) - statistics.median(before) < _GROWTH:
                return True
        reason = f"with no rollout, latency kept growing, to {statistics.median(after):.1f} s"
        raise Inconclusive("baseline-overloaded", reason, "Lower --rate.")

    def _is_changed(self) -> bool:
        return self._seen.workload.spec.template != self._subject.workload.spec.template

    async def _begin(self) -> bool:
        if not self._task.watch:
            await self._restart()
            return True
        self._tell(f"Waiting for a deploy of {self._subject}.")
        await self._until(
            lambda: (
                self._is_changed() or (self._last_loss and self._now() > self._last_loss + _SKEW)
            )
        )
        if self._is_changed():
            self._rolling = True
            self._record(f.RolloutStarted(self._now() - _SKEW))
            facts, described = self._recorder.facts, self._subject.describe(self._seen.workload)
            facts[0] = msgspec.structs.replace(facts[0], workload=described)
        return self._rolling

    async def _restart(self) -> None:
        """As `kubectl rollout restart` does. The UID keeps it from a namesake."""
        meta = self._subject.workload.metadata
        if not self._seen.workload.rolled_out:
            reason = f"{self._subject} is no longer fully available, so it was not restarted"
            raise Inconclusive(
                "pod-not-ready", reason, "See its pods, and lower --rate if the load is the cause."
            )
        # It may have been paused since the question. A restart would then wait for its resumption.
        refuse_unfit(replace(self._subject, workload=self._seen.workload), restart=True)
        stamp = {"annotations": {"kubectl.kubernetes.io/restartedAt": now().isoformat()}}
        patch = {"metadata": {"uid": meta.uid}, "spec": {"template": {"metadata": stamp}}}
        self._record(f.RolloutStarted(self._now()))
        self._changed = True
        await self._client.patch(self._task.kind, meta.name, patch, namespace=meta.namespace)
        self._rolling = True
        await self._until(self._is_changed)

    def _is_over(self) -> bool:
        workload, pods = self._seen.workload, self._seen.pods.values()
        if isinstance(workload, Deployment) and any(
            each.reason == "ProgressDeadlineExceeded" for each in workload.status.conditions
        ):
            raise self._stuck("at its progress deadline")
        return workload.rolled_out and all(p.ready and not p.metadata.terminating for p in pods)

    async def _see_out(self) -> None:
        """Old pods outlive what `kubectl rollout status` waits for, and losses outlive them."""
        while True:
            await self._until(self._is_over)
            over = self._now()

            def is_quiet(over: float = over) -> bool:
                last = min(max(over, self._last_loss or 0), over + _LONGEST_TAIL - _TAIL)
                return self._now() > last + _TAIL

            await self._until(lambda: is_quiet() or not self._is_over())
            if self._is_over() and await self._seen.is_current():
                return

    def _stuck(self, when: str) -> Inconclusive:
        if not (self._rolling or self._changed):
            what = "no deploy had begun" if self._task.watch else "the baseline was not complete"
            return Inconclusive("timeout", f"{when}, {what}", "Raise --timeout.")
        reason = f"the rollout was not over {when}"
        for uid, pod in self._seen.pods.items():
            if pod.metadata.terminating or not pod.ready:
                waits = (s.state.waiting for s in pod.status.container_statuses)
                why = next((w.reason for w in waits if w), self._seen.warnings.get(uid))
                state = "still terminating" if pod.metadata.terminating else "not Ready"
                reason += f": pod {pod.metadata.name} is {state}" + (f" ({why})" if why else "")
                break
        return Inconclusive(
            "rollout-stuck", reason, self._what_now("If it is only slow, raise --timeout.")
        )
