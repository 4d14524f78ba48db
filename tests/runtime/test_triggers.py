"""Predicates, triggers from outside the cluster, and optional kinds."""

import asyncio
import secrets

import pytest

from lagproof.kube import ConfigMap, Key, NotFound, ObjectMeta, Resource, crd_for, unstructured
from lagproof.runtime import Manager, generation_changed
from tests.runtime.operators import eventually, keep_one_child
from tests.runtime.widgets import Widget, manager_for, widget, widget_crd  # noqa: F401

CRD = unstructured(
    Resource(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False
    )
)


@pytest.mark.parametrize("filtered", [True, False])
async def test_a_predicate_hides_updates_but_not_the_start_of_a_deletion(cluster, filtered):
    seen = []

    async def reconcile(owner, ctx):
        seen.append("deleted" if owner.metadata.terminating else owner.spec.size)

    def size_changed(change):
        return change.old.spec.size != change.new.spec.size

    predicates = {Widget: size_changed} if filtered else {}
    async with cluster.running(manager_for(reconcile, predicates=predicates)):
        await cluster.create(widget())
        for patch in ({"metadata": {"finalizers": ["example.com/a"]}}, {"spec": {"size": 2}}):
            await cluster.idle()
            await cluster.patch(Widget, "a", patch)
        await cluster.idle()
        await cluster.delete(Widget, "a")
        await cluster.idle()
    assert seen == ([1, 2, "deleted"] if filtered else [1, 1, 2, "deleted"])


async def test_generation_changed_ends_a_loop_of_status_writes(cluster):
    async def reconcile(owner, ctx):
        attempts = owner.status.attempts if owner.status else 0
        await ctx.patch(owner, {"status": {"attempts": attempts + 1}}, subresource="status")

    async with cluster.running(manager_for(reconcile, predicates={Widget: generation_changed})):
        await cluster.create(widget())
        await cluster.idle()
        await cluster.patch(Widget, "a", {"spec": {"size": 2}})
        await cluster.idle()
    assert (await cluster.get(Widget, "a")).status.attempts == 2


async def test_a_predicate_does_not_hide_the_loss_of_a_child(cluster):
    manager = manager_for(keep_one_child, owns=[ConfigMap], predicates={ConfigMap: lambda c: False})
    async with cluster.running(manager):
        await cluster.create(widget())
        await cluster.idle()
        await cluster.delete(ConfigMap, cluster.created(ConfigMap)[0].metadata.name)
        await cluster.idle()
    assert len(cluster.created(ConfigMap)) == 2


async def test_a_trigger_reconciles_the_keys_that_it_yields_and_is_restarted(cluster):
    messages, seen = asyncio.Queue(), []

    async def from_queue(cache):
        while True:
            yield await messages.get()

    async def reconcile(owner, ctx):
        seen.append(owner.metadata.name)

    for name in "ab":
        await cluster.create(widget(name))
    async with cluster.running(manager_for(reconcile, triggers=[from_queue])):
        await cluster.idle()
        seen.clear()
        messages.put_nowait(Key(cluster.namespace, "b"))
        await eventually(lambda: seen == ["b"])
        messages.put_nowait("not a key")
        await eventually(lambda: sorted(seen) == ["a", "b", "b"])
        messages.put_nowait(Key(cluster.namespace, "a"))
        await eventually(lambda: len(seen) == 4)


async def test_an_optional_kind_may_come_and_go(cluster):
    gadget = unstructured(Resource(f"g{secrets.token_hex(4)}.example.com/v1", "Gadget", "gadgets"))
    seen = []

    async def reconcile(owner, ctx):
        seen.append((ctx.served(gadget), len(ctx.owned(gadget))))
        if seen[-1] == (True, 0) and (True, 1) not in seen:
            await ctx.create(gadget(metadata=ObjectMeta("g")))

    manager = Manager(max_staleness=2)
    manager.controller(Widget, owns=[gadget])(reconcile)
    with pytest.raises(NotFound):
        async with cluster.running(manager):
            pass
    manager.select(gadget, optional=True)
    await cluster.create(widget())
    async with cluster.running(manager) as running:
        await cluster.idle()
        await running._informers[1].catch_up()
        assert seen == [(False, 0)]
        await cluster.install(crd_for(gadget))
        await eventually(lambda: seen[-1] == (True, 1))
        await cluster.client.delete(CRD, crd_for(gadget)["metadata"]["name"])
        await eventually(lambda: seen[-1] == (False, 0))
