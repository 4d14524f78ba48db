"""Decides when managers have nothing left to do, from their state and the server's.

This is the one place where the test harness reads the runtime's private state.
"""

import asyncio
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import msgspec

from lagproof.kube import Client, Lease
from lagproof.runtime import Informer
from lagproof.runtime.controller import Controller
from lagproof.runtime.running import Running
from lagproof.testing.faults.relay import Relay
from lagproof.testing.faults.requests import Route, namespace_in
from lagproof.testing.faults.rules import Rules
from lagproof.testing.faults.watches import Watch

_PROBE_SECONDS = 10  # A shorter watch is an informer's check on its real one.
_LONGEST_PAUSE = 0.1


class Idleness:
    """One wait. `managers` is keyed by the label of each one's client."""

    def __init__(
        self,
        client: Client,
        namespace: str | None,
        relay: Relay,
        rules: Rules,
        managers: Mapping[str, Running],
    ) -> None:
        self._client = client
        self._namespace = namespace  # Where a list of all namespaces ends up.
        self._relay = relay
        self._rules = rules
        self._managers = managers

    async def wait(self, timeout: float) -> None:
        obstacle, pause = "the server has not answered", 0.0
        retried_at = None
        try:
            async with asyncio.timeout(timeout) as limit:
                while True:
                    before = self._world(), self._runs()
                    # The server is read between two looks, and nothing may move meanwhile.
                    found = self._busy() or await self._behind() or self._busy()
                    if found or before != (self._world(), self._runs()):
                        obstacle = found or "the controllers keep running"
                        await asyncio.sleep(pause)
                        pause = min(2 * pause + 0.001, _LONGEST_PAUSE)
                    elif retried_at != before[0] and self._retry_now():
                        retried_at, pause = before[0], 0.0
                    else:
                        return
        except TimeoutError:
            if not limit.expired():
                raise
            raise TimeoutError(f"not idle after {timeout:g} s: {obstacle}") from None

    def _controllers(self) -> Iterator[Controller]:
        for running in self._managers.values():
            yield from running._controllers.values()

    def _informers(self) -> Iterator[tuple[str, Informer[Any]]]:
        for label, running in self._managers.items():
            for informer in running._informers:
                yield label, informer

    def _world(self) -> Hashable:
        """What could make a failed run end otherwise."""
        cached = tuple(frozenset(_cached(informer).items()) for _, informer in self._informers())
        return cached, self._rules.spent

    def _runs(self) -> Hashable:
        # Leases are renewed for ever.
        writes = sum(
            bool(each.reply) and each.plural != Lease.resource.plural
            for each in self._relay.requests
        )
        return writes, tuple(each.queue.stats.adds for each in self._controllers())

    def _retry_now(self) -> bool:
        """Skip the back-off of failed runs. Returns whether there were any."""
        found = False
        for queue in (controller.queue for controller in self._controllers()):
            for key in queue._backoff.keys() & queue._timers.keys():
                queue.cancel_delay(key)
                queue.add(key)
                found = True
        return found

    def _busy(self) -> str | None:
        if self._relay.in_flight:
            return "a write has not been answered"
        cut_off = bool(self._rules.find("outage", None) or self._rules.struck("refuse"))
        blind = cut_off or any(watch.held for watch in self._relay.watches)
        for controller in self._controllers():
            name, guard = controller.name, controller._guard
            if not controller.queue.idle:
                return f"a run of {name} is due or has not ended"
            if guard._doubts and not cut_off:
                return f"{name} is learning the outcome of a write"
            if (guard._waits or controller._paused) and not blind:
                return f"{name} waits for a cache"
            if controller._recorder._backlog._unfinished_tasks:  # type: ignore[attr-defined]
                return f"{name} has events to send"
        if self._managers and not cut_off and not any(m.leading for m in self._managers.values()):
            return "no manager is the leader"
        return None

    async def _behind(self) -> str | None:
        for label, informer in list(self._informers()):
            plural = informer.kind.resource.plural
            routes = [Route.to(verb, informer.kind) for verb in ("LIST", "WATCH")]
            watches = [
                watch
                for watch in self._relay.watches
                if (watch.client, watch.route) == (label, routes[1]) and _feeds_a_cache(watch)
            ]
            if len(watches) < len(informer._feeds):
                if self._rules.find("outage", None) or set(routes) & {
                    *self._rules.struck("refuse")
                }:
                    continue
                return f"{plural} are not being watched"
            if any(watch.held for watch in watches):
                if not all(_has_applied(informer, watch) for watch in watches):
                    return f"an event of {plural} is on its way"
            elif await self._stored(informer) != _cached(informer):
                return f"the cache of {plural} differs from the server"
        return None

    async def _stored(self, informer: Informer[Any]) -> dict[str, str]:
        rewriters = self._rules.find("rewrite_versions", Route.to("LIST", informer.kind).kind)
        versions = {}
        for source in (feed._source for feed in informer._feeds):
            listing = await self._client.list(
                informer.kind,
                namespace=source.namespace or self._namespace,
                labels=source.labels,
                fields=source.fields,
            )
            for raw in listing.raw:
                for _, rewriter in rewriters:
                    raw = rewriter.outward(raw)
                metadata = msgspec.json.decode(raw)["metadata"]
                versions[metadata["uid"]] = metadata["resourceVersion"]
        return versions


def _cached(informer: Informer[Any]) -> dict[str, str]:
    return {each.metadata.uid: each.metadata.resource_version for each in informer.store.entries()}


def _feeds_a_cache(watch: Watch) -> bool:
    lasting = int(watch.query.get("timeoutSeconds", _PROBE_SECONDS)) >= _PROBE_SECONDS
    return lasting and watch.ending in (None, "silence") and not watch.doomed


def _has_applied(informer: Informer[Any], watch: Watch) -> bool:
    """Whether the last event that got through has reached the store."""
    if watch.last is None:
        return True
    version = msgspec.json.decode(watch.last)["object"]["metadata"]["resourceVersion"]
    several = len(informer._feeds) > 1
    return informer.store.has_reached(
        version, namespace=namespace_in(watch.path) if several else None
    )
