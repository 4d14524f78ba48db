"""The steps of `verify`: check, take a baseline, restart or wait, and follow the rollout."""

import asyncio
import json
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace

import msgspec

from lagproof.diagnose.answers import REDIRECTS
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
)
from lagproof.live import job_load, local_load, owned_resources, programs
from lagproof.live.access import Permission, require
from lagproof.live.address import Load
from lagproof.live.errors import Refused
from lagproof.live.observer import Observer
from lagproof.live.templates import PodStyle
from lagproof.live.workload import LiveWorkload, find, require_rollable, selects
from lagproof.recording import facts as f
from lagproof.recording.recorder import Recorder
from lagproof.rollout import Baseline, Rollable, restart
from lagproof.runtime import background

_POLL = 0.05  # Seconds between checks of a condition.
_BATCH = 1  # Seconds of load in a batch. The baseline compares the latency of two or more.
_SKEW = 0.25  # One watch may be this many seconds ahead of another.
_TAIL = 5  # Seconds with no loss after the rollout: a new pod or a pool may still fail.
_LONGEST_TAIL = 30  # Seconds after the rollout at which the load ends, even if losses go on.
_PING_INTERVAL = 5
_PING_TIMEOUT = 10
_MAX_SETTINGS = 900_000  # Bytes of settings. A Secret or ConfigMap holds 1 MiB.


@dataclass(frozen=True)
class VerifyOptions:
    context: str
    kind: type[Rollable]
    name: str
    namespace: str | None
    load: Load
    watch: bool = False
    timeout: float = 600  # For the whole load.
    style: PodStyle = field(default_factory=PodStyle)
    run_name: str = field(default_factory=lambda: owned_resources.new_name("verify"))


async def prepare(client: Client, options: VerifyOptions) -> LiveWorkload:
    """Changes nothing. Raises `Refused`."""
    namespace, load = options.namespace or client.namespace, options.load
    needs = [
        Permission(
            options.kind,
            "get list watch" if options.watch else "get list watch patch",
            namespace,
            name=options.name,
        ),
        Permission(Service, "list", namespace),
        *(Permission(kind, "list watch", namespace) for kind in (Pod, EndpointSlice, Event)),
    ]
    if load.senders:
        needs += owned_resources.needs(namespace) + programs.needs(
            namespace, secret=load.may_hold_secrets
        )
        if len(json.dumps(job_load.settings(load))) > _MAX_SETTINGS:
            raise Refused("The requests are too large for --in-cluster. Give a smaller --body.")
    await require(client, needs, "docs/verify.md")
    subject = await find(client, options.kind, options.name, namespace, load.address)
    require_rollable(subject, restart=not options.watch)
    if load.senders:
        await _refuse_selected(
            owned_resources.OwnedResources(client, options.run_name, namespace, options.style)
        )
    return subject


async def _refuse_selected(resources: owned_resources.OwnedResources) -> None:
    """Refuses if a Service selects the load's pods: they are Ready, but serve nothing."""
    labels = resources.template("load")["metadata"]["labels"]
    for service in (await resources.client.list(Service, namespace=resources.namespace)).items:
        if selects(service, labels):
            raise Refused(
                f"Nothing was changed: Service {service.metadata.name} would send its clients to "
                "the load's pods. Take the labels that it selects out of --pod-template."
            )


def steps(options: VerifyOptions, subject: LiveWorkload) -> list[str]:
    """What the user is asked to agree to."""
    load, where = options.load, f"{subject} in namespace {subject.namespace}"
    sent = ", ".join(dict.fromkeys(load.request_lines))
    held = {"websocket", "sse", "grpc"} & {*load.clients}
    lines = [
        f"send {sent} to {load.address}, {load.rate:g} a second for at most {options.timeout:g} s"
        + (f", and hold {load.streams} streams of each kind" if held else "")
    ]
    if load.senders:
        others = ", a ConfigMap and a Secret" if load.may_hold_secrets else " and a ConfigMap"
        lines.append(
            f"create two Jobs{others} named {options.run_name}* in namespace {subject.namespace}, "
            f"send from their pods ({load.senders} of {options.style.image}), and remove them"
        )
    if options.watch:
        return [*lines, f"wait for a deploy of {where}, without changing it"]
    return [*lines, f"restart {where}, which replaces its pods ({subject.replicas})"]


def _run_started(options: VerifyOptions, subject: LiveWorkload) -> f.RunStarted:
    load, workload, notes = options.load, subject.workload, []
    not_modelled = [
        "signals, hooks, routes and each request's pod: every cause is inferred from timing"
    ]
    if not subject.addressed:
        not_modelled.append(
            f"whether {load.address} leads to {subject}, with no cache or retry between"
        )
    if load.address.is_local:
        not_modelled.append(
            "whether this local address is a port-forward, which bypasses the Service"
        )
    if not subject.services:
        notes.append(
            "no Service selects these pods, so their own readiness stands in for EndpointSlices"
        )
    if isinstance(workload, StatefulSet) and workload.spec.partition:
        notes.append(f"the partition leaves the lowest {workload.spec.partition} pods as they are")
    return f.RunStarted(
        at=0,
        workload=subject.describe(),
        lag=0,
        min_sync_period=0,
        rate=load.rate,
        clients=list(load.clients),
        requests=load.request_lines,
        sandbox="none",
        sandbox_reason="a real cluster",
        notes=notes,
        not_modelled=not_modelled,
        live=f.Live(options.context, subject.namespace, str(load.address), load.senders),
        request_timeout=load.request_timeout,
    )


class Verification:
    def __init__(
        self,
        client: Client,
        options: VerifyOptions,
        subject: LiveWorkload,
        recorder: Recorder,
        notify: Callable[[str], None],
    ) -> None:
        self._client = client
        self._options = options
        self._subject = subject
        self._recorder = recorder
        self._record, self._now = recorder.add, recorder.now
        self._notify = notify
        self._observer = Observer(client, subject, recorder)
        load = options.load
        batch = max(round(load.rate * _BATCH), len(load.targets) * len(load.clients))
        self._baseline = Baseline(recorder, len(load.targets), batch)
        self._redirects_only = True
        self._rolling = False
        self._restart_sent = False  # Whether the restart may have been written.
        recorder.listen(self._on_fact)

    async def run(self) -> None:
        """Records why the run is inconclusive, if it is. Raises `Refused`."""
        # Errors come from TLS, pods and admission webhooks, and may quote the user's headers.
        mask = self._options.load.mask
        self._record(_run_started(self._options, self._subject))
        try:
            await self._run()
        except Inconclusive as why:
            self._record(f.InconclusiveReason(self._now(), why.code, mask(why.reason), why.remedy))
        except KubeError as error:
            cause = mask(str(error))
            if isinstance(error, ApiError) and error.code in (400, 403, 422) and not self._rolling:
                raise Refused(f"Nothing was restarted. The cluster refused: {cause}") from None
            reason = f"the connection to the API server was lost ({cause})"
            remedy = self._with_restart_status("Verify again.")
            self._record(f.InconclusiveReason(self._now(), "api-server-lost", reason, remedy))
        except asyncio.CancelledError:
            if self._restart_sent:
                self._notify(self._with_restart_status("").strip())
            raise

    def _with_restart_status(self, remedy: str) -> str:
        where = f"{self._subject} --context {self._options.context} -n {self._subject.namespace}"
        status = f"The restart goes on: see `kubectl rollout status {where}`. "
        return status + remedy if self._restart_sent else remedy

    async def _run(self) -> None:
        options, client, subject = self._options, self._client, self._subject
        async with AsyncExitStack() as stack:
            if options.load.senders:
                resources = await stack.enter_async_context(
                    owned_resources.open_resources(
                        client, options.run_name, subject.namespace, options.style, self._notify
                    )
                )
                sending = job_load.sending(options.load, self._recorder, resources, options.timeout)
            else:
                sending = local_load.sending(options.load, self._recorder)
            start = await stack.enter_async_context(background())
            start(self._ping())
            await self._observer.begin(start)
            finish = await stack.enter_async_context(sending)
            try:
                async with asyncio.timeout(options.timeout):
                    self._record(f.BaselineStarted(self._now()))
                    if await self._take_baseline() and await self._begin_rollout():
                        await self._follow_to_end()
                        await finish()
                        self._record(f.RunFinished(self._now()))
            except TimeoutError:
                raise self._stuck(f"after {options.timeout:g} s") from None

    def _on_fact(self, fact: f.Fact) -> None:
        if isinstance(fact, f.Request) and not fact.held:
            self._redirects_only &= fact.status in REDIRECTS

    async def _ping(self) -> None:
        while True:
            await asyncio.sleep(_PING_INTERVAL)
            try:
                async with asyncio.timeout(_PING_TIMEOUT):
                    await self._client.get(
                        self._options.kind, self._options.name, namespace=self._subject.namespace
                    )
            except TimeoutError:
                raise TransportError(f"no answer for {_PING_TIMEOUT} s") from None

    async def _until(self, done: Callable[[], object]) -> None:
        while not done():  # noqa: ASYNC110 (most conditions here depend on the time as well)
            await asyncio.sleep(_POLL)

    async def _take_baseline(self) -> bool:
        """Whether the pods carry the load with no rollout. If not, they are not restarted."""

        async def until(done: Callable[[], object]) -> None:
            await self._until(
                lambda: self._baseline.last_loss or self._template_changed() or done()
            )
            if self._template_changed():
                reason = f"{self._subject} changed before the baseline was complete"
                remedy = "Start lagproof some seconds before the deploy."
                raise Inconclusive("workload-changed", reason, remedy)

        holds = await self._baseline.holds(until)
        if holds and self._redirects_only and not self._subject.addressed:
            reason = "every answer is a redirect, which an ingress may give with no pod's help"
            raise Inconclusive("only-redirects", reason, "Give the --url that it redirects to.")
        return holds

    def _template_changed(self) -> bool:
        return self._observer.workload.spec.template != self._subject.workload.spec.template

    async def _begin_rollout(self) -> bool:
        if not self._options.watch:
            await self._restart()
            return True
        self._notify(f"Waiting for a deploy of {self._subject}.")
        await self._until(
            lambda: (
                self._template_changed()
                or (self._baseline.last_loss and self._now() > self._baseline.last_loss + _SKEW)
            )
        )
        if self._template_changed():
            self._rolling = True
            self._record(f.RolloutStarted(self._now() - _SKEW))
            facts, described = self._recorder.facts, self._subject.describe(self._observer.workload)
            facts[0] = msgspec.structs.replace(facts[0], workload=described)
        return self._rolling

    async def _restart(self) -> None:
        if not self._observer.workload.rolled_out:
            reason = f"{self._subject} is no longer fully available, so it was not restarted"
            remedy = "See its pods, and lower --rate if the load is the cause."
            raise Inconclusive("pod-not-ready", reason, remedy)
        # A Deployment may have been paused since the user agreed. A restart would then wait until
        # the Deployment is resumed.
        require_rollable(replace(self._subject, workload=self._observer.workload), restart=True)
        self._record(f.RolloutStarted(self._now()))
        self._restart_sent = True
        await restart(self._client, self._subject.workload, {})
        self._rolling = True
        await self._until(self._template_changed)

    def _is_over(self) -> bool:
        workload, pods = self._observer.workload, self._observer.pods.values()
        if isinstance(workload, Deployment) and any(
            each.reason == "ProgressDeadlineExceeded" for each in workload.status.conditions
        ):
            raise self._stuck("at its progress deadline")
        return workload.rolled_out and all(p.ready and not p.metadata.terminating for p in pods)

    async def _follow_to_end(self) -> None:
        """Waits longer than `kubectl rollout status`: until old pods are gone and losses stop."""
        while True:
            await self._until(self._is_over)
            over = self._now()

            def is_quiet(over: float = over) -> bool:
                last = min(max(over, self._baseline.last_loss or 0), over + _LONGEST_TAIL - _TAIL)
                return self._now() > last + _TAIL

            await self._until(lambda: is_quiet() or not self._is_over())
            if self._is_over() and await self._observer.is_current():
                return

    def _stuck(self, when: str) -> Inconclusive:
        if not (self._rolling or self._restart_sent):
            what = "no deploy had begun" if self._options.watch else "the baseline was not complete"
            return Inconclusive("timeout", f"{when}, {what}", "Raise --timeout.")
        reason = f"the rollout was not over {when}"
        for uid, pod in self._observer.pods.items():
            if pod.metadata.terminating or not pod.ready:
                waits = (s.state.waiting for s in pod.status.container_statuses)
                why = next((w.reason for w in waits if w), self._observer.warnings.get(uid))
                state = "still terminating" if pod.metadata.terminating else "not Ready"
                reason += f": pod {pod.metadata.name} is {state}" + (f" ({why})" if why else "")
                break
        remedy = self._with_restart_status("If it is only slow, raise --timeout.")
        return Inconclusive("rollout-stuck", reason, remedy)
