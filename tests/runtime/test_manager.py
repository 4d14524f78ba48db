"""A Secret owns ConfigMaps here: the embedded server needs no custom resource for that."""

import asyncio
import contextlib
import copy
import logging

import pytest

from lagproof.kube import ConfigMap, Forbidden, Key, ObjectMeta, Pod, Secret
from lagproof.runtime import Manager, Watch
from tests.runtime.operators import guarded_or_not, keep_one_child, managing, owner, poke
from tests.support.objects import config_map, pod


@guarded_or_not
async def test_a_held_watch_causes_surplus_creates_only_without_read_your_writes(api, guarded):
    async with managing(api, keep_one_child, read_your_writes=guarded) as running:
        with api.faults.hold_watch(ConfigMap):
            await api.create(owner())
            await api.settle(running, Secret)
            await poke(api, running)
        await api.settle(running, Secret, ConfigMap)
    assert len(await api.list(ConfigMap)) == (1 if guarded else 2)
    assert bool(running.stale_skips("secret")[ConfigMap.resource]) is guarded


async def delete(ctx, child):
    await ctx.delete(child)


async def remove_finalizer(ctx, child):
    await ctx.patch(child, {"metadata": {"finalizers": None}})


async def edit(ctx, child):
    child = copy.deepcopy(child)
    child.metadata.labels["edited"] = "yes"
    await ctx.update(child)


@guarded_or_not
@pytest.mark.parametrize(
    ("child", "behind_its_back", "write"),
    [
        pytest.param(config_map("a"), None, edit, id="update"),
        pytest.param(config_map("a"), None, delete, id="reply with no version"),
        pytest.param(config_map("a"), "delete", delete, id="already gone"),
        pytest.param(
            config_map("a"), "replace", delete, id="replaced by an object of the same name"
        ),
        pytest.param(config_map("a", finalizers=["x.io/y"]), None, delete, id="finalizer holds it"),
        pytest.param(
            config_map("a", finalizers=["x.io/y"]), "delete", remove_finalizer, id="last finalizer"
        ),
        pytest.param(pod("a"), None, delete, id="unscheduled pod"),
        pytest.param(pod("a", nodeName="n"), None, delete, id="graceful"),
    ],
)
async def test_every_write_holds_the_owner_until_it_shows(
    api, child, behind_its_back, write, guarded
):
    kind, runs = type(child), []

    async def reconcile(secret, ctx):
        runs.append(ctx.cache.get(kind, "a", namespace=api.namespace))
        if len(runs) == 1:
            await write(ctx, runs[0])

    await api.create(child)
    if write is remove_finalizer:
        await api.delete(kind, "a")
    watches = [Watch(kind, lambda change, cache: [])]
    async with managing(api, reconcile, watches=watches, read_your_writes=guarded) as running:
        with api.faults.hold_watch(kind):
            if behind_its_back and write is delete:
                await api.delete(kind, "a")
            if behind_its_back == "replace":
                await api.create(child)
            await api.create(owner())
            await api.settle(running, Secret)
            await poke(api, running)
            assert runs[1:] == ([] if guarded else runs[:1])
        # No event names the owner, so only the cache's catching up can wake it.
        await api.settle(running, kind)
    assert len(runs) == 2
    assert (runs[1] != runs[0]) is guarded
    if behind_its_back == "replace":
        assert await api.list(kind)


async def test_writes_that_no_cache_will_show_never_stall(api):
    runs = []

    async def reconcile(secret, ctx):
        runs.append(secret)
        await ctx.update(secret)
        await ctx.patch(ctx.cache.get(ConfigMap, "a", namespace=api.namespace), {})
        await ctx.create(pod(f"unwatched-{len(runs)}"))
        elsewhere = ObjectMeta(generate_name="elsewhere-", namespace="default")
        await ctx.delete(await ctx.create(Secret(metadata=elsewhere)))

    await api.create(config_map("a"))
    await api.create(owner())
    async with managing(api, reconcile) as running:
        with api.faults.hold_watch(ConfigMap):
            await running.idle()
            await poke(api, running)
    assert len(runs) == len(await api.list(Pod)) == 2
    assert not running.stale_skips("secret")


async def test_a_waiting_owner_holds_up_neither_another_nor_its_successor(embedded):
    api = embedded
    async with managing(api, keep_one_child, workers=1) as running:
        with api.faults.hold_watch(ConfigMap):
            await api.create(owner())
            await api.settle(running, Secret)
            await poke(api, running)
            await api.create(owner("another"))
            await api.delete(Secret, "owner")
            await api.create(owner())
            await api.settle(running, Secret)
            assert len(api.faults.sent("POST", ConfigMap)) == 3


async def test_a_relist_wakes_the_waiting_owner(embedded):
    api, seen = embedded, asyncio.Queue()

    async def reconcile(secret, ctx):
        await keep_one_child(secret, ctx)
        seen.put_nowait(len(ctx.owned(ConfigMap)))

    async with managing(api, reconcile) as running:
        with api.faults.hold_watch(ConfigMap):
            await api.create(owner())
            assert await seen.get() == 0
            await poke(api, running)
            await api.faults.expire_watch(ConfigMap)
            assert await seen.get() == 1


async def test_no_length_of_time_counts_as_fresh(embedded, monkeypatch):
    api, loop = embedded, asyncio.get_running_loop()
    async with managing(api, keep_one_child) as running:
        with api.faults.hold_watch(ConfigMap):
            await api.create(owner())
            await api.settle(running, Secret)
            await poke(api, running)
            clock = loop.time
            monkeypatch.setattr(loop, "time", lambda: clock() + 86_400)
            await api.faults.until_sent("WATCH", ConfigMap, 2)  # The silent one was replaced.
            await poke(api, running)
            assert len(await api.list(ConfigMap)) == 1


async def test_a_failed_reconcile_is_logged_and_retried_with_its_writes_remembered(
    embedded, caplog
):
    api, runs = embedded, asyncio.Queue()

    async def reconcile(secret, ctx):
        runs.put_nowait(len(ctx.owned(ConfigMap)))
        await keep_one_child(secret, ctx)
        raise RuntimeError("bad luck")

    async with managing(api, reconcile) as running:
        with api.faults.hold_watch(ConfigMap):
            await api.create(owner())
            await api.settle(running, Secret)
            await poke(api, running)
        assert [await runs.get() for _ in range(4)] == [0, 1, 1, 1]
    record = caplog.records[0]
    assert record.levelno == logging.ERROR
    assert f"{api.namespace}/owner" in record.getMessage()
    assert str(record.exc_info[1]) == "bad luck"


async def test_a_write_that_its_reconcile_gave_up_on_is_still_awaited(embedded):
    api, runs = embedded, asyncio.Queue()

    async def reconcile(secret, ctx):
        runs.put_nowait((len(ctx.owned(ConfigMap)), ctx))
        ctx.requeue_after(0)
        async with asyncio.timeout(0):
            await keep_one_child(secret, ctx)

    await api.create(owner())
    async with managing(api, reconcile):
        (first, spent), (second, _) = await runs.get(), await runs.get()
        assert (first, second) == (0, 1)
        with pytest.raises(RuntimeError, match="has expired"):
            await spent.create(config_map("late"))


async def test_a_reconcile_can_neither_end_its_worker_nor_outlast_the_block(embedded):
    runs, retried = asyncio.Queue(), asyncio.Event()

    async def reconcile(secret, ctx):
        runs.put_nowait(ctx)
        if not retried.is_set():
            retried.set()
            raise asyncio.CancelledError
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()

    await embedded.create(owner())
    async with managing(embedded, reconcile, workers=1):
        assert await runs.get() is not await runs.get()


async def test_a_reconcile_can_ask_for_another(embedded):
    runs = asyncio.Queue()

    async def reconcile(secret, ctx):
        runs.put_nowait(secret.metadata.key)
        ctx.requeue_after(0.001)

    await embedded.create(owner())
    async with managing(embedded, reconcile):
        assert {await runs.get() for _ in range(3)} == {Key(embedded.namespace, "owner")}


async def test_leaving_the_block_stops_a_reconcile_in_progress_silently(embedded, caplog):
    started = asyncio.Future()

    async def reconcile(secret, ctx):
        started.set_result(asyncio.current_task())
        await asyncio.Event().wait()

    await embedded.create(owner())
    async with managing(embedded, reconcile):
        worker = await started
    assert worker.cancelled()
    stacks = [frame for task in asyncio.all_tasks() for frame in task.get_stack()]
    assert not [frame for frame in stacks if "lagproof/runtime" in frame.f_code.co_filename]
    assert caplog.records == []


async def test_the_blocks_own_error_reaches_the_caller_ungrouped(embedded):
    with pytest.raises(KeyError):
        async with managing(embedded, keep_one_child):
            raise KeyError


async def test_missing_permission_for_every_kind_is_still_one_error(embedded):
    faults = embedded.faults
    for kind in (ConfigMap, Secret):
        faults.refuse("LIST", kind, 403)
        faults.refuse("WATCH", kind, 403)
    with pytest.raises(Forbidden):
        async with managing(embedded, keep_one_child):
            pytest.fail("the block ran with an empty cache")


async def test_controllers_share_one_informer_for_a_kind(embedded):
    manager = Manager()
    for name in ("one", "two"):
        manager.controller(Secret, owns=[ConfigMap], name=name)(keep_one_child)
    with pytest.raises(ValueError, match="named 'one' already"):
        manager.controller(Secret, name="one")(keep_one_child)
    async with manager.running(embedded.lagging):
        await embedded.faults.until_sent("WATCH", ConfigMap)
        assert len(embedded.faults.sent("WATCH", ConfigMap)) == 1


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda ctx: ctx.owned(Pod), "name it in the controller's `owns` or `watches`"),
        (lambda ctx: ctx.delete(config_map("a")), "was not read from"),
        (lambda ctx: None, "must be an `async def`"),
        (lambda ctx: ctx.fetch(ConfigMap, "owner"), 'configmaps "owner" not found'),
        (
            lambda ctx: ctx.create(ConfigMap(metadata=ObjectMeta("a", "far"))),
            "outside its namespace",
        ),
    ],
)
async def test_an_authors_mistake_is_explained(embedded, caplog, mistake, remedy):
    await embedded.create(owner())
    async with managing(embedded, lambda secret, ctx: mistake(ctx)) as running:
        await running.idle()
    assert remedy in str(caplog.records[0].exc_info[1])
