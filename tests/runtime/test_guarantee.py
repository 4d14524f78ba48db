"""Points 4 to 7 of the guarantee. Point 1 is in test_manager, 2 and 3 have files of their own."""

import asyncio
import json
from contextlib import ExitStack

import pytest

from lagproof.kube import ConfigMap, Namespace, ObjectMeta, Secret
from lagproof.runtime import (
    ConsistencyStore,
    Context,
    Entry,
    Informer,
    MalformedVersion,
    Store,
    gate,
)
from lagproof.runtime.gate import ReadYourWritesGate
from lagproof.runtime.write_tracker import WriteTracker
from tests.runtime.operators import (
    child,
    eventually,
    guarded_or_not,
    keep_one_child,
    manager_of,
    managing,
    nothing,
    owner,
    poke,
)
from tests.support.objects import config_map, pod


@pytest.fixture(autouse=True)
def no_time_limit(monkeypatch):
    """So that no test passes only because a stalled owner was rescued in the end."""
    monkeypatch.setattr(gate, "CATCH_UP_AFTER", 3600)


def selecting(api, reconcile):
    manager = manager_of(api, reconcile)
    manager.select(ConfigMap, labels={"cached": "yes"})
    return manager.running(api.lagging)


def counting(seen):
    async def reconcile(secret, ctx):
        seen.append(len(ctx.owned(ConfigMap)))
        await keep_one_child(secret, ctx)

    return reconcile


@guarded_or_not
@pytest.mark.parametrize("write", ["no-op", "to an unwatched kind"])
async def test_a_write_that_brings_no_event_never_stalls(api, write, guarded, monkeypatch):
    def expect_an_event(self, obj):
        """As a controller that counts on hearing of each of its writes."""
        seen = self._gate.informers[ConfigMap.resource].store.resource_version
        self._gate.writes.wrote_at(*self._owner, ConfigMap.resource, str(int(seen) + 1))
        return obj

    if not guarded:
        monkeypatch.setattr(WriteTracker, "selects", lambda self, obj: True)
        monkeypatch.setattr(WriteTracker, "saw", expect_an_event)
    runs = []

    async def reconcile(secret, ctx):
        runs.append(secret)
        if write == "no-op":
            await ctx.update(ctx.cache.get(ConfigMap, "a"))
        else:
            await ctx.create(pod(f"unwatched-{len(runs)}"))

    await api.create(config_map("a"))
    async with managing(api, reconcile) as running:
        with api.faults.hold_watch(ConfigMap):
            await api.create(owner())
            await api.settle(running, Secret)
            await poke(api, running)
            assert len(runs) == (2 if guarded else 1)


@guarded_or_not
async def test_writes_outside_the_selector_never_stall(api, guarded, monkeypatch):
    if not guarded:
        monkeypatch.setattr(Informer, "selects", lambda self, subject: True)
    runs = []

    async def reconcile(secret, ctx):
        runs.append(secret)
        made = await ctx.create(child(cached="no"))
        await ctx.delete(await ctx.patch(made, {"data": {"a": "b"}}))

    await api.create(owner())
    async with selecting(api, reconcile) as running:
        await running.idle()
        await poke(api, running)
    assert len(runs) == (2 if guarded else 1)


@guarded_or_not
@pytest.mark.parametrize("arrived", [True, False], ids=["cached", "not cached yet"])
async def test_an_object_moved_out_of_the_selector_is_not_seen_again(
    api, arrived, guarded, monkeypatch
):
    if not guarded:
        monkeypatch.setattr(ConsistencyStore, "wrote_outside", lambda *args: None)
    seen = []

    async def reconcile(secret, ctx):
        seen.append(len(ctx.cache.list(ConfigMap)))
        if len(seen) == 1:
            target = await ctx.fetch(ConfigMap, "a")
            await ctx.patch(target, {"metadata": {"labels": {"cached": "no"}}})

    async with selecting(api, reconcile) as running:
        if arrived:
            await api.create(config_map("a", {"cached": "yes"}))
            await api.settle(running, ConfigMap)
        with api.faults.hold_watch(ConfigMap):
            if not arrived:
                early = await api.create(config_map("a", {"cached": "yes"}))
            await api.create(owner())
            await api.settle(running, Secret)
            if not arrived:  # Deliver the first of the two held events.
                await poke(api, running)
                assert seen.pop() == 0
                running.cache.store(ConfigMap).put(
                    Entry.parse(ConfigMap, json.dumps(early.to_dict()).encode())
                )
            await poke(api, running)
        await eventually(lambda: len(seen) == 2)
    assert seen[1] == (0 if guarded else 1)


@guarded_or_not
async def test_a_recreated_owner_does_not_inherit_the_wait(api, guarded, monkeypatch):
    if not guarded:
        ensure_ready = ConsistencyStore.ensure_ready
        monkeypatch.setattr(ReadYourWritesGate, "clear", lambda self, key: None)
        monkeypatch.setattr(
            ConsistencyStore, "ensure_ready", lambda self, key, uid: ensure_ready(self, key)
        )
    async with managing(api, keep_one_child) as running:
        with api.faults.hold_watch(ConfigMap):
            for _ in range(2):
                await api.create(owner())
                await api.settle(running, Secret)
                await api.delete(Secret, "owner")
    assert len(api.faults.sent("POST", ConfigMap)) == (2 if guarded else 1)


@guarded_or_not
@pytest.mark.parametrize("lost", [False, True], ids=["answered", "reply lost"])
async def test_an_owner_that_returns_to_its_selector_still_waits(api, lost, guarded, monkeypatch):
    if not guarded:
        monkeypatch.setattr(ReadYourWritesGate, "retire", ReadYourWritesGate.clear)
    seen = []
    manager = manager_of(api, counting(seen))
    manager.select(Secret, labels="!paused")
    async with manager.running(api.lagging) as running:
        with api.faults.hold_watch(ConfigMap), ExitStack() as faults:
            if lost:  # The first copy and the repeat both arrive once the owner is back.
                faults.enter_context(
                    api.faults.hold_request("POST", ConfigMap, count=10**6, cut=True)
                )
            await api.create(owner())
            await api.settle(running, Secret)
            await api.patch(Secret, "owner", {"metadata": {"labels": {"paused": "yes"}}})
            await eventually(lambda: not running.cache.list(Secret))
            await running.idle()
            await api.patch(Secret, "owner", {"metadata": {"labels": {"paused": None}}})
            await api.settle(running, Secret)
            assert (seen == [0]) == guarded
        await eventually(lambda: seen[-1] > 0)


async def test_a_deleted_owner_behind_a_selector_is_forgotten_in_the_end(embedded):
    api = embedded
    manager = manager_of(api, keep_one_child)
    manager.select(Secret, labels="!paused")
    async with manager.running(api.lagging) as running:
        writes = running._controllers["secret"]._gate.writes
        with api.faults.hold_watch(ConfigMap):
            await api.create(owner())
            await api.settle(running, Secret)
            await api.delete(Secret, "owner")
            await api.settle(running, Secret)
            assert len(writes) == 1
        await eventually(lambda: not len(writes))


async def test_a_quiet_namespace_holds_up_no_owner_in_another(api):
    quiet, seen = f"{api.namespace}-quiet", []
    await api.client.create(Namespace(metadata=ObjectMeta(quiet)))
    async with managing(api, counting(seen), settings={"namespace": [api.namespace, quiet]}):
        await api.create(owner())
        async with asyncio.timeout(10):  # Sooner than the informer checks on the quiet one.
            await eventually(lambda: seen == [0, 1])


@guarded_or_not
async def test_catching_up_wakes_the_owner_and_others_never_waited(api, guarded, monkeypatch):
    if not guarded:
        monkeypatch.setattr(Store, "call_at", lambda *args, **kwargs: lambda: None)
    runs = []

    async def reconcile(secret, ctx):
        runs.append(secret.metadata.name)
        if runs == ["owner"]:  # It is not owned, so its event names no owner.
            await ctx.patch(await ctx.fetch(ConfigMap, "a"), {"data": {"a": "b"}})

    await api.create(config_map("a"))
    async with managing(api, reconcile, workers=1) as running:
        with api.faults.hold_watch(ConfigMap):
            await api.create(owner())
            await api.settle(running, Secret)
            await poke(api, running)
            await api.create(owner("another"))
            await api.settle(running, Secret)
            assert runs == ["owner", "another"]
        await api.settle(running, ConfigMap)
    assert runs[2:] == (["owner"] if guarded else [])


@guarded_or_not
async def test_a_long_wait_ends_in_proof_and_not_in_a_time_out(api, guarded, monkeypatch):
    monkeypatch.setattr(gate, "CATCH_UP_AFTER", 0)
    if not guarded:
        monkeypatch.setattr(Informer, "catch_up", nothing)
    seen = []
    async with managing(api, counting(seen)) as running:
        with api.faults.hold_watch(ConfigMap):
            await api.create(owner())
            await api.settle(running, Secret)
            await poke(api, running)
            await eventually(lambda: len(seen) > 1)
    assert seen[:2] == [0, 1 if guarded else 0]


@guarded_or_not
async def test_reconciling_pauses_while_a_cache_is_stale(api, guarded):
    runs = []

    async def reconcile(secret, ctx):
        runs.append(len(ctx.cache.list(ConfigMap)))

    limit = {"max_staleness": 0.3 if guarded else None}
    async with managing(api, reconcile, settings=limit) as running:
        faults = api.faults
        with faults.hold_watch(ConfigMap), faults.refuse("LIST", ConfigMap, 503):  # noqa: SIM117
            with faults.refuse("WATCH", ConfigMap, 503):
                await api.create(config_map("unseen"))
                if guarded:
                    await asyncio.sleep(0.3)  # No check that began before the faults counts now.
                    await eventually(
                        lambda: "the cache of configmaps is stale" in running.problems()
                    )
                await api.create(owner())
                await api.settle(running, Secret)
                assert runs == ([] if guarded else [0])
        await eventually(lambda: runs)
    assert runs[0] == (1 if guarded else 0)


@guarded_or_not
async def test_the_author_can_wait_for_everyones_writes(api, guarded, monkeypatch):
    if not guarded:
        monkeypatch.setattr(Context, "catch_up", nothing)

    async def delete_if_unused(secret, ctx):
        await ctx.catch_up(ConfigMap)
        if not ctx.cache.list(ConfigMap):
            await ctx.delete(secret)

    async with managing(api, delete_if_unused) as running:
        with api.faults.hold_watch(ConfigMap):
            await api.create(config_map("user"))
            await api.create(owner())
            await api.settle(running, Secret)
    assert len(await api.list(Secret)) == (1 if guarded else 0)


def far_ahead(version):
    return str(int(version) + 10**9)


@guarded_or_not
async def test_a_write_from_before_a_rewind_does_not_stall_its_owner(api, guarded, monkeypatch):
    if not guarded:
        monkeypatch.setattr(ReadYourWritesGate, "_rewound", lambda self, resource: None)
    seen = []
    future = api.faults.rewrite_versions(ConfigMap, far_ahead)
    async with managing(api, counting(seen)) as running:
        with api.faults.hold_watch(ConfigMap):
            await api.create(owner())
            await api.settle(running, Secret)
            await poke(api, running)
            future.close()
            await api.faults.expire_watch(ConfigMap)
            await api.settle(running, ConfigMap)
        if guarded:
            await eventually(lambda: len(seen) > 1)
        await poke(api, running)
    assert set(seen[1:]) == ({1} if guarded else set())


@guarded_or_not
@pytest.mark.parametrize("reply", ["arrives", "is lost"])
async def test_a_write_after_an_unnoticed_rewind_does_not_count_as_seen(
    api, reply, guarded, monkeypatch
):
    if reply == "is lost":  # Then its version is learnt from a read.
        api.faults.drop_reply("POST", ConfigMap)
    if not guarded:
        monkeypatch.setattr(WriteTracker, "checked", lambda self, target, request: request())
    seen = []
    future = api.faults.rewrite_versions(ConfigMap, far_ahead)
    async with managing(api, counting(seen)) as running:
        with api.faults.hold_watch(ConfigMap):
            future.close()
            await api.create(owner())
            await api.settle(running, Secret)
            await poke(api, running)
            await eventually(lambda: len(seen) > 1)
    assert seen[:2] == [0, 1 if guarded else 0]


@guarded_or_not
async def test_a_malformed_version_in_a_reply_never_passes(api, guarded, monkeypatch, caplog):
    if not guarded:
        monkeypatch.setattr(ReadYourWritesGate, "require_catch_up", lambda *args: None)
    seen = []

    async def reconcile(secret, ctx):
        seen.append(len(ctx.owned(ConfigMap)))
        if len(seen) == 1:
            with api.faults.rewrite_versions(ConfigMap, lambda version: f"v{version}"):
                await ctx.create(child())

    async with managing(api, reconcile):
        with api.faults.hold_watch(ConfigMap):
            await api.create(owner())
            await eventually(lambda: len(seen) > 1)
    assert seen[:2] == [0, 1 if guarded else 0]
    assert any(r.exc_info and r.exc_info[0] is MalformedVersion for r in caplog.records)
