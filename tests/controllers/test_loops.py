from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from lagproof import controllers
from lagproof.controllers.deployment.revisions import HASH_LABEL, new_replica_set
from lagproof.kube import Deployment, EndpointSlice, Pod, ReplicaSet, Service, find_condition, now
from lagproof.runtime import Manager
from tests.support.kubelet import FakeKubelet
from tests.support.objects import deployment, pod, replica_set, service, template

KINDS = Deployment, ReplicaSet, Pod, Service, EndpointSlice

guarded_or_not = pytest.mark.parametrize("guarded", [True, False], ids=["guarded", "unguarded"])


@asynccontextmanager
async def controlling(api, unguarded=()):
    manager = Manager(namespace=api.namespace)
    controllers.register(manager, unguarded=unguarded)
    async with manager.running(api.lagging) as running:
        yield running


async def poke(api, running, kind):
    await api.settle(running, kind)
    await api.patch(kind, "web", {"metadata": {"labels": {"poked": "yes"}}})
    await api.settle(running, kind)


async def scale(api, kind, replicas):
    await api.patch(kind, "web", {"spec": {"replicas": replicas}})


@guarded_or_not
async def test_surplus_pods_under_a_held_watch(api, guarded):
    async with controlling(api, [] if guarded else ["replicaset"]) as running:
        with api.faults.hold_watch(Pod):
            await api.create(replica_set(3))
            await poke(api, running, ReplicaSet)
        await api.settle(running, *KINDS)
    created = len(api.faults.sent("POST", Pod))
    assert created == 3 if guarded else created >= 6
    assert len(await api.list(Pod)) == 3


@guarded_or_not
async def test_surplus_deletes_under_a_held_watch(api, guarded):
    async with controlling(api, [] if guarded else ["replicaset"]) as running:
        await api.create(replica_set(3))
        await api.settle(running, *KINDS)
        before = {each.metadata.name for each in await api.list(Pod)}
        with api.faults.hold_watch(Pod):
            await scale(api, ReplicaSet, 2)
            await poke(api, running, ReplicaSet)
            assert len(await api.list(Pod)) == 2
        await api.settle(running, *KINDS)
    deletes = len(api.faults.sent("DELETE", Pod))
    assert deletes == 1 if guarded else deletes > 1
    assert {each.metadata.name for each in await api.list(Pod)} < before


@guarded_or_not
async def test_surplus_endpoint_slices_under_a_held_watch(api, guarded):
    async with controlling(api, [] if guarded else ["endpointslice"]) as running:
        with api.faults.hold_watch(EndpointSlice):
            await api.create(service())
            await poke(api, running, Service)
        await api.settle(running, *KINDS)
    created = len(api.faults.sent("POST", EndpointSlice))
    assert created == 1 if guarded else created > 1
    assert len(await api.list(EndpointSlice)) == 1


@guarded_or_not
async def test_the_surge_limit_under_a_held_watch(api, guarded):
    async with controlling(api, [] if guarded else ["deployment"]) as running:
        with api.faults.hold_watch(ReplicaSet):
            await api.create(deployment(4))
            await api.settle(running, Deployment)
            await api.patch(Deployment, "web", {"spec": {"template": template("v2")}})
            await api.settle(running, Deployment)
            # Five is the most that the strategy allows.
            assert sum(rs.spec.replicas for rs in await api.list(ReplicaSet)) == (
                4 if guarded else 8
            )


async def test_the_template_reaches_the_pods_whole(api):
    toleration = {"key": "spot", "operator": "Exists"}
    whole = template(tolerations=[toleration])
    whole["metadata"]["annotations"] = {"note": "kept"}
    async with controlling(api) as running:
        await api.create(deployment(1, template=whole))
        await api.settle(running, *KINDS)
    [made], [owner] = await api.list(Pod), await api.list(ReplicaSet)
    assert toleration in made.to_dict()["spec"]["tolerations"]
    assert made.metadata.annotations == {"note": "kept"}
    assert owner.metadata.name == f"web-{made.metadata.labels[HASH_LABEL]}"
    assert made.metadata.controller == owner.as_controller()


async def test_an_orphan_is_adopted_and_a_pod_that_no_longer_matches_is_released_and_replaced(api):
    await api.create(pod("orphan"))
    async with controlling(api) as running:
        owner = await api.create(replica_set(1))
        await api.settle(running, *KINDS)
        assert [each.metadata.controller for each in await api.list(Pod)] == [owner.as_controller()]
        await api.patch(Pod, "orphan", {"metadata": {"labels": {"app": "debug"}}})
        await api.settle(running, *KINDS)
        assert (await api.get(Pod, "orphan")).metadata.owner_references == []
        assert len(await api.list(Pod, labels="app=web")) == 1
        await api.create(pod("late"))
        await api.settle(running, *KINDS)
        assert len(await api.list(Pod, labels="app=web")) == 1


async def test_a_deleted_owner_adopts_nothing_though_its_cache_lags(embedded):
    api = embedded
    async with controlling(api) as running:
        await api.create(replica_set(0))
        await api.settle(running, *KINDS)
        with api.faults.hold_watch(ReplicaSet):
            await api.delete(ReplicaSet, "web")
            await api.create(pod("orphan"))
            await api.faults.until_sent("GET", ReplicaSet)
            await api.settle(running, Pod)
    assert (await api.get(Pod, "orphan")).metadata.owner_references == []


async def test_refused_pods_stop_the_slow_start_and_are_reported(embedded):
    api = embedded

    def failure(owners):
        return find_condition(owners[0].status.conditions, "ReplicaFailure")

    async with controlling(api):
        with api.faults.refuse("POST", Pod, 403):
            await api.create(deployment(50))
            assert failure(await api.until(Deployment, failure)).reason == "FailedCreate"
            assert len(api.faults.sent("POST", Pod)) < 50
        await api.until(Deployment, lambda ds: ds[0].status.replicas == 50 and not failure(ds))
    assert len(await api.list(Pod)) == 50


async def test_time_alone_makes_a_pod_available(embedded):
    api, kubelet = embedded, FakeKubelet(embedded)
    async with controlling(api) as running:
        await api.create(deployment(2, minReadySeconds=600, progressDeadlineSeconds=900))
        await api.settle(running, *KINDS)
        nearly, just = [await kubelet.start(each) for each in await api.list(Pod)]
        await kubelet.set_ready(just)
        await kubelet.set_ready(nearly, since=now() - timedelta(seconds=599))
        [subject] = await api.until(Deployment, lambda ds: ds[0].status.available_replicas)
    assert (subject.status.ready_replicas, subject.status.available_replicas) == (2, 1)


async def test_time_alone_marks_a_rollout_as_stuck(embedded):
    def stuck(deployments):
        condition = find_condition(deployments[0].status.conditions, "Progressing")
        return condition and condition.status == "False" and condition.reason

    async with controlling(embedded):
        await embedded.create(deployment(1, progressDeadlineSeconds=1))
        assert stuck(await embedded.until(Deployment, stuck)) == "ProgressDeadlineExceeded"


async def test_a_taken_name_changes_the_hash(embedded):
    api = embedded
    squatter = new_replica_set(await api.create(deployment(1)), 1)
    squatter.metadata.labels = {"app": "another"}
    await api.create(squatter)
    async with controlling(api) as running:
        await api.settle(running, *KINDS)
    status = (await api.get(Deployment, "web")).status
    assert (status.collision_count, status.updated_replicas) == (1, 1)


async def test_a_restart_finds_nothing_to_write(api):
    await api.create(deployment(2))
    await api.create(service())
    async with controlling(api) as running:
        await api.settle(running, *KINDS)
        kubelet = FakeKubelet(api)
        for each in await api.list(Pod):
            await kubelet.set_ready(await kubelet.start(each))
        await api.settle(running, *KINDS)
    api.faults.requests.clear()
    async with controlling(api) as running:
        await api.settle(running, *KINDS)
    assert {request.verb for request in api.faults.requests} <= {"LIST", "WATCH"}
    assert (await api.get(Deployment, "web")).rolled_out


async def test_the_endpoint_slice_of_an_earlier_service_of_that_name_is_replaced(embedded):
    api = embedded
    async with controlling(api) as running:
        await api.create(service())
        await api.settle(running, *KINDS)
        await api.delete(Service, "web", propagation="Orphan")
        await api.until(Service, lambda services: not services)
        assert len(await api.list(EndpointSlice)) == 1
        successor = await api.create(service())
        await api.settle(running, *KINDS)
    [only] = await api.list(EndpointSlice)
    assert only.metadata.controller == successor.as_controller()


async def test_a_service_with_no_selector_gets_no_endpoint_slice(embedded):
    async with controlling(embedded) as running:
        await embedded.create(service(selector={}))
        await embedded.settle(running, *KINDS)
    assert await embedded.list(EndpointSlice) == []


def test_an_unknown_controller_is_refused():
    with pytest.raises(ValueError, match="choose from deployment, "):
        controllers.register(Manager(), unguarded=["cronjob"])
