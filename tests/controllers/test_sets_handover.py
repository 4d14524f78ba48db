"""StatefulSets and DaemonSets pass between kube-controller-manager and ours, and obey kubectl."""

import asyncio

import pytest

from harness.api import TIMEOUT, connect, read_kubeconfig
from harness.real_cluster import PROGRAMS, controller_manager
from lagproof import controllers
from lagproof.kube import ControllerRevision, DaemonSet, Node, Pod, StatefulSet
from lagproof.runtime import Manager
from tests.support.kubelet import FakeKubelet
from tests.support.lockstep import image, pod_state
from tests.support.objects import template
from tests.support.sets import daemon_set, node, stateful_set

pytestmark = pytest.mark.real_cluster

NAMES = ["statefulset", "daemonset"]


class Subject:
    def __init__(self, api, kind, kubeconfig):
        self.api, self.kind, self._kubeconfig = api, kind, kubeconfig
        self._kubelet = FakeKubelet(api)

    def template(self, version):
        own_nodes = {"test": self.api.namespace}
        found = template(version, nodeSelector=own_nodes, tolerations=[{"operator": "Exists"}])
        # Go escapes some of these, and compares revisions byte by byte.
        found["spec"]["containers"][0]["args"] = ["a && b > c < é \u2028"]
        return found

    async def create(self):
        for name in "ab":
            await self.api.create(
                node(f"{self.api.namespace}-{name}", {"test": self.api.namespace})
            )
        spec = {"template": self.template("v1")}
        await self.api.create(
            daemon_set(**spec) if self.kind is DaemonSet else stateful_set(2, **spec)
        )
        await self.finish("v1")

    async def roll(self, version):
        await self.api.patch(self.kind, "web", {"spec": {"template": self.template(version)}})
        await self.finish(version)

    async def undo(self, number, version):
        await self.rollout("undo", f"--to-revision={number}")
        await self.finish(version)

    async def finish(self, version):
        def due(pods):
            return [each for each in pods if pod_state(each) != "ready"]

        def done(pods):
            return [image(each) for each in pods] == [version] * 2

        while pods := due(await self.api.until(Pod, lambda pods: due(pods) or done(pods))):
            if pods[0].metadata.terminating:
                await self._kubelet.remove(pods[0])
            else:
                await self._kubelet.set_ready(await self._kubelet.start(pods[0]))
        await self.api.until(self.kind, lambda sets: sets[0].rolled_out)

    async def nudge(self):
        """Wait until the controller that now runs has had a look at the set."""
        limit = (await self.api.get(self.kind, "web")).spec.revision_history_limit
        changed = await self.api.patch(
            self.kind, "web", {"spec": {"revisionHistoryLimit": limit + 1}}
        )
        generation = changed.metadata.generation
        await self.api.until(
            self.kind, lambda sets: sets[0].status.observed_generation == generation
        )

    async def contents(self):
        found = [*await self.api.list(Pod), *await self.api.list(ControllerRevision)]
        return {each.metadata.name: each.metadata.resource_version for each in found}

    async def numbers(self):
        return sorted(each.revision for each in await self.api.list(ControllerRevision))

    async def rollout(self, verb, *options):
        child = await asyncio.create_subprocess_exec(
            *(PROGRAMS / "kubectl", f"--kubeconfig={self._kubeconfig}", f"-n={self.api.namespace}"),
            f"--cache-dir={self._kubeconfig.parent / 'kubectl'}",
            f"--request-timeout={TIMEOUT}s",
            *("rollout", verb, f"{self.kind.resource.plural}/web", *options),
            stdout=asyncio.subprocess.PIPE,
        )
        output, _ = await child.communicate()
        assert child.returncode == 0
        return output.decode()


async def test_handing_over_and_back_replaces_no_pod(real_api_kubeconfig):
    credentials = read_kubeconfig(real_api_kubeconfig)
    async with (
        connect(*credentials, service_account=True) as first,
        connect(*credentials, service_account=True) as second,
    ):
        subjects = [
            Subject(first, StatefulSet, real_api_kubeconfig),
            Subject(second, DaemonSet, real_api_kubeconfig),
        ]

        async def each(act):
            return await asyncio.gather(*map(act, subjects))

        async def under_ours(subject):
            manager = Manager(namespace=subject.api.namespace)
            controllers.register(manager, NAMES)
            before = await subject.contents()
            async with manager.running(subject.api.client):
                await subject.nudge()
                assert await subject.contents() == before
                await subject.roll("v2")
                await subject.undo(1, "v1")  # To a revision that Kubernetes wrote.
                await subject.roll("v3")
                status = await subject.rollout("status", f"--timeout={TIMEOUT}s")
                assert "complete" in status or "successfully rolled out" in status
                listed = (await subject.rollout("history")).split()
                assert [word for word in listed if word.isdigit()] == ["2", "3", "4"]
                assert "v2" in await subject.rollout("history", "--revision=2")
            return await subject.contents()

        try:
            with controller_manager(real_api_kubeconfig, NAMES):
                await each(Subject.create)
            left = await each(under_ours)
            with controller_manager(real_api_kubeconfig, NAMES):
                await each(Subject.nudge)
                assert await each(Subject.contents) == left
                await each(lambda subject: subject.undo(2, "v2"))  # To one of ours.
                assert await each(Subject.numbers) == [[3, 4, 5]] * 2
        finally:
            for subject in subjects:
                for made in await subject.api.list(Node, labels=f"test={subject.api.namespace}"):
                    await subject.api.delete(Node, made.metadata.name)
