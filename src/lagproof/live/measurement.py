"""The steps of a measurement: start the pods, then replace one responder after another."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TypeVar

from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.diagnose.waits import sleep_for
from lagproof.kube import (
    AlreadyExists,
    Client,
    EndpointSlice,
    Forbidden,
    Invalid,
    KubeError,
    NotFound,
    Pod,
    now,
)
from lagproof.kube.meta import find_condition
from lagproof.live import programs, samples
from lagproof.live.errors import Refused
from lagproof.live.owned_resources import OwnedResources, open_resources
from lagproof.live.probe_resources import PORT, ROUTED, SERVICE, ProbeResources, build
from lagproof.live.probers import Probers
from lagproof.live.profile import SCHEMA, Profile
from lagproof.live.samples import Round
from lagproof.runtime import Informer, background

K = TypeVar("K", Pod, EndpointSlice)

_SLACK = 0.25  # Seconds added to a pause, for the error of the times that it comes from.
_NAMED = 3


async def measure(
    client: Client, stage: ProbeResources, context: str, say: Callable[[str], None]
) -> Profile:
    """Raises `Refused` if the cluster rejects what it is given, and otherwise `Inconclusive`."""
    options = stage.options
    try:
        async with open_resources(
            client, stage.name, options.namespace, options.style, say
        ) as made:
            service = await build(made, stage)
            if options.url:
                address = f"{service.spec.cluster_ip}, port {PORT}"
                say(f"--url must lead to Service {made.namespace}/{SERVICE} ({address}).")
            measurement = _Measurement(made, stage, say)
            async with asyncio.timeout(stage.limit):
                await measurement.run()
    except TimeoutError:
        raise Inconclusive(
            "timeout", f"the run took more than {stage.limit} s", "Raise --timeout."
        ) from None
    except AlreadyExists as error:
        raise Refused(f"{error}. Is another measurement running in that namespace?") from None
    except (Forbidden, Invalid) as error:
        raise Refused(f"{error}. A --pod-template or another --namespace may help.") from None
    except KubeError as error:
        if isinstance(error, NotFound) and error.details.kind == "namespaces":
            raise Refused(f"{error}. Create it, or leave out --namespace.") from None
        raise Inconclusive(
            "api-server-lost", f"a request to the API server failed: {error}", "Measure again."
        ) from None
    return summary(stage, context, measurement.probers, measurement.rounds)


def summary(stage: ProbeResources, context: str, probers: Probers, rounds: list[Round]) -> Profile:
    """What a prober saw before it failed still counts: it may have been the slowest."""
    service = samples.lags(list(probers.nodes.values()), rounds)
    ingress = samples.lags([probers.url], rounds) if stage.options.url else None
    return Profile(
        schema=SCHEMA,
        context=context,
        measured_at=now().strftime("%Y-%m-%dT%H:%M:%SZ"),
        nodes=len(probers.active),
        cluster_nodes=stage.cluster_nodes,
        service=service,
        ingress=ingress,
        recommended_sleep_s=sleep_for(max(way.removal.max_s for way in (service, ingress) if way)),
        slowest_nodes=samples.slowest(probers.nodes, rounds),
        unmeasured=dict(sorted(probers.unmeasured.items())),
    )


class _Measurement:
    def __init__(
        self, made: OwnedResources, stage: ProbeResources, say: Callable[[str], None]
    ) -> None:
        self._changed = asyncio.Event()
        self.probers = Probers(made.client, stage, self._changed.set)
        self.rounds: list[Round] = []
        self._client, self._namespace = made.client, made.namespace
        self._stage = stage
        self._say = say

        def informer(kind: type[K], role: str) -> Informer[K]:
            made_here = Informer(
                made.client, kind, namespace=made.namespace, labels=made.labels(role)
            )
            made_here.subscribe(lambda _: self._changed.set())
            return made_here

        self._responders = informer(Pod, "responder")
        self._daemons = informer(Pod, "prober")
        self._slices = informer(EndpointSlice, "service")  # A slice has its Service's labels.

    async def run(self) -> None:
        options = self._stage.options
        async with (
            background() as start,
            self._responders.running(),
            self._slices.running(),
            self._daemons.running(),
        ):
            self._daemons.subscribe(lambda change: self.probers.meet(change.new, start))
            self._say("Starting the pods.")
            await self._start()
            await self._route_to(0)
            if options.url:
                start(self.probers.probe(options.url))
            await self._followed(0)
            for old in range(options.rounds):
                if old and old % 2 == 0:
                    await asyncio.sleep(self._pause())
                await self._replace(old)

    async def _start(self) -> None:
        def silent() -> list[str]:
            return [node for node, each in self.probers.active.items() if not each.heard]

        def unready() -> list[str]:
            pods = self._responders.store.objects()
            ready = {pod.metadata.name for pod in pods if programs.has_started(pod) and pod.ready}
            names = map(self._stage.responder, range(self._stage.options.rounds + 1))
            return [name for name in names if name not in ready]

        await self._until(lambda: not unready() and not silent())
        if late := unready():
            pods = [p for p in self._responders.store.objects() if p.metadata.name == late[0]]
            reason = f"pod {late[0]} was not ready {self._in_time} ({_why_waiting(pods)})"
            raise Inconclusive("helper-pod-failed", reason, f"Raise --timeout. {programs.REMEDY}")
        for node in silent():
            self.probers.give_up_on(node, f"no report came {self._in_time}")

    async def _replace(self, old: int) -> None:
        """As a rollout does it: the new pod causes a sync, and the deletion comes just after."""
        added = await self._route_to(old + 1)
        self.rounds.append(this := Round(old, added, deleted=time.monotonic()))
        await self._client.delete(Pod, self._stage.responder(old), namespace=self._namespace)
        await self._followed(old + 1)
        lags = [lag for each in self.probers.active.values() for lag in each.removals([this])]
        through = "".join(
            f", {lag:.2f} s through --url" for lag in self.probers.url.removals([this])
        )
        self._say(f"Round {old + 1} of {self._stage.options.rounds}: {max(lags):.2f} s{through}")

    def _pause(self) -> float:
        """How long until every proxy's floor has passed, so that it syncs at once for a new pod.

        The last two rounds had no pause between them. They ended with two different syncs, and no
        two syncs are less than a floor apart.
        """
        first, second = (each.old for each in self.rounds[-2:])
        ends = [(each.left(first), each.left(second)) for each in self.probers.active.values()]
        over = max(2 * end - before for before, end in ends if before and end)
        return min(over + _SLACK - time.monotonic(), self._stage.options.timeout)

    async def _route_to(self, number: int) -> float:
        """Returns once a slice has the responder: a sooner deletion could share that change."""
        name, began = self._stage.responder(number), time.monotonic()

        def listed() -> bool:
            endpoints = (e for each in self._slices.store.objects() for e in each.endpoints)
            return any(e.target_ref and e.target_ref.name == name for e in endpoints)

        patch = {"metadata": {"labels": ROUTED}}
        await self._client.patch(Pod, name, patch, namespace=self._namespace)
        if not await self._until(listed):
            reason = f"no EndpointSlice was seen to list pod {name} {self._in_time}"
            raise Inconclusive(
                "timeout", reason, "See that the control plane is well, or raise --timeout."
            )
        return began

    async def _followed(self, number: int) -> None:
        """Until every way leads to this responder and to no earlier one."""
        probers = self.probers

        def behind() -> list[str]:
            return [node for node, each in probers.active.items() if not each.reaches_only(number)]

        def url_followed() -> bool:
            return not self._stage.options.url or probers.url.reaches_only(number)

        if await self._until(lambda: not behind() and url_followed()):
            return
        what = "follow a deletion" if number else f"reach Service {SERVICE}"
        if nodes := behind():
            raise Inconclusive(
                "timeout",
                f"{_some(nodes)} did not {what} {self._in_time}",
                "Look at the proxy there and at network policies, or raise --timeout.",
            )
        raise Inconclusive(
            "timeout",
            f"--url did not {what} {self._in_time} ({probers.url_fault or 'it still answers'})",
            f"Route it to port {PORT} of that Service in {self._namespace}, or raise --timeout.",
        )

    async def _until(self, done: Callable[[], bool]) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._stage.options.timeout):
                while True:
                    self._changed.clear()
                    self.probers.check()
                    if done():
                        return True
                    await self._changed.wait()
        return False

    @property
    def _in_time(self) -> str:
        return f"within {self._stage.options.timeout:g} s"


def _why_waiting(pods: Collection[Pod]) -> str:
    for pod in pods:
        if not pod.spec.node_name:
            scheduled = find_condition(pod.status.conditions, "PodScheduled")
            return scheduled.message if scheduled else "it has no node"
        for status in pod.status.container_statuses:
            if status.state.waiting:
                return status.state.waiting.reason
        return pod.status.message or pod.status.phase
    return "it is gone"


def _some(nodes: list[str]) -> str:
    more = f" and {len(nodes) - _NAMED} more" if len(nodes) > _NAMED else ""
    return f"the prober on {', '.join(nodes[:_NAMED])}{more}"
