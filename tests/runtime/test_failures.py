"""One failing, hung or malformed object harms no other, and is retried no faster than planned."""

import asyncio
from typing import Annotated

import msgspec
import pytest

from harness.api import Api
from lagproof.kube import ConfigMap, Event, Key, Model, Object, ObjectMeta
from lagproof.runtime import TerminalError, UnfitObject, Watch, controller, workqueue
from lagproof.runtime.own_writes import OwnWrites
from tests.runtime.operators import eventually, guarded_or_not
from tests.runtime.widgets import Widget, WidgetStatus, manager_for, widget, widget_crd  # noqa: F401


async def settle(cluster, running):
    """As `cluster.idle`, but without skipping any back-off."""
    await Api(cluster.client, cluster, None, cluster.namespace).settle(running, Widget, ConfigMap)


@guarded_or_not
@pytest.mark.parametrize("error", [RuntimeError, TerminalError])
@pytest.mark.parametrize("target", ["status", "child"])
async def test_its_own_writes_do_not_retry_a_failed_reconcile(
    cluster, guarded, error, target, monkeypatch
):
    monkeypatch.setattr(workqueue, "_FIRST_RETRY", 3600)
    if not guarded:
        monkeypatch.setattr(OwnWrites, "wrote", lambda *args: None)
    sizes = []

    async def reconcile(owner, ctx):
        sizes.append(owner.spec.size)
        if target == "status":
            await ctx.patch(owner, {"status": {"attempts": len(sizes)}}, subresource="status")
        else:
            await ctx.apply(ConfigMap(metadata=ObjectMeta("c"), data={"n": str(len(sizes))}))
        raise error("the cloud said no")

    async with cluster.running(manager_for(reconcile, owns=[ConfigMap])) as running:
        await cluster.create(widget())
        if not guarded:
            await eventually(lambda: len(sizes) > 5)
            return
        await settle(cluster, running)
        await cluster.patch(Widget, "a", {"spec": {"size": 2}})  # Anyone else's change counts.
        await settle(cluster, running)
        assert running._controllers["widget"].queue.stats.retries == (
            2 if error is RuntimeError else 0
        )
    assert sizes == [1, 2]


async def test_a_change_made_during_a_failing_reconcile_is_not_lost(cluster):
    sizes = []

    async def reconcile(owner, ctx):
        sizes.append(owner.spec.size)
        if owner.spec.size == 1:
            await cluster.patch(Widget, "a", {"spec": {"size": 2}})
            await ctx.patch(owner, {"status": {"attempts": 1}}, subresource="status")
            await ctx.catch_up()
            raise TerminalError("size 1 is not offered")

    async with cluster.running(manager_for(reconcile)):
        await cluster.create(widget())
        await cluster.idle()
    assert sizes == [1, 2]


@pytest.mark.parametrize(
    ("options", "starved"),
    [({}, False), ({"workers": 5, "timeout": 0.05}, False), ({"workers": 5}, True)],
)
async def test_hung_reconciles_starve_others_only_under_a_hard_limit(
    cluster, options, starved, monkeypatch
):
    monkeypatch.setattr(controller, "_SLOW_RECONCILE", 0)
    seen = set()

    async def reconcile(owner, ctx):
        seen.add(owner.metadata.name)
        if owner.spec.size == 0:
            await asyncio.Event().wait()

    async with cluster.running(manager_for(reconcile, **options)) as running:
        for name in "abcde":
            await cluster.create(widget(name, size=0))
        await eventually(lambda: len(seen) == 5)
        healthy = await cluster.create(widget("healthy"))
        await running.cache.store(Widget).reach(healthy.metadata.resource_version)
        if starved:
            await cluster.get(Widget, "healthy")  # Time enough for a free worker to take it.
        else:
            await eventually(lambda: "healthy" in seen)
        assert ("healthy" not in seen) is starved


async def test_extra_workers_end_with_the_slow_reconciles(cluster, monkeypatch):
    monkeypatch.setattr(controller, "_SLOW_RECONCILE", 0)
    started, release = [], asyncio.Event()

    async def reconcile(owner, ctx):
        started.append(owner)
        await release.wait()

    async with cluster.running(manager_for(reconcile)):
        for name in "abcdefgh":
            await cluster.create(widget(name))
        await eventually(lambda: len(started) == 8)
        release.set()
        await cluster.idle()
        assert sum(task.get_coro().__name__ == "_work" for task in asyncio.all_tasks()) == 5


class StrictSpec(Model):
    size: Annotated[int, msgspec.Meta(ge=1)] = 1


class StrictWidget(Object, kw_only=True):
    resource = Widget.resource

    spec: StrictSpec


@pytest.mark.parametrize("strict", [False, True], ids=["isolated", "control"])
async def test_a_malformed_object_is_reported_and_left_out_of_lists(cluster, strict):
    lists = []

    async def reconcile(owner, ctx):
        try:
            lists.append([e.metadata.name for e in ctx.cache.list(StrictWidget, strict=strict)])
        except UnfitObject:
            lists.append(None)

    await cluster.create(widget("bad", size=0))
    await cluster.create(widget("good"))
    async with cluster.running(manager_for(reconcile, StrictWidget)) as running:
        await cluster.idle()
        [event] = await cluster.list(Event)
        assert (event.involved_object.name, event.type, event.count) == ("bad", "Warning", 1)
        assert lists == [None if strict else ["good"]]
        assert running._controllers["widget"].stats().invalid_objects == 1
        await cluster.patch(Widget, "bad", {"spec": {"size": 2}})
        await cluster.idle()
        assert sorted(lists[-1]) == ["bad", "good"]
        assert running._controllers["widget"].stats().invalid_objects == 0


async def test_an_owner_never_overlooks_its_own_malformed_child(cluster):
    errors = []

    async def reconcile(owner, ctx):
        try:
            if not ctx.cache.list(StrictWidget):
                await ctx.create(widget("child", size=0))
        except UnfitObject as error:
            errors.append(error.key.name)

    await cluster.create(ConfigMap(metadata=ObjectMeta("owner")))
    async with cluster.running(manager_for(reconcile, ConfigMap, owns=[StrictWidget])):
        await cluster.idle()
    assert errors == ["child"]


async def test_if_affected_raises_every_owner_is_reconciled(cluster):
    seen = []

    async def reconcile(owner, ctx):
        seen.append(len(ctx.cache.list(ConfigMap)))

    def careless(change, cache):
        return [Key(change.key.namespace, change.new.metadata.name)]  # A deletion has no `new`.

    await cluster.create(widget())
    await cluster.create(ConfigMap(metadata=ObjectMeta("x")))
    async with cluster.running(manager_for(reconcile, watches=[Watch(ConfigMap, careless)])):
        await cluster.idle()
        await cluster.delete(ConfigMap, "x")
        await cluster.idle()
    assert seen == [1, 0]
