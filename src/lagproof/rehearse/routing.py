"""Keeps each node's or the ingress's endpoint list, and passes it on to the load."""

import asyncio
from collections.abc import Callable, Iterable, Sequence

from lagproof.kubelet import NodeContext
from lagproof.load import protocol as load
from lagproof.proxy import Destination, Frontend, Table
from lagproof.recording import facts as f
from lagproof.rehearse.plan import Plan


class Routing:
    def __init__(self, plan: Plan, node: NodeContext, views: Sequence[str]) -> None:
        self.ingress_lag = 0.0
        self._node = node
        self._frontend = Frontend(plan.service.metadata.key, plan.port.port)
        self._local = plan.service.spec.internal_traffic_policy == "Local"
        self._views: dict[str, list[load.Backend]] = {view: [] for view in views}
        self._send: Callable[[load.Command], None] = lambda _: None

    def connect(self, send: Callable[[load.Command], None]) -> None:
        """The load has started, perhaps after the first rules were written."""
        self._send = send
        for view, backends in self._views.items():
            send(load.Route(backends, view))

    async def apply_rules(self, node: str, table: Table) -> None:
        self._update(node, table.get(self._frontend, ()))

    def ready_changed(self, ready: Sequence[Destination]) -> None:
        """An ingress watches EndpointSlices itself, and never falls back on a terminating pod."""
        asyncio.get_running_loop().call_later(self.ingress_lag, self._update, f.INGRESS, ready)
        self._send(load.ReadyNow(self._backends(ready, next(iter(self._views)))))

    def _backends(self, destinations: Iterable[Destination], view: str) -> list[load.Backend]:
        locate = self._node.sandbox.locate
        return [load.Backend(to.pod, *locate(to.ip, to.port), view) for to in destinations]

    def leads_to_just(self, pods: set[str]) -> bool:
        views = [{backend.pod for backend in backends} for backends in self._views.values()]
        if self._local:  # Under the Local traffic policy, each node lists only its own pods.
            return set().union(*views) == pods
        return all(view == pods for view in views)

    def _update(self, view: str, destinations: Iterable[Destination]) -> None:
        backends, recorder = self._backends(destinations, view), self._node.recorder
        if view in self._views and self._views[view] != backends:  # Only lists that the load uses.
            self._views[view] = backends
            self._send(load.Route(backends, view))
            recorder.add(f.RulesSynced(recorder.now(), sorted(b.pod for b in backends), view))
