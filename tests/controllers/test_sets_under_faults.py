"""StatefulSets and DaemonSets under faults, with read-your-writes on and off."""

import pytest

from lagproof.controllers import history
from lagproof.kube import ControllerRevision, DaemonSet, PersistentVolumeClaim, Pod, StatefulSet
from tests.support.lockstep import image
from tests.support.objects import template
from tests.support.old_lists import accept_old_lists
from tests.support.sets import DATA, create, daemon_set, finish, manager_of, stateful_set

guarded_or_not = pytest.mark.parametrize("guarded", [True, False], ids=["guarded", "unguarded"])
either_kind = pytest.mark.parametrize("kind", [StatefulSet, DaemonSet])


async def change(cluster, kind, **spec):
    await cluster.patch(kind, "web", {"spec": spec})
    await cluster.idle()


async def poke(cluster, kind):
    await cluster.idle()
    await change(cluster, kind, revisionHistoryLimit=20)


@either_kind
@guarded_or_not
async def test_surplus_creates_under_a_held_watch(cluster, kind, guarded):
    async with cluster.running(manager_of(kind, guarded)):
        with cluster.hold_watch(Pod):
            await create(cluster, kind)
            await poke(cluster, kind)
        await cluster.idle()
    sent = len(cluster.sent("POST", Pod))
    assert sent == 3 if guarded else sent > 3
    # The server refuses a StatefulSet's surplus, since the names are taken.
    assert (len(cluster.created(Pod)) == 3) == (guarded or kind is StatefulSet)


@guarded_or_not
async def test_a_stateful_set_takes_a_second_pod_down_under_a_held_watch(cluster, guarded):
    async with cluster.running(manager_of(StatefulSet, guarded)):
        await cluster.create(stateful_set(3, updateStrategy={"rollingUpdate": {"partition": 2}}))
        await finish(cluster)
        await change(cluster, StatefulSet, template=template("v2"))
        await finish(cluster)
        with cluster.hold_watch(Pod):
            await change(cluster, StatefulSet, updateStrategy={"rollingUpdate": {"partition": 0}})
            await change(cluster, StatefulSet, template=template("v3"))
            down = [each for each in await cluster.list(Pod) if each.metadata.terminating]
    assert [each.metadata.name for each in down] == (["web-1"] if guarded else ["web-1", "web-2"])


@guarded_or_not
async def test_a_daemon_set_takes_a_second_pod_down_under_a_held_watch(cluster, guarded):
    async with cluster.running(manager_of(DaemonSet, guarded)):
        await create(cluster, DaemonSet, updateStrategy={"type": "OnDelete"})
        await finish(cluster)
        await change(cluster, DaemonSet, template=template("v2"))
        [first] = await cluster.list(Pod, fields="spec.nodeName=a")
        await cluster.delete(Pod, first.metadata.name)
        await finish(cluster)
        with cluster.hold_watch(Pod):
            await change(cluster, DaemonSet, updateStrategy={"type": "RollingUpdate"})
            await change(cluster, DaemonSet, template=template("v3"))
            down = [each for each in await cluster.list(Pod) if each.metadata.terminating]
    assert sorted(each.spec.node_name for each in down) == (["b"] if guarded else ["a", "b"])


@either_kind
@guarded_or_not
async def test_surplus_creates_after_a_lost_reply(cluster, kind, guarded):
    async with cluster.running(manager_of(kind, guarded)):
        with cluster.hold_watch(Pod), cluster.drop_reply("POST", Pod) as lost:
            await create(cluster, kind)
            await lost.until_hit()
            await poke(cluster, kind)
            # With read-your-writes there is one retry, which finds out how the first request ended.
            sent = len(cluster.sent("POST", Pod))
            assert sent == 2 if guarded else sent > 2
        await cluster.idle()
    assert len(await cluster.list(Pod)) == 3
    assert (len(cluster.created(Pod)) == 3) == (guarded or kind is StatefulSet)


@either_kind
async def test_a_roll_that_loses_a_reply_to_each_kind_of_write(cluster, kind):
    spec = {"volumeClaimTemplates": [DATA]} if kind is StatefulSet else {}
    writes = [("POST", Pod), ("DELETE", Pod), ("POST", ControllerRevision)]
    writes += [("PUT", ControllerRevision), *[("POST", PersistentVolumeClaim)] * bool(spec)]
    faults = [cluster.drop_reply(*each) for each in writes]
    async with cluster.running(manager_of(kind)):
        await create(cluster, kind, **spec)
        for version in ("v2", "v1"):
            await finish(cluster)
            await change(cluster, kind, template=template(version))
        await finish(cluster)
    assert all(fault.hits for fault in faults)
    assert [image(each) for each in cluster.created(Pod)] == ["v1"] * 3 + ["v2"] * 3 + ["v1"] * 3
    assert sorted(each.revision for each in await cluster.list(ControllerRevision)) == [2, 3]
    assert (await cluster.get(kind, "web")).rolled_out


@either_kind
@pytest.mark.parametrize("consistent", [True, False], ids=["consistent", "any list"])
async def test_a_restart_into_an_old_list(cluster, kind, consistent, monkeypatch):
    async with cluster.serve_old_list(Pod):
        async with cluster.running(manager_of(kind)):
            await create(cluster, kind)
            await finish(cluster)
        with cluster.hold_watch(Pod):
            async with cluster.connect() as client:
                if not consistent:
                    accept_old_lists(client, monkeypatch)
                async with manager_of(kind).running(client) as running:
                    await running.idle()
    sent = len(cluster.sent("POST", Pod))
    assert sent == 3 if consistent else sent > 3


@either_kind
@pytest.mark.parametrize("careful", [True, False], ids=["careful", "careless"])
async def test_a_revision_that_is_missing_from_the_cache(cluster, kind, careful, monkeypatch):
    """As when a set is deleted without its dependents, and made again."""
    if not careful:
        monkeypatch.setattr(history, "_cache_may_lack_revisions", lambda *_: False)
    with monkeypatch.context() as others:
        others.setattr(history, "template_hash", lambda *_: "theirs")
        async with cluster.running(manager_of(kind)):
            await create(cluster, kind)
            await finish(cluster)
    again = daemon_set() if kind is DaemonSet else stateful_set(3, podManagementPolicy="Parallel")
    # With the same count as before, a DaemonSet would know its pods by that.
    again.metadata.annotations = {"deprecated.daemonset.template.generation": "7"}
    async with cluster.running(manager_of(kind)):
        with cluster.hold_watch(ControllerRevision):
            await cluster.delete(kind, "web", propagation="Orphan")
            await cluster.until(kind, lambda sets: not sets)
            await cluster.idle()
            await cluster.create(again)
            await cluster.until(kind, lambda sets: sets[0].status.observed_generation)
        await cluster.idle()
    assert len(cluster.deleted(Pod)) == (0 if careful else 1)
