"""The disruption controller together with eviction. `scenarios/` compares it with Kubernetes."""

import asyncio
from datetime import timedelta

import pytest

from lagproof import controllers
from lagproof.kube import (
    Event,
    Object,
    OwnerReference,
    Pod,
    PodDisruptionBudget,
    ReplicaSet,
    Resource,
    TooManyRequests,
    now,
)
from lagproof.runtime import Manager
from tests.support.batch import budget
from tests.support.kubelet import FakeKubelet
from tests.support.objects import WEB, pod, replica_set, template


class ReplicationController(Object, kw_only=True):
    resource = Resource("v1", "ReplicationController", "replicationcontrollers")


def controlling(api):
    manager = Manager(namespace=api.namespace)
    controllers.register(manager, ["disruption"])
    return manager.running(api.lagging)


async def ready_pods(api, count, owner=None):
    kubelet, pods = FakeKubelet(api), []
    for number in range(count):
        new = pod(f"web-{number}")
        new.metadata.owner_references = [owner] if owner else []
        pods.append(await kubelet.set_ready(await kubelet.start(await api.create(new))))
    return pods


async def settled(api, running):
    await api.settle(running, PodDisruptionBudget, ReplicaSet, Pod)
    return (await api.get(PodDisruptionBudget, "web")).status


async def test_a_lagging_pod_cache_does_not_allow_an_extra_eviction(api):
    first, second = await ready_pods(api, 2)
    await api.create(budget(minAvailable=1))
    async with controlling(api) as running:
        assert (await settled(api, running)).disruptions_allowed == 1
        with api.faults.hold_watch(Pod):
            await api.client.evict(first)
            await api.settle(running, PodDisruptionBudget)
            with pytest.raises(TooManyRequests):
                await api.client.evict(second)

            # The control: only `disruptedPods` records the eviction.
            erased = {"status": {"disruptedPods": None}}
            await api.patch(PodDisruptionBudget, "web", erased, subresource="status")
            await api.settle(running, PodDisruptionBudget)
            await api.client.evict(second)
        status = await settled(api, running)
    assert (status.current_healthy, status.disrupted_pods) == (0, {})


async def test_an_eviction_that_never_happened_is_given_back(embedded):
    await ready_pods(embedded, 2)
    await embedded.create(budget(minAvailable=0))
    recent = now()
    disrupted = {"status": {"disruptedPods": {"web-0": recent - timedelta(minutes=2)}}}
    disrupted["status"]["disruptedPods"]["web-1"] = recent
    await embedded.patch(PodDisruptionBudget, "web", disrupted, subresource="status")
    async with controlling(embedded) as running:
        status = await settled(embedded, running)
        await running.drain()
    assert (status.disruptions_allowed, status.disrupted_pods) == (1, {"web-1": recent})
    assert [each.reason for each in await embedded.list(Event)] == ["NotDeleted"]


async def test_a_change_of_scale_alone_is_followed(embedded):
    owner = await embedded.create(replica_set(2))
    await ready_pods(embedded, 2, owner.as_controller())
    await embedded.create(budget(maxUnavailable=1))
    async with controlling(embedded) as running:
        assert (await settled(embedded, running)).disruptions_allowed == 1
        await embedded.patch(ReplicaSet, "web", {"spec": {"replicas": 3}})
        assert (await settled(embedded, running)).disruptions_allowed == 0


async def test_an_owner_of_unknown_scale_blocks_evictions_and_is_named(embedded):
    await ready_pods(embedded, 2, OwnerReference("example.com/v1", "Pool", "a", "1", True))
    await embedded.create(budget(minAvailable=1))
    async with controlling(embedded) as running:
        assert (await settled(embedded, running)).disruptions_allowed == 1
        await embedded.patch(PodDisruptionBudget, "web", {"spec": {"minAvailable": "1%"}})
        status = await settled(embedded, running)
        await running.drain()
    assert (status.disruptions_allowed, status.conditions[0].reason) == (0, "SyncFailed")
    [event] = await embedded.list(Event)
    assert "Pool a" in event.message


@pytest.mark.real_cluster
@pytest.mark.parametrize("kubeconfig", ["real"], indirect=True)
async def test_a_replication_controller_has_a_scale(api):
    spec = {"replicas": 3, "selector": WEB, "template": template()}
    manifest = {"metadata": {"name": "web"}, "spec": spec}
    owner = await api.create(ReplicationController.from_dict(manifest))
    await ready_pods(api, 1, owner.as_controller())
    await api.create(budget(maxUnavailable=1))
    async with controlling(api) as running:
        assert (await settled(api, running)).expected_pods == 3


async def test_a_refused_eviction_does_not_wait_for_retry_after(api):
    [victim] = await ready_pods(api, 1)
    await api.create(budget(minAvailable=0))
    with pytest.raises(TooManyRequests) as refusal:
        await asyncio.wait_for(api.client.evict(victim), 9)
    details = refusal.value.details
    assert (details.retry_after_seconds, details.causes[0].reason) == (10, "DisruptionBudget")
