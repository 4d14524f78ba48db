"""Decides when managers have nothing left to do, by comparing their state with the server's.

This is the one place where the test harness reads the runtime's private state.
"""

import asyncio
import traceback
import warnings
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import msgspec

from lagproof.kube import Client, Key, Lease
from lagproof.runtime import Informer
from lagproof.runtime.controller import Controller
from lagproof.runtime.running import Running
from lagproof.testing.faults.relay import Relay
from lagproof.testing.faults.requests import Route, namespace_in
from lagproof.testing.faults.rules import Rules
from lagproof.testing.faults.watches import Watch

_PROBE_SECONDS = 10  # A watch with a shorter time-out is an informer's probe, and fills no cache.
_LONGEST_PAUSE = 0.1
_RUNAWAY_RECONCILES = 25  # Of each object, within one wait.
# Errors that mean a mistake in the code. A test may well make a reconcile raise any other.
_BUGS = (AssertionError, AttributeError, ImportError, NameError, TypeError)


class ReconcileWarning(UserWarning):
    """`Cluster.idle` returned although a controller keeps failing, or keeps creating objects."""


class ObservedManager:
    """A running manager, and the last error that each controller's reconciles raised, by object."""

    def __init__(self, running: Running) -> None:
        self.running = running
        self.errors: dict[str, dict[Key, BaseException]] = {}
        for controller in running._controllers.values():
            self._observe(controller)

    def _observe(self, controller: Controller) -> None:
        retry, errors = controller._retry, self.errors.setdefault(controller.name, {})

        def record_and_retry(key: Key, error: BaseException) -> None:
            errors[key] = error
            retry(key, error)

        controller._retry = record_and_retry  # type: ignore[method-assign]

    def failing_controllers(self) -> Iterator[tuple[str, dict[Key, BaseException]]]:
        """The controllers all of whose objects failed their last reconcile, with the errors."""
        for controller in self.running._controllers.values():
            errors, keys = self.errors[controller.name], _keys(controller)
            if keys and all(key in controller.queue._backoff and key in errors for key in keys):
                yield controller.name, {key: errors[key] for key in keys}


class IdleWaiter:
    """One call of `Cluster.idle`. `managers` is keyed by the label of each manager's client."""

    def __init__(
        self,
        client: Client,
        namespace: str | None,
        relay: Relay,
        rules: Rules,
        managers: Mapping[str, ObservedManager],
    ) -> None:
        self._client = client
        self._namespace = namespace  # The proxy confines lists of all namespaces to this one.
        self._relay = relay
        self._rules = rules
        self._managers = managers
        self._requests_before = len(relay.requests)
        self._successes_before = {each: each.stats().succeeded for each in self._controllers()}

    async def wait(self, timeout: float) -> None:
        obstacle, pause = "the server has not answered", 0.0
        retried_at = None
        try:
            async with asyncio.timeout(timeout) as limit:
                while True:
                    before = self._inputs(), self._activity()
                    # Nothing may change in the managers while the server is being read.
                    found = self._busy() or await self._lagging_cache() or self._busy()
                    if found and (runaway := self._runaway()):
                        warnings.warn(runaway, ReconcileWarning, stacklevel=3)
                        return
                    if found or before != (self._inputs(), self._activity()):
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

    def report_failures(self) -> None:
        if self._rules.any_active or any(watch.held for watch in self._relay.watches):
            return
        for manager in self._managers.values():
            for name, errors in manager.failing_controllers():
                # Report a bug in preference to any other error.
                key, error = max(errors.items(), key=lambda item: isinstance(item[1], _BUGS))
                message = f"every reconcile of {name} fails. That of {key} raises {error!r}"
                if isinstance(error, _BUGS):
                    raise AssertionError(message) from error
                trace = "".join(traceback.format_exception(error))
                warnings.warn(f"{message}\n{trace}", ReconcileWarning, stacklevel=3)

    def _runaway(self) -> str | None:
        """Describe a controller that goes on creating objects which a held watch hides from it.

        Without read-your-writes, that ends only when the test closes the fault.
        """
        held = {watch.route.kind for watch in self._relay.watches if watch.held}
        recent = self._relay.requests[self._requests_before :]
        unseen = sum(each.status == 201 and (each.group, each.plural) in held for each in recent)
        for controller, before in self._successes_before.items():
            limit = _RUNAWAY_RECONCILES * len(_keys(controller))
            reconciles = controller.stats().succeeded - before
            if not controller._gate.informers and 0 < limit <= min(unseen, reconciles):
                return f"{controller.name} keeps creating objects that a held watch hides from it"
        return None

    def _controllers(self) -> Iterator[Controller]:
        for manager in self._managers.values():
            yield from manager.running._controllers.values()

    def _informers(self) -> Iterator[tuple[str, Informer[Any]]]:
        for label, manager in self._managers.items():
            for informer in manager.running._informers:
                yield label, informer

    def _inputs(self) -> Hashable:
        """The state whose change could make a failed reconcile succeed: caches and fault counts."""
        cached = tuple(
            frozenset(_cached_versions(informer).items()) for _, informer in self._informers()
        )
        return cached, self._rules.counted_hits

    def _activity(self) -> Hashable:
        # Lease renewals never stop, so they do not count as activity.
        writes = sum(
            bool(each.reply) and each.plural != Lease.resource.plural
            for each in self._relay.requests
        )
        return writes, tuple(each.queue.stats.adds for each in self._controllers())

    def _retry_now(self) -> bool:
        """Requeue failed reconciles without their back-off. Returns whether there were any."""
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
        blocked = bool(self._rules.find("outage", None) or self._rules.hit_targets("refuse"))
        events_blocked = blocked or any(watch.held for watch in self._relay.watches)
        for controller in self._controllers():
            name, gate = controller.name, controller._gate
            if not controller.queue.idle:
                return f"a reconcile of {name} is due or has not ended"
            if gate._unknown_writes and not blocked:
                return f"{name} is finding out whether a write without a reply was applied"
            if (gate._waits or controller._paused) and not events_blocked:
                return f"{name} waits for a cache"
            if controller._recorder._backlog._unfinished_tasks:  # type: ignore[attr-defined]
                return f"{name} has events to send"
        has_leader = any(manager.running.leading for manager in self._managers.values())
        if self._managers and not blocked and not has_leader:
            return "no manager is the leader"
        return None

    async def _lagging_cache(self) -> str | None:
        for label, informer in list(self._informers()):
            if not informer.served:
                continue
            plural = informer.kind.resource.plural
            routes = [Route.to(verb, informer.kind) for verb in ("LIST", "WATCH")]
            watches = [
                watch
                for watch in self._relay.watches
                if (watch.client, watch.route) == (label, routes[1]) and _feeds_a_cache(watch)
            ]
            if len(watches) < len(informer._reflectors):
                refused = set(routes).intersection(self._rules.hit_targets("refuse"))
                if refused or self._rules.find("outage", None):
                    continue
                return f"{plural} are not being watched"
            if any(watch.held for watch in watches):
                if not all(_has_applied(informer, watch) for watch in watches):
                    return f"an event of {plural} is on its way"
            elif await self._stored_versions(informer) != _cached_versions(informer):
                return f"the cache of {plural} differs from the server"
        return None

    async def _stored_versions(self, informer: Informer[Any]) -> dict[str, str]:
        rewriters = self._rules.find("rewrite_versions", Route.to("LIST", informer.kind).kind)
        versions = {}
        for source in (reflector._listwatch for reflector in informer._reflectors):
            listing = await self._client.list(
                informer.kind,
                namespace=source.namespace or self._namespace,
                labels=source.labels,
                fields=source.fields,
            )
            for raw in listing.raw:
                for _, rewriter in rewriters:
                    raw = rewriter.rewrite_reply(raw)
                metadata = msgspec.json.decode(raw)["metadata"]
                versions[metadata["uid"]] = metadata["resourceVersion"]
        return versions


def _keys(controller: Controller) -> list[Key]:
    return [each.metadata.key for each in controller._cache.store(controller._kind).entries()]


def _cached_versions(informer: Informer[Any]) -> dict[str, str]:
    return {each.metadata.uid: each.metadata.resource_version for each in informer.store.entries()}


def _feeds_a_cache(watch: Watch) -> bool:
    lasting = int(watch.query.get("timeoutSeconds", _PROBE_SECONDS)) >= _PROBE_SECONDS
    return lasting and watch.ending in (None, "silence") and not watch.error_is_next


def _has_applied(informer: Informer[Any], watch: Watch) -> bool:
    """Whether the last event that the proxy delivered has reached the informer's store."""
    if watch.last is None:
        return True
    version = msgspec.json.decode(watch.last)["object"]["metadata"]["resourceVersion"]
    several = len(informer._reflectors) > 1
    return informer.store.has_reached(
        version, namespace=namespace_in(watch.path) if several else None
    )
