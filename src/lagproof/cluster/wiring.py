"""Starts the API server, and then the parts that act on it."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager

from lagproof import controllers
from lagproof.apiserver import ApiServer
from lagproof.kube import Client
from lagproof.kubelet import KUBELET, NodeAgent, NodeContext, Scheduler
from lagproof.proxy import ServiceProxy, Table
from lagproof.proxy.sync import Dataplane
from lagproof.proxy.view import Changes
from lagproof.runtime import Manager, background

# What kube-proxy takes to write a few rules. It counts as part of the lag, but also pushes back
# the start of the floor.
_SYNC_SECONDS = 0.05
_NFT_SECONDS = 0.015  # The part of that which our own rules really take.
_JUST = 0.03  # More than timers drift over a few periods.

# Makes a table the rules of the node of that name.
ApplyRules = Callable[[str, Table], Awaitable[None]]


@asynccontextmanager
async def embedded_api() -> AsyncIterator[Client]:
    async with ApiServer() as server, Client(server.url, server.token) as client:
        yield client


def node_names(count: int) -> list[str]:
    return [f"node-{number + 1}" for number in range(count)]


class _Node:
    """It stands before its kernel rules, if it has any, to give a sync a real one's time."""

    def __init__(
        self, host: NodeContext, apply_rules: ApplyRules, kernel: Dataplane | None
    ) -> None:
        self._host = host
        self._apply_rules = apply_rules
        self._kernel = kernel
        self._sync_seconds = 0.0
        self._busy = False
        self.agent = NodeAgent(host)
        self.proxy = ServiceProxy(
            host.client,
            self._program,
            min_sync_period=0,
            node_name=host.name,
            dataplane=self if kernel else None,
        )

    def keep_real_time(self, lag: float, floor: float, phase: float) -> None:
        """`phase` is the part of a period by which its kubelet follows the first node's."""
        self._sync_seconds = min(lag, _SYNC_SECONDS)
        self.proxy.pace(min_sync_period=floor, lag=lag - self._sync_seconds)
        self._host.pace(dataclasses.replace(KUBELET, phase=KUBELET.phase + phase * KUBELET.relist))

    def keep_busy(self) -> None:
        """Sync as often as the floor allows, as other Services make a real proxy do."""
        self._busy = True
        self.proxy.request_sync()

    async def write(self, changes: Changes) -> bool:
        assert self._kernel is not None
        await asyncio.sleep(self._sync_seconds - _NFT_SECONDS)
        return await self._kernel.write(changes)

    async def settle(self) -> int:
        assert self._kernel is not None
        return await self._kernel.settle()

    async def repair(self) -> str:
        return ""  # Nothing in a sandbox may touch its rules.

    async def _program(self, table: Table) -> None:
        if not self._kernel:
            await asyncio.sleep(self._sync_seconds)
        await self._apply_rules(self._host.name, table)
        if self._busy:
            self.proxy.request_sync()


class Cluster:
    """It starts with no delays of its own, so that a workload is up as soon as it can be."""

    def __init__(self, nodes: Sequence[_Node]) -> None:
        self._nodes = nodes

    async def keep_real_time(self, *, lag: float, min_sync_period: float) -> None:
        """From now on, the nodes and their proxies take as long as real ones do.

        Idle proxies would all hear the same changes, and sync in step. So all but the first are
        kept busy, in phases spread over a period. One of them just misses a change that is made
        as this returns: among many real nodes, there is always such a one.
        """
        for number, node in enumerate(self._nodes):
            node.keep_real_time(lag, min_sync_period, phase=number / len(self._nodes))
        if not (min_sync_period and (busy := self._nodes[1:])):
            return
        sync = min(lag, _SYNC_SECONDS)
        period, heard = min_sync_period + sync, lag - sync
        for number, node in enumerate(busy):
            start = (heard - _JUST - period * number / len(busy)) % period
            asyncio.get_running_loop().call_later(start, node.keep_busy)
        await asyncio.sleep(period)


@asynccontextmanager
async def running_cluster(
    host: NodeContext,
    apply_rules: ApplyRules,
    nodes: Mapping[str, Dataplane | None],
    controlled_by: Collection[str],
) -> AsyncIterator[Cluster]:
    """Each node is a copy of `host`, under its own name and perhaps with its own kernel rules."""
    members = [_Node(dataclasses.replace(host, name=n), apply_rules, k) for n, k in nodes.items()]
    for node in members:
        await node.agent.register()
    manager = Manager()
    controllers.register(manager, controlled_by)
    async with manager.running(host.client), background() as start:
        start(Scheduler(host.client).run())
        for node in members:
            start(node.agent.run())
            start(node.proxy.run())
        yield Cluster(members)
