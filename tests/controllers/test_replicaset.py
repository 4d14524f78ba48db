"""A ReplicaSet under lost replies and restarts, with read-your-writes on and off."""

from contextlib import asynccontextmanager

import pytest

from lagproof import controllers
from lagproof.kube import Event, Namespace, Pod, ReplicaSet
from lagproof.runtime import Manager, naming
from tests.support.objects import replica_set
from tests.support.old_lists import accept_old_lists

guarded_or_not = pytest.mark.parametrize("guarded", [True, False], ids=["guarded", "unguarded"])


@asynccontextmanager
async def controlling(api, guarded=True):
    manager = Manager(namespace=api.namespace)
    controllers.register(manager, ["replicaset"], unguarded=[] if guarded else ["replicaset"])
    async with manager.running(api.lagging) as running:
        yield running


def created(api):
    return sum(each.status == 201 for each in api.faults.sent("POST", Pod))


def replicas_are(count):
    return lambda sets: sets[0].status.replicas == count and not sets[0].status.conditions


@guarded_or_not
async def test_a_create_whose_reply_is_lost(api, guarded):
    async with controlling(api, guarded) as running:
        with api.faults.hold_watch(Pod), api.faults.drop_reply("POST", Pod):
            await api.create(replica_set(1))
            await api.faults.until_sent("POST", Pod, 2)
            await api.settle(running, ReplicaSet)
        await api.until(ReplicaSet, replicas_are(1))
        await api.settle(running, ReplicaSet, Pod)
    assert created(api) == 1 if guarded else created(api) > 1
    assert bool(api.faults.sent("DELETE", Pod)) != guarded


@guarded_or_not
async def test_a_delete_whose_reply_is_lost(api, guarded):
    async with controlling(api, guarded) as running:
        await api.create(replica_set(2))
        await api.settle(running, ReplicaSet, Pod)
        with api.faults.hold_watch(Pod), api.faults.drop_reply("DELETE", Pod):
            await api.patch(ReplicaSet, "web", {"spec": {"replicas": 1}})
            await api.faults.until_sent("DELETE", Pod, 2)
            # A cache that still shows both pods says that there is nothing to do.
            await api.patch(ReplicaSet, "web", {"spec": {"replicas": 2}})
            await api.settle(running, ReplicaSet)
            seen = await api.get(ReplicaSet, "web")
            claims_two = (seen.status.observed_generation, seen.status.replicas) == (3, 2)
            assert (len(await api.list(Pod)), claims_two) == (1, not guarded)
        await api.until(Pod, lambda pods: len(pods) == 2)
        await api.settle(running, ReplicaSet, Pod)
    if guarded:
        assert len({each.path for each in api.faults.sent("DELETE", Pod)}) == 1
        assert created(api) == 3


@pytest.mark.parametrize("consistent", [True, False], ids=["consistent", "any list"])
async def test_a_restart_into_an_old_list(api, consistent, monkeypatch):
    await api.create(replica_set(3))
    async with api.faults.serve_old_list(Pod):
        async with controlling(api) as running:
            await api.settle(running, ReplicaSet, Pod)
        if not consistent:
            accept_old_lists(api.lagging, monkeypatch)
            # Otherwise the new creates would collide with the names of the old.
            monkeypatch.setattr(naming, "seed_for", lambda owner: "another seed")
        with api.faults.hold_watch(Pod):
            async with controlling(api) as running:
                await running.idle()
    assert created(api) == 3 if consistent else created(api) > 3
    assert api.faults.sent("DELETE", Pod) == []


@guarded_or_not
async def test_a_create_that_arrives_after_a_restart(api, guarded):
    await api.create(replica_set(1))
    with api.faults.hold_request("POST", Pod) as late:
        async with controlling(api, guarded):
            await late.until_hit()
        async with controlling(api, guarded) as running:
            await api.settle(running, ReplicaSet, Pod)
    await api.faults.until_sent("POST", Pod, 2)
    assert len(await api.list(Pod)) == (1 if guarded else 2)


async def test_a_skipped_sync_writes_nothing_and_is_counted(api):
    async with controlling(api) as running:
        with api.faults.hold_watch(Pod):
            await api.create(replica_set(1))
            await api.until(Event, bool)
            await api.settle(running, ReplicaSet)
            skips = running.stale_skips("replicaset")[Pod.resource]
            api.faults.requests.clear()
            await api.patch(ReplicaSet, "web", {"spec": {"replicas": 2}})
            await api.settle(running, ReplicaSet)
            assert running.stale_skips("replicaset")[Pod.resource] > skips
            assert {each.verb for each in api.faults.requests} <= {"LIST", "WATCH"}
        await api.until(ReplicaSet, replicas_are(2))


async def test_one_reconcile_creates_at_most_500_pods(embedded):
    async with controlling(embedded) as running:
        with embedded.faults.hold_watch(Pod):
            await embedded.create(replica_set(501))
            await embedded.settle(running, ReplicaSet)
            assert created(embedded) == 500
        await embedded.until(ReplicaSet, replicas_are(501))
    assert created(embedded) == 501


@pytest.mark.parametrize(
    "kubeconfig", [pytest.param("real", marks=pytest.mark.real_cluster)], indirect=True
)
async def test_a_namespace_that_is_being_deleted_is_no_failure(api):
    await api.create(replica_set(5))
    await api.delete(Namespace, api.namespace)
    async with controlling(api):
        [seen] = await api.until(ReplicaSet, lambda sets: sets[0].status.observed_generation)
    assert 403 in {each.status for each in api.faults.sent("POST", Pod)}
    assert seen.status.conditions == []
