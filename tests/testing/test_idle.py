"""`idle` returns neither early nor never. The operator gives each ConfigMap three Secrets."""

import asyncio
import random
import warnings
from contextlib import ExitStack

import pytest

from lagproof import Manager
from lagproof.kube import ConfigMap, Event, ObjectMeta, Secret
from lagproof.runtime import LeaderElection
from lagproof.testing import ReconcileWarning
from tests.support.objects import config_map


def operator(guarded=True, **options):
    manager = Manager(**options)

    @manager.controller(ConfigMap, owns=[Secret], read_your_writes=guarded)
    async def reconcile(owner, ctx):
        for _ in range(3 - len(ctx.owned(Secret))):
            await ctx.create(Secret(metadata=ObjectMeta(generate_name="s-")))
        if owner.data.get("seen") != (seen := str(len(ctx.owned(Secret)))):
            await ctx.patch(owner, {"data": {"seen": seen}})

    return manager


def running_only(reconcile):
    manager = Manager()
    manager.controller(ConfigMap)(reconcile)
    return manager


async def seen(cluster):
    return (await cluster.get(ConfigMap, "a")).data.get("seen")


@pytest.mark.parametrize(("guarded", "created"), [(True, 3), (False, 6)])
async def test_it_returns_during_a_held_watch_and_waits_again_after(any_cluster, guarded, created):
    async with any_cluster.running(operator(guarded)):
        with any_cluster.hold_watch(Secret):
            await any_cluster.create(config_map("a"))
            await any_cluster.idle()
            assert (len(any_cluster.created(Secret)), await seen(any_cluster)) == (created, "0")
        await any_cluster.idle()
        assert await seen(any_cluster) == str(created)


@pytest.mark.parametrize("exact", [True, False])
async def test_it_waits_for_a_delayed_event_unlike_running_idle(cluster, exact):
    async with cluster.running(operator()) as running:
        with cluster.delay_watch(ConfigMap, 0.1 if exact else 3600):
            await cluster.create(config_map("a"))
            await (cluster.idle() if exact else running.idle())
            assert await seen(cluster) == ("3" if exact else None)


@pytest.mark.parametrize("fault", ["drop_reply", "drop_request"])
async def test_it_waits_for_lost_writes_to_be_resolved(any_cluster, fault):
    async with any_cluster.running(operator()):
        lost = getattr(any_cluster, fault)("POST", Secret, 3)
        await any_cluster.create(config_map("a"))
        await any_cluster.idle()
        assert (lost.hits, len(any_cluster.created(Secret)), await seen(any_cluster)) == (3, 3, "3")


async def test_it_waits_for_a_relist_within_a_hold(cluster):
    async with cluster.running(operator()):
        with cluster.hold_watch(Secret):
            await cluster.create(config_map("a"))
            await cluster.idle()
            await cluster.expire_watch(Secret)
            await cluster.idle()
            assert await seen(cluster) == "3"


@pytest.mark.filterwarnings("error::lagproof.testing.ReconcileWarning")
async def test_it_returns_while_a_fault_stops_the_work_and_skips_the_back_off_after(cluster):
    async with cluster.running(operator()):
        with cluster.refuse("POST", Secret, 403) as refused:
            await cluster.create(config_map("a"))
            while refused.hits < 16:  # The back-off is then over two minutes.
                await cluster.idle()
        await cluster.idle()
        assert await seen(cluster) == "3"


async def test_it_returns_in_an_outage_and_with_a_silenced_watch(cluster):
    async with cluster.running(operator()):
        await cluster.silence_watch(ConfigMap)
        await cluster.create(config_map("a"))
        await cluster.idle()
        with cluster.outage():
            await cluster.idle()
            assert await seen(cluster) is None
        await cluster.idle()
        assert await seen(cluster) == "3"


async def test_it_waits_for_a_leader_and_not_for_a_standby(cluster):
    def candidate():
        return operator(leader_election=LeaderElection("a", namespace=cluster.namespace))

    await cluster.create(config_map("a"))
    async with cluster.running(candidate()), cluster.running(candidate()):
        await cluster.idle()
        assert (len(cluster.created(Secret)), await seen(cluster)) == (3, "3")


async def test_it_waits_for_events_and_not_for_a_requeue(cluster):
    async def reconcile(owner, ctx):
        ctx.event("Seen", "once")
        ctx.event("Seen", "twice")
        ctx.requeue_after(3600)

    async with cluster.running(running_only(reconcile)):
        await cluster.create(config_map("a"))
        await cluster.idle()
        assert [each.count for each in await cluster.list(Event)] == [1, 1]


async def test_it_respects_the_managers_selectors(cluster):
    manager = operator()
    manager.select(ConfigMap, labels={"ours": "yes"})
    async with cluster.running(manager):
        await cluster.create(config_map("a", {"ours": "yes"}))
        await cluster.create(config_map("b"))
        await cluster.idle()
        assert (len(cluster.created(Secret)), await seen(cluster)) == (3, "3")


async def test_a_time_out_names_what_was_still_going_on(cluster):
    began = asyncio.Event()

    async def reconcile(owner, ctx):
        began.set()
        await asyncio.Event().wait()

    async with cluster.running(running_only(reconcile)):
        await cluster.create(config_map("a"))
        await began.wait()
        with pytest.raises(TimeoutError, match="configmap"):
            await cluster.idle(timeout=0.05)


async def test_it_raises_if_every_reconcile_hits_a_bug(cluster):
    async def reconcile(owner, ctx):
        return owner.typo

    async with cluster.running(running_only(reconcile)):
        await cluster.create(config_map("a"))
        with pytest.raises(AssertionError, match="default/a") as raised:
            await cluster.idle()
    assert isinstance(raised.value.__cause__, AttributeError)


async def test_it_only_warns_of_another_error_and_retries_at_the_next_call(cluster):
    outage = {"a", "b"}

    async def reconcile(owner, ctx):
        if owner.metadata.name in outage:
            raise RuntimeError("the database is down")
        await ctx.patch(owner, {"data": {"seen": "yes"}})

    async with cluster.running(running_only(reconcile)):
        await cluster.create(config_map("a"))
        await cluster.create(config_map("b"))
        with pytest.warns(ReconcileWarning, match="the database is down"):
            await cluster.idle()
        outage.remove("a")
        with warnings.catch_warnings(action="error", category=ReconcileWarning):
            await cluster.idle()
        assert await seen(cluster) == "yes"


@pytest.mark.parametrize("guarded", [True, False])
async def test_it_gives_up_on_a_controller_that_a_held_watch_keeps_creating(cluster, guarded):
    manager = Manager()

    @manager.controller(ConfigMap, owns=[Secret], read_your_writes=guarded)
    async def reconcile(owner, ctx):
        new = Secret(metadata=ObjectMeta(generate_name="s-"))
        secret = next(iter(ctx.owned(Secret)), None) or await ctx.create(new)
        await ctx.patch(owner, {"data": {"seen": secret.metadata.name}})

    async with cluster.running(manager):
        with cluster.hold_watch(Secret), warnings.catch_warnings(record=True) as caught:
            await cluster.create(config_map("a"))
            await cluster.idle()
        await cluster.idle()
    assert (len(cluster.created(Secret)) == 1) is guarded
    assert (ReconcileWarning in [each.category for each in caught]) is not guarded


async def test_an_applied_object_counts_as_created_once(any_cluster):
    manager = Manager()

    @manager.controller(ConfigMap, owns=[Secret])
    async def reconcile(owner, ctx):
        await ctx.apply(Secret(metadata=ObjectMeta("s"), data={"a": b"1"}))

    async with any_cluster.running(manager):
        await any_cluster.create(config_map("a"))
        await any_cluster.idle()
    assert len(any_cluster.created(Secret)) == 1 < len(any_cluster.sent("PATCH", Secret))


@pytest.mark.parametrize("seed", range(12))
async def test_all_work_is_done_when_it_returns_after_random_faults(cluster, seed):
    rng = random.Random(seed)
    faults = [
        lambda: cluster.hold_watch(rng.choice([ConfigMap, Secret])),
        lambda: cluster.delay_watch(rng.choice([ConfigMap, Secret]), 0.01),
        lambda: cluster.drop_reply("POST", Secret, 2),
        lambda: cluster.drop_reply("PATCH", ConfigMap),
        lambda: cluster.drop_request("POST", Secret),
        lambda: cluster.hold_request("POST", Secret, cut=True),
        lambda: cluster.refuse("PATCH", ConfigMap, 403),
    ]
    async with cluster.running(operator()):
        for owners in (1, 2, 3):
            with ExitStack() as opened:
                for fault in rng.sample(faults, 2):
                    opened.enter_context(fault())
                await cluster.create(config_map(f"owner-{owners}"))
                if rng.random() < 0.7:
                    await cluster.idle()
            await cluster.idle()
            assert [each.data for each in await cluster.list(ConfigMap)] == [{"seen": "3"}] * owners
            assert len(cluster.created(Secret)) == 3 * owners
