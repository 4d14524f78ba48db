"""Gives each new pod a node: of those open to it, the one with the fewest pods."""

import asyncio
from collections import Counter
from contextlib import suppress

from lagproof.kube import Client, Conflict, Node, NotFound, Pod
from lagproof.runtime import Change, Informer


class Scheduler:
    """It knows cordons and required node affinity. A pod that fits no node stays Pending."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._waiting: asyncio.Queue[Pod] = asyncio.Queue()
        self._placed: dict[str, str] = {}  # The node of each pod that is not on its way out.

    async def run(self) -> None:
        pods = Informer(self._client, Pod)
        pods.subscribe(self._on_change)
        async with pods.running():
            while True:
                await self._place(await self._waiting.get())

    def _on_change(self, change: Change[Pod]) -> None:
        if change.new is None or change.new.metadata.terminating:
            self._placed.pop(change.metadata[-1].uid, None)
        elif not change.new.spec.node_name:
            self._waiting.put_nowait(change.new)

    async def _place(self, pod: Pod) -> None:
        # Not from a cache, which could lack the cordon that came just before this pod.
        nodes = [node for node in (await self._client.list(Node)).items if _fits(pod, node)]
        if not nodes or pod.metadata.uid in self._placed:
            return
        load = Counter(self._placed.values())
        name = min((node.metadata.name for node in nodes), key=load.__getitem__)
        self._placed[pod.metadata.uid] = name
        with suppress(Conflict, NotFound):  # Bound or deleted since.
            await self._client.bind(pod, name)


def _fits(pod: Pod, node: Node) -> bool:
    affinity = pod.spec.affinity.node_affinity if pod.spec.affinity else None
    required = affinity.required_during_scheduling_ignored_during_execution if affinity else None
    allowed = not required or required.matches(node.metadata.name, node.metadata.labels)
    return allowed and not node.spec.unschedulable
