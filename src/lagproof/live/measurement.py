"""The steps of a measurement: start the pods, then replace one responder after another."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TypeVar

from lagproof.diagnose.advisor import sleep_for
from lagproof.diagnose.inconclusive import Inconclusive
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

_SLACK = 0.25  # Seconds added to a pause, to allow for error in the measured times.
_NODES_NAMED = 3


async def measure(
    client: Client, resources: ProbeResources, context: str, notify: Callable[[str], None]
) -> Profile:
    """Raises `Refused` if the cluster rejects what it is given, and otherwise `Inconclusive`."""
    name, options = resources.name, resources.options
    try:
        async with open_resources(client, name, options.namespace, options.style, notify) as owned:
            service = await build(owned, resources)
            if options.url:
                address = f"{service.spec.cluster_ip}, port {PORT}"
                notify(f"--url must lead to Service {owned.namespace}/{SERVICE} ({address}).")
            measurement = _Measurement(owned, resources, notify)
            async with asyncio.timeout(resources.limit):
                await measurement.run()
    except TimeoutError:
        reason = f"the run took more than {resources.limit} s"
        raise Inconclusive("timeout", reason, "Raise --timeout.") from None
    except AlreadyExists as error:
        raise Refused(f"{error}. Is another measurement running in that namespace?") from None
    except (Forbidden, Invalid) as error:
        raise Refused(f"{error}. A --pod-template or another --namespace may help.") from None
    except KubeError as error:
        if isinstance(error, NotFound) and error.details.kind == "namespaces":
            raise Refused(f"{error}. Create it, or leave out --namespace.") from None
        reason = f"a request to the API server failed: {error}"
        raise Inconclusive("api-server-lost", reason, "Measure again.") from None
    return measurement.profile(context)


class _Measurement:
    def __init__(
        self, owned: OwnedResources, resources: ProbeResources, notify: Callable[[str], None]
    ) -> None:
        self._changed = asyncio.Event()
        self.probers = Probers(owned.client, resources, self._changed.set)
        self.rounds: list[Round] = []
        self._client, self._namespace = owned.client, owned.namespace
        self._resources, self._options = resources, resources.options
        self._notify = notify

        def informer(kind: type[K], role: str) -> Informer[K]:
            labels = owned.labels(role)
            created = Informer(owned.client, kind, namespace=owned.namespace, labels=labels)
            created.subscribe(lambda _: self._changed.set())
            return created

        self._responders = informer(Pod, "responder")
        self._prober_pods = informer(Pod, "prober")
        # An EndpointSlice has its Service's labels.
        self._slices = informer(EndpointSlice, "service")

    async def run(self) -> None:
        async with (
            background() as start,
            self._responders.running(),
            self._slices.running(),
            self._prober_pods.running(),
        ):
            self._prober_pods.subscribe(lambda change: self.probers.on_pod(change.new, start))
            self._notify("Starting the pods.")
            await self._start()
            await self._route_to(0)
            if self._options.url:
                start(self.probers.probe(self._options.url))
            await self._wait_for_routes(0)
            for old in range(self._options.rounds):
                if old and old % 2 == 0:
                    await asyncio.sleep(self._pause())
                await self._replace(old)

    def profile(self, context: str) -> Profile:
        """What a prober saw before it failed still counts, since it may have been the slowest."""
        probers, rounds = self.probers, self.rounds
        service = samples.lags(list(probers.nodes.values()), rounds)
        ingress = samples.lags([probers.url], rounds) if self._options.url else None
        slowest = max(lags.removal.max_s for lags in (service, ingress) if lags)
        return Profile(
            schema=SCHEMA,
            context=context,
            measured_at=now().strftime("%Y-%m-%dT%H:%M:%SZ"),
            nodes=len(probers.active),
            cluster_nodes=self._resources.cluster_nodes,
            service=service,
            ingress=ingress,
            recommended_sleep_s=sleep_for(slowest),
            slowest_nodes=samples.slowest(probers.nodes, rounds),
            unmeasured=dict(sorted(probers.unmeasured.items())),
        )

    async def _start(self) -> None:
        def silent() -> list[str]:
            return [node for node, each in self.probers.active.items() if not each.has_reported]

        def unready() -> list[str]:
            pods = self._responders.store.objects()
            ready = {pod.metadata.name for pod in pods if programs.has_started(pod) and pod.ready}
            names = map(self._resources.responder, range(self._options.rounds + 1))
            return [name for name in names if name not in ready]

        await self._until(lambda: not unready() and not silent())
        if late := unready():
            pods = [p for p in self._responders.store.objects() if p.metadata.name == late[0]]
            reason = f"pod {late[0]} was not ready {self._within_timeout} ({_why_waiting(pods)})"
            raise Inconclusive("helper-pod-failed", reason, f"Raise --timeout. {programs.REMEDY}")
        for node in silent():
            self.probers.mark_unmeasured(node, f"no report came {self._within_timeout}")

    async def _replace(self, old: int) -> None:
        """Replaces a responder as a rollout does: the deletion follows the new pod's sync."""
        added = await self._route_to(old + 1)
        self.rounds.append(current := Round(old, added, deleted=time.monotonic()))
        await self._client.delete(Pod, self._resources.responder(old), namespace=self._namespace)
        await self._wait_for_routes(old + 1)
        lags = [lag for each in self.probers.active.values() for lag in each.removals([current])]
        results = [f"{max(lags):.2f} s"]
        results += (f"{lag:.2f} s through --url" for lag in self.probers.url.removals([current]))
        self._notify(f"Round {old + 1} of {self._options.rounds}: {', '.join(results)}")

    def _pause(self) -> float:
        """Seconds until every proxy's minSyncPeriod has passed, so that it will sync at once.

        The last two rounds had no pause between them, and each ended with a sync. Two syncs are at
        least minSyncPeriod apart, so the time between those two is an upper bound on it.
        """
        first, second = (each.old for each in self.rounds[-2:])
        ends = [(each.left(first), each.left(second)) for each in self.probers.active.values()]
        idle_at = max(2 * end - before for before, end in ends if before and end)
        return min(idle_at + _SLACK - time.monotonic(), self._options.timeout)

    async def _route_to(self, number: int) -> float:
        """Adds a responder to the Service, and returns when that was requested.

        Waits until an EndpointSlice lists it: an earlier deletion could be batched into that
        update.
        """
        name, began = self._resources.responder(number), time.monotonic()

        def listed() -> bool:
            endpoints = (e for each in self._slices.store.objects() for e in each.endpoints)
            return any(e.target_ref and e.target_ref.name == name for e in endpoints)

        patch = {"metadata": {"labels": ROUTED}}
        await self._client.patch(Pod, name, patch, namespace=self._namespace)
        if not await self._until(listed):
            reason = f"no EndpointSlice was seen to list pod {name} {self._within_timeout}"
            remedy = "Check the control plane's health, or raise --timeout."
            raise Inconclusive("timeout", reason, remedy)
        return began

    async def _wait_for_routes(self, number: int) -> None:
        """Waits until every prober, and --url, reaches this responder and no earlier one."""
        probers = self.probers

        def behind() -> list[str]:
            return [node for node, each in probers.active.items() if not each.reaches_only(number)]

        def url_followed() -> bool:
            return not self._options.url or probers.url.reaches_only(number)

        if await self._until(lambda: not behind() and url_followed()):
            return
        what = "follow a deletion" if number else f"reach Service {SERVICE}"
        failure = f"did not {what} {self._within_timeout}"
        if nodes := behind():
            reason = f"{_name_probers(nodes)} {failure}"
            remedy = "Check kube-proxy there and the network policies"
        else:
            reason = f"--url {failure} ({probers.url_fault or 'it still answers'})"
            remedy = f"Route it to port {PORT} of that Service in {self._namespace}"
        raise Inconclusive("timeout", reason, f"{remedy}, or raise --timeout.")

    async def _until(self, done: Callable[[], bool]) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._options.timeout):
                while True:
                    self._changed.clear()
                    self.probers.check()
                    if done():
                        return True
                    await self._changed.wait()
        return False

    @property
    def _within_timeout(self) -> str:
        return f"within {self._options.timeout:g} s"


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


def _name_probers(nodes: list[str]) -> str:
    more = f" and {len(nodes) - _NODES_NAMED} more" if len(nodes) > _NODES_NAMED else ""
    return f"the prober on {', '.join(nodes[:_NODES_NAMED])}{more}"
