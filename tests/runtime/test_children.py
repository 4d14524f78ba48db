"""An owner gets each child once, keeps it, and gets none after its deletion."""

import asyncio
from contextlib import suppress

import pytest

from lagproof.kube import (
    ConfigMap,
    LabelSelector,
    NotFound,
    Object,
    ObjectMeta,
    ReplicaSet,
    ReplicaSetSpec,
    Secret,
)
from lagproof.runtime import AlreadyOwned, naming, writer
from lagproof.runtime.writer import Writer
from tests.runtime.operators import child, eventually, guarded_or_not, keep_one_child, nothing
from tests.runtime.widgets import Widget, manager_for, widget, widget_crd  # noqa: F401

OWNER_WRITES = {
    "finalizer": lambda ctx, owner: ctx.add_finalizer(owner, "example.com/widget"),
    "status": lambda ctx, owner: ctx.patch(
        owner, {"status": {"attempts": 1}}, subresource="status"
    ),
    "spec": lambda ctx, owner: ctx.patch(owner, {"spec": {"size": 2}}),
}


def released_seed(owner):
    return f"{owner.uid}/{owner.resource_version}"


@guarded_or_not
@pytest.mark.parametrize("write", OWNER_WRITES)
async def test_a_restart_repeats_no_create_that_followed_a_write_to_the_owner(
    cluster, write, guarded, monkeypatch
):
    if not guarded:
        monkeypatch.setattr(naming, "seed_for", released_seed)

    async def reconcile(owner, ctx):
        await OWNER_WRITES[write](ctx, owner)
        await keep_one_child(owner, ctx)

    manager = manager_for(reconcile, owns=[ConfigMap])
    await cluster.create(widget())
    with cluster.hold_request("POST", ConfigMap) as late:
        async with cluster.running(manager):
            await late.until_hit()
        async with cluster.running(manager):
            await cluster.until_sent("POST", ConfigMap)
    await cluster.until_sent("POST", ConfigMap, 2)
    assert len(cluster.created(ConfigMap)) == (1 if guarded else 2)


@guarded_or_not
async def test_a_late_create_that_arrives_after_the_count_is_not_repeated(
    cluster, guarded, monkeypatch
):
    class Everything:
        def __contains__(self, uid):
            return True

    if not guarded:
        monkeypatch.setattr(Writer, "_uids_at_start", Everything())

    async def count_then_wait(owner, ctx):
        if not ctx.owned(ConfigMap):
            late.close()
            await eventually(lambda: ctx.owned(ConfigMap))
            await ctx.create(child())

    await cluster.create(widget())
    with cluster.hold_request("POST", ConfigMap) as late:
        async with cluster.running(manager_for(keep_one_child, owns=[ConfigMap])):
            await late.until_hit()
        async with cluster.running(manager_for(count_then_wait, owns=[ConfigMap])):
            await cluster.idle()
    assert len(cluster.created(ConfigMap)) == (1 if guarded else 2)


async def test_children_named_by_the_last_release_are_kept(cluster, monkeypatch):
    async def reconcile(owner, ctx):
        for _ in range(owner.spec.size - len(ctx.owned(ConfigMap))):
            await ctx.create(child())

    manager = manager_for(reconcile, owns=[ConfigMap])
    await cluster.create(widget(size=2))
    monkeypatch.setattr(naming, "seed_for", released_seed)
    async with cluster.running(manager):
        await cluster.idle()
    monkeypatch.undo()
    async with cluster.running(manager):
        await cluster.idle()
        assert len(cluster.created(ConfigMap)) == 2
        await cluster.patch(Widget, "a", {"spec": {"size": 3}})
        await cluster.idle()
    assert len(cluster.created(ConfigMap)) == 3


@pytest.mark.parametrize(("given", "after_drift"), [({"replicas": 1}, 1), ({}, 0)])
async def test_apply_enforces_a_default_only_if_it_was_given(cluster, given, after_drift):
    labels = {"app": "a"}
    template = {
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": "a", "image": "a"}]},
    }

    async def reconcile(owner, ctx):
        spec = ReplicaSetSpec(LabelSelector(labels), template, **given)
        await ctx.apply(ReplicaSet(metadata=ObjectMeta("a"), spec=spec))

    async with cluster.running(manager_for(reconcile, owns=[ReplicaSet])):
        await cluster.create(widget())
        await cluster.idle()
        await cluster.patch(ReplicaSet, "a", {"spec": {"replicas": 0}})
        await cluster.idle()
    assert (await cluster.get(ReplicaSet, "a")).spec.replicas == after_drift


@guarded_or_not
async def test_apply_does_not_take_the_child_of_another_owner(cluster, guarded, monkeypatch):
    if not guarded:
        monkeypatch.setattr(writer, "_check_controller", lambda live, applied: None)
    refused = []

    async def reconcile(owner, ctx):
        try:
            await ctx.apply(ConfigMap(metadata=ObjectMeta("shared")))
        except AlreadyOwned:
            refused.append(owner.metadata.name)

    for name in "ab":
        await cluster.create(widget(name))
    async with cluster.running(manager_for(reconcile, owns=[ConfigMap])):
        if not guarded:
            await cluster.until_sent("PATCH", ConfigMap, 10)
            assert not refused
            return
        await cluster.idle()
    holders = {
        ConfigMap.from_json(each.reply).metadata.controller.name
        for each in cluster.sent("PATCH", ConfigMap)
    }
    assert len(holders) == 1
    assert set(refused) == {"a", "b"} - holders


@guarded_or_not
@pytest.mark.parametrize("finalizers", [[], ["example.com/other"]], ids=["gone", "terminating"])
async def test_an_owner_deleted_behind_a_late_watch_gets_no_new_child(
    cluster, guarded, finalizers, monkeypatch
):
    if not guarded:
        monkeypatch.setattr(Writer, "_confirm_owner", nothing)
    attempts = []

    async def reconcile(owner, ctx):
        if not (owner.metadata.terminating or ctx.owned(ConfigMap)):
            try:
                await ctx.create(child())
            finally:
                attempts.append(owner)

    await cluster.create(widget())
    await cluster.patch(Widget, "a", {"metadata": {"finalizers": finalizers}})
    async with cluster.running(manager_for(reconcile, owns=[ConfigMap])):
        await cluster.idle()
        with cluster.hold_watch(Widget):
            await cluster.delete(Widget, "a")
            with suppress(NotFound):  # The garbage collector's part, where there is none.
                await cluster.delete(ConfigMap, cluster.created(ConfigMap)[0].metadata.name)
            await eventually(lambda: len(attempts) > 1)
        await cluster.idle()
    assert (len(cluster.created(ConfigMap)) == 1) is guarded


async def test_a_manifest_of_any_kind_is_written_like_a_model(cluster):
    replies = asyncio.Future()

    async def reconcile(owner, ctx):
        if not ctx.owned(ConfigMap):
            header = {"apiVersion": "v1", "metadata": {"generateName": "a-"}}
            owned = await ctx.create({**header, "kind": "ConfigMap"})
            limits = await ctx.create({**header, "kind": "LimitRange"})
            secret = await ctx.apply({**header, "kind": "Secret", "metadata": {"name": "s"}})
            updated = await ctx.update({**owned.to_dict(), "data": {"a": "1"}})
            replies.set_result((updated, limits, secret))

    async with cluster.running(manager_for(reconcile, owns=[ConfigMap])):
        await cluster.create(widget())
        with cluster.hold_watch(ConfigMap):
            await cluster.idle()
        await cluster.idle()
    updated, limits, secret = replies.result()
    assert (updated.data, updated.metadata.controller.name) == ({"a": "1"}, "a")
    assert isinstance(limits, Object)
    assert limits.to_dict()["kind"] == "LimitRange"
    assert isinstance(secret, Secret)
    assert len(cluster.created(ConfigMap)) == 1
