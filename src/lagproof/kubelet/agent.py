"""Gives each pod of its node a worker."""

import asyncio

from lagproof.kube import Condition, Node, NodeStatus, ObjectMeta, Pod
from lagproof.kubelet.context import NodeContext
from lagproof.kubelet.worker import PodWorker
from lagproof.runtime import Change, Informer
from lagproof.sandbox import SandboxError


class NodeAgent:
    def __init__(self, host: NodeContext) -> None:
        self._host = host
        self._workers: dict[str, PodWorker] = {}
        self._tasks = asyncio.TaskGroup()

    async def register(self) -> None:
        status = NodeStatus(conditions=[Condition("Ready", "True")])
        await self._host.client.create(Node(metadata=ObjectMeta(self._host.name), status=status))

    async def run(self) -> None:
        """Runs until cancelled, which kills the pods. Raises `SandboxError`."""
        pods = Informer(self._host.client, Pod)
        pods.subscribe(self._on_change)
        try:
            async with self._tasks:
                await pods.run()
        except* SandboxError as errors:
            error: BaseException = errors
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            raise error from None

    def _on_change(self, change: Change[Pod]) -> None:
        pod, meta = change.new, change.metadata[-1]
        if pod is None:
            if worker := self._workers.pop(meta.uid, None):
                worker.delete(meta.deletion_grace_period_seconds)
        elif pod.spec.node_name == self._host.name:
            if meta.uid not in self._workers:
                self._workers[meta.uid] = PodWorker(self._host, pod)
                self._tasks.create_task(self._workers[meta.uid].run())
            if meta.terminating:
                self._workers[meta.uid].delete(meta.deletion_grace_period_seconds)
