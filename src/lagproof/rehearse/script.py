"""The steps of a rehearsal: start the pods, take a baseline, roll or drain, and see it out."""

import asyncio
import math
import statistics
from collections.abc import Callable
from contextlib import suppress

from lagproof.cluster import Cluster
from lagproof.kube import EndpointSlice, now
from lagproof.kubelet import NodeContext
from lagproof.load import protocol as load
from lagproof.proxy import Destination
from lagproof.recording import facts as f
from lagproof.rehearse import eviction
from lagproof.rehearse.options import Options
from lagproof.rehearse.plan import Plan
from lagproof.rehearse.pods import PodTracker
from lagproof.rehearse.routing import Routing
from lagproof.rehearse.sizing import Rollable
from lagproof.runtime import Informer, background

_PATIENCE = 5  # Seconds that a request may take beyond its normal duration.
_BASELINE = 1  # Seconds of load.
_GROWTH = 0.05  # A rise in latency, from one half second to the next, that suggests a queue.
_GROWTH_ROUNDS = 6
_STRADDLE = 0.05  # The longest that a stop signal waits for the load.
_SHOWN = 4000  # Characters of a load tool's output.
_HINTS = {
    "container": "The server must listen on all addresses (0.0.0.0), at the manifest's port. It "
    "reaches this machine's services at the ports given with --forward.",
    "namespaces": "The server must listen on all addresses (0.0.0.0), at the manifest's port. It "
    "can write only to /tmp and its volumes, and reach only the ports given with --forward.",
    "process": "In the process sandbox, the server must listen on the port in $PORT.",
}


class GiveUp(Exception):
    def __init__(self, doubt: f.InconclusiveReason | None) -> None:
        """None: the reason is in the recording already."""
        self.doubt = doubt


class Script:
    def __init__(self, plan: Plan, options: Options, host: NodeContext, routing: Routing) -> None:
        self._plan = plan
        self._options = options
        self._host = host
        self._record, self._now = host.recorder.add, host.recorder.now
        self._routing = routing
        self._pods = PodTracker(_HINTS[host.sandbox.kind])
        self._workloads: Informer[Rollable] = Informer(host.client, type(plan.workload))
        self._slices = Informer(host.client, EndpointSlice)
        self._rolled_out = 0  # The last generation that was.
        self._backends: dict[str, load.Backend] = {}  # Every pod that was ever ready.
        self._requests: list[f.Request] = []  # Those of the schedule.
        self._lost_any = False
        self._straddling: dict[str, asyncio.Event] = {}
        self._replies: list[load.Serving | load.Finished] = []
        self._changed = asyncio.Event()
        self._start_timeout = options.start_timeout + _declared_start(plan)
        self._request_timeout = 0.0
        self._order: Callable[[load.Command], None] = lambda _: None
        host.recorder.listen(self._on_fact)
        host.before_signal = self._before_signal

    async def run(self, cluster: Cluster) -> None:
        """Raises `GiveUp`, or `ManifestError` if the command cannot be started at all."""
        self._workloads.subscribe(lambda change: self._on_workload(change.new))
        self._slices.subscribe(lambda _: self._on_slice())
        lag, floor = self._options.lag, self._options.min_sync_period
        async with self._workloads.running(), self._slices.running():
            await self._settled(self._plan.workload, old=set())
            if await self._baseline(await self._serving()):
                await cluster.keep_real_time(lag=lag, min_sync_period=floor)
                self._routing.ingress_lag = self._options.ingress_lag or 0
                self._record(f.RolloutStarted(self._now()))
                await (self._drain() if self._options.event == "drain" else self._restart())
                await self._serving()
                await self._ask(load.Finish())
                self._record(f.RunFinished(self._now()))

    def connect(self, order: Callable[[load.Command], None]) -> None:
        self._order = order
        self._routing.connect(order)

    async def _before_signal(self, pod: str) -> None:
        straddling = self._straddling[pod] = asyncio.Event()
        self._order(load.SendBeforeSignal(pod))
        with suppress(TimeoutError):
            await asyncio.wait_for(straddling.wait(), _STRADDLE)

    def on_reply(self, reply: load.Reply) -> None:
        if isinstance(reply, load.SentBeforeSignal):
            self._straddling[reply.pod].set()
        elif isinstance(reply, load.Message):
            self._replies.append(reply)
            self._changed.set()
        elif isinstance(reply, f.CommandRan):
            self._record(
                f.CommandRan(reply.at, self._host.mask(reply.output)[-_SHOWN:], reply.code)
            )
        else:
            self._record(reply)

    def _on_fact(self, fact: f.Fact) -> None:
        if isinstance(fact, f.Request):
            self._lost_any |= fact.lost
            if not fact.held:
                self._requests.append(fact)
        elif isinstance(fact, f.StreamEnded):
            self._lost_any |= not fact.orderly
        elif isinstance(fact, f.PodEvent):
            self._pods.note(fact)
        if isinstance(fact, f.PodDeleted) and fact.pod in self._backends:
            self._order(load.Watch(self._backends[fact.pod], self._host.published))
        elif isinstance(fact, f.SignalSent) and not fact.container:
            self._order(load.Align(fact.at))
        elif isinstance(fact, f.AddressRemoved):
            self._order(load.Gone(fact.pod))
        self._changed.set()

    def _on_workload(self, workload: Rollable | None) -> None:
        if workload and workload.rolled_out:
            self._rolled_out = workload.metadata.generation
            self._changed.set()

    def _on_slice(self) -> None:
        ready = set()
        for each in self._slices.store.objects():
            number = next((p.port for p in each.ports if p.name == self._plan.port.name), None)
            for endpoint in each.endpoints:
                usable = endpoint.conditions.ready or endpoint.conditions.serving
                if number and usable and endpoint.target_ref:
                    to = Destination(endpoint.addresses[0], number, endpoint.target_ref.uid)
                    self._meet(to)
                    if endpoint.conditions.ready:
                        ready.add(to)
        self._record(f.EndpointsChanged(self._now(), sorted(to.pod for to in ready)))
        self._routing.ready_changed(sorted(ready))

    def _meet(self, to: Destination) -> None:
        if to.pod not in self._backends:
            backend = load.Backend(to.pod, *self._host.sandbox.locate(to.ip, to.port))
            self._backends[to.pod] = backend
            if self._options.dataplane == "nftables":
                self._order(load.RegisterPodIP(backend))
            if self._request_timeout:
                self._order(load.ProbeNewPod(backend, self._start_timeout))

    async def _settled(self, workload: Rollable, old: set[str]) -> None:
        """Until the old pods are gone, and the rules lead to all the new ones and no others."""

        def settled() -> bool:
            live = self._pods.live
            complete = self._rolled_out >= workload.metadata.generation
            replaced = len(live) == self._plan.size.replicas and not live & old
            return complete and replaced and self._routing.leads_to_just(live)

        await self._until(settled)

    async def _serving(self) -> float:
        """Until every pod answers. Returns the longest that an answer took."""
        reply = await self._ask(load.AwaitServing(self._start_timeout))
        assert isinstance(reply, load.Serving)
        for uid, last in reply.silent.items():
            reason = f"pod {self._pods.name(uid)} is Ready, but never served ({last})"
            spoken = "gRPC with no TLS" if "grpc" in self._options.clients else "plain HTTP/1.1"
            remedy = f"See its output. It must speak {spoken}. {_HINTS[self._host.sandbox.kind]}"
            raise GiveUp(f.InconclusiveReason(self._now(), "never-served", reason, remedy, uid))
        return reply.slowest

    async def _baseline(self, slowest: float) -> bool:
        """Whether the pods carry the load when left alone. If not, a rollout proves nothing."""
        options, requests = self._options, self._requests
        self._record(f.BaselineStarted(self._now()))
        self._send(timeout=slowest + _PATIENCE)
        batch = math.ceil(max(options.rate * _BASELINE / 2, len(options.clients)))
        every_kind = set(range(len(options.targets)))
        await self._until(lambda: every_kind <= {request.target for request in requests})
        for batches in range(2, 2 + _GROWTH_ROUNDS):
            wanted = batches * batch
            await self._until(lambda: len(requests) >= wanted)  # noqa: B023 (awaited at once)
            if self._lost_any:
                return False
            latencies = [request.ended - request.at for request in requests]
            before, after = latencies[-2 * batch : -batch], latencies[-batch:]
            if statistics.median(after) - statistics.median(before) < _GROWTH:
                self._send(timeout=max(latencies) + _PATIENCE)
                return True
        reason = (
            f"with no rollout, the pods cannot carry {options.rate:g} requests a second: latency "
            f"kept growing, to {statistics.median(after):.1f} s"
        )
        raise GiveUp(
            f.InconclusiveReason(self._now(), "baseline-overloaded", reason, "Lower --rate.")
        )

    def _send(self, timeout: float) -> None:
        self._request_timeout = timeout
        self._order(load.Send(timeout))

    async def _restart(self) -> None:
        """As `kubectl rollout restart` does, or `kubectl set image`."""
        old, kind, meta = self._pods.live, type(self._plan.workload), self._plan.workload.metadata
        restarted = {"annotations": {"kubectl.kubernetes.io/restartedAt": now().isoformat()}}
        pace = self._plan.min_ready_seconds
        template = {"metadata": restarted, "spec": self._plan.release}
        patch = {"spec": {"template": template, "minReadySeconds": pace}}
        rolling = await self._host.client.patch(kind, meta.name, patch, namespace=meta.namespace)
        await self._settled(rolling, old)

    async def _drain(self) -> None:
        client, blocked = self._host.client, list[str]()
        pods = await eviction.cordon(client, self._host.name)
        old = {pod.metadata.uid for pod in pods}

        async def evict() -> None:
            blocked.extend(await eviction.evict(client, pods, self._plan.size.replicas))
            self._changed.set()

        async with background() as start:
            start(evict())
            await self._until(lambda: bool(blocked) or not self._pods.live & old)
        if blocked:
            self._record(f.DrainBlocked(self._now(), blocked, self._plan.limit_of(blocked[0])))
        else:
            await self._settled(self._plan.workload, old)

    async def _ask(self, order: load.Command) -> load.Message:
        self._order(order)
        await self._until(lambda: bool(self._replies))
        if isinstance(self._replies[-1], load.Finished) and not isinstance(order, load.Finish):
            raise GiveUp(None)
        return self._replies.pop()

    async def _until(self, done: Callable[[], bool]) -> None:
        began = self._now()
        while not done():
            if failure := self._pods.start_failure:
                raise self._plan.unstartable(failure.detail, failure.container)
            if self._replies and isinstance(self._replies[-1], load.Finished):
                raise GiveUp(None)
            if doubt := self._pods.crash_loop(self._now()):
                raise GiveUp(doubt)
            left = max(began, self._pods.progressed_at) + self._longest_step() - self._now()
            if left < 0:
                raise GiveUp(self._pods.why_stuck(self._now()))
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self._changed.wait()

    def _longest_step(self) -> float:
        """How long a healthy rollout can go with no pod getting any further."""
        options = self._options
        seconds = self._start_timeout + 1
        if self._request_timeout:  # The load has begun, and with it the cluster's delays.
            seconds += self._request_timeout + options.lag + options.min_sync_period
            seconds += self._plan.min_ready_seconds + (options.ingress_lag or 0)
        if self._pods.terminating:
            seconds += self._plan.written.spec.termination_grace_period_seconds + 2
        return seconds


def _declared_start(plan: Plan) -> float:
    """The time for a start that the manifest's own probes allow or impose."""
    seconds = 0
    for container in plan.containers:
        if startup := container.startup_probe:
            seconds += startup.initial_delay_seconds
            seconds += startup.period_seconds * startup.failure_threshold
        if ready := container.readiness_probe:
            seconds += ready.initial_delay_seconds + ready.period_seconds * ready.success_threshold
    return seconds
