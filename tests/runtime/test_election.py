"""Point 3 of the guarantee: who may write, and what a new process or leader starts from."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from lagproof.kube import ConfigMap, Forbidden, Lease, Secret
from lagproof.runtime import (
    LeaderElection,
    LeaderElector,
    LeadershipLost,
    Running,
    background,
    naming,
)
from lagproof.testing.faults import FaultProxy
from tests.runtime.operators import (
    child,
    eventually,
    guarded_or_not,
    keep_one_child,
    manager_of,
    managing,
    nothing,
    owner,
)


def election(api):
    """No busy machine makes these run out. A test that wants that moves the clock."""
    return LeaderElection(
        "leader", api.namespace, lease_duration=45, renew_deadline=30, retry_period=0.02
    )


def candidate(api, reconcile):
    return manager_of(api, reconcile, settings={"leader_election": election(api)})


@pytest.fixture
async def skip_ahead(monkeypatch):
    """Moves the clocks of the electors made so far, as if they alone had been frozen."""
    electors, init = [], LeaderElector.__init__

    def remember(self, *args):
        init(self, *args)
        electors.append(self)

    def skip(seconds):
        for elector in electors:
            elector._clock = lambda clock=elector._clock: clock() + seconds

    monkeypatch.setattr(LeaderElector, "__init__", remember)
    return skip


@asynccontextmanager
async def another_route(api):
    async with FaultProxy(api.client) as faults, faults.connect() as client:
        yield faults, client


async def holder(api):
    return (await api.get(Lease, "leader")).spec.holder_identity


@guarded_or_not
async def test_a_new_process_does_not_start_from_an_old_list(api, guarded, monkeypatch):
    if not guarded:  # Ask for "any version", as client-go does.
        transport = api.lagging._transport

        def any_version(send):
            def patched(*args):
                at = next(i for i, each in enumerate(args) if isinstance(each, dict | None))
                query = args[at] or {}
                if query.get("limit") or query.get("sendInitialEvents"):
                    query = {**query, "resourceVersion": "0"}
                return send(*args[:at], query, *args[at + 1 :])

            return patched

        monkeypatch.setattr(transport, "stream", any_version(transport.stream))
        request = transport.request
        lists = any_version(request)
        monkeypatch.setattr(
            transport, "request", lambda *a, **k: request(*a, **k) if k or len(a) < 3 else lists(*a)
        )
    secret = await api.create(owner())
    async with api.faults.serve_old_list(ConfigMap):
        predecessors = child()
        predecessors.metadata.owner_references = [secret.as_controller()]
        await api.create(predecessors)
        with api.faults.hold_watch(ConfigMap):
            async with managing(api, keep_one_child) as running:
                await running.idle()
    assert len(await api.list(ConfigMap)) == (1 if guarded else 2)


@guarded_or_not
async def test_a_standby_reads_its_predecessors_writes_before_it_acts(api, guarded, monkeypatch):
    if not guarded:
        monkeypatch.setattr(Running, "_read_predecessors_writes", nothing)
        monkeypatch.setattr(naming, "seed_for", lambda owner: owner.resource_version)
    first = candidate(api, keep_one_child).running(api.client)
    leader = await first.__aenter__()
    await leader.until_leading()
    with api.faults.hold_watch(ConfigMap):
        async with candidate(api, keep_one_child).running(api.lagging) as standby:
            await api.create(owner())
            await api.settle(leader, Secret, ConfigMap)
            await api.patch(Secret, "owner", {"metadata": {"labels": {"moved": "on"}}})
            await api.settle(standby, Secret)
            assert (leader.leading, standby.leading) == (True, False)
            assert not api.faults.sent("POST", ConfigMap)
            await leader.drain()
            await first.__aexit__(None, None, None)
            await standby.until_leading()  # At once: the Lease was released.
            await standby.idle()
    assert len(await api.list(ConfigMap)) == (1 if guarded else 2)
    assert (await api.get(Lease, "leader")).spec.lease_transitions == 1


@guarded_or_not
async def test_a_leader_that_wakes_past_its_deadline_writes_nothing(
    api, guarded, skip_ahead, monkeypatch
):
    # Its timers have not had their turn yet, as after a long pause of the process.
    monkeypatch.setattr(LeaderElector, "hold", lambda self: asyncio.Event().wait())
    if not guarded:
        monkeypatch.setattr(LeaderElector, "check", lambda self: None)

    async def reconcile(secret, ctx):
        skip_ahead(31)
        await keep_one_child(secret, ctx)

    await api.create(owner())
    lost = False
    try:
        async with candidate(api, reconcile).running(api.lagging):
            await api.until(ConfigMap, len)
    except LeadershipLost:
        lost = True
    assert (lost, len(await api.list(ConfigMap))) == (guarded, 0 if guarded else 1)


async def test_a_leader_whose_renewals_hang_is_interrupted_while_the_lease_is_still_its_own(api):
    brief = LeaderElection(
        "leader", api.namespace, lease_duration=45, renew_deadline=1.5, retry_period=0.02
    )
    elector = LeaderElector(api.lagging, brief)
    await elector.acquire()
    with api.faults.hold_request("PUT", Lease, count=1000), pytest.raises(LeadershipLost):
        await elector.hold()
    assert not elector.leading
    assert await holder(api) == elector.identity


@guarded_or_not
async def test_a_create_in_flight_when_the_lease_runs_out_is_not_made_twice(
    api, guarded, skip_ahead, monkeypatch
):
    if not guarded:
        seeds = iter(range(1000))
        monkeypatch.setattr(naming, "seed_for", lambda owner: str(next(seeds)))

    async def first_leader():
        async with candidate(api, keep_one_child).running(api.lagging):
            await asyncio.Event().wait()

    await api.create(owner())
    with api.faults.hold_request("POST", ConfigMap) as late:
        first = asyncio.create_task(first_leader())
        await late.until_hit()
        async with another_route(api) as (faults, client):
            with api.faults.refuse("PUT", Lease, 500) as failing:
                async with candidate(api, keep_one_child).running(client) as successor:
                    await failing.until_hit()
                    reads = len(faults.sent("GET", Lease))
                    await faults.until_sent("GET", Lease, reads + 3)
                    skip_ahead(31)
                    with pytest.raises(LeadershipLost):
                        await first
                    assert not successor.leading
                    skip_ahead(15)
                    await successor.until_leading()
                    await successor.idle()
    await api.faults.until_sent("POST", ConfigMap)
    assert len(await api.list(ConfigMap)) == (1 if guarded else 2)


async def test_a_create_that_lands_just_ahead_of_the_successors_is_not_made_twice(api):
    await api.create(owner())
    with api.faults.hold_request("POST", ConfigMap) as late:
        async with managing(api, keep_one_child):
            await late.until_hit()
        async with another_route(api) as (faults, client):
            with faults.hold_watch(ConfigMap), faults.hold_request("POST", ConfigMap) as second:
                async with manager_of(api, keep_one_child).running(client) as running:
                    await second.until_hit()
                    late.close()
                    await api.until(ConfigMap, len)
                    second.close()
                    await eventually(lambda: running.stale_skips("secret"))
    assert len(await api.list(ConfigMap)) == 1


@pytest.mark.parametrize("in_flight", [False, True])
async def test_the_lease_is_released_unless_a_write_is_still_on_its_way(api, in_flight):
    await api.create(owner())
    with api.faults.hold_request("POST", ConfigMap) as held:
        async with candidate(api, keep_one_child).running(api.lagging) as running:
            await held.until_hit()
            if not in_flight:
                held.close()
                await running.drain()
    assert bool(await holder(api)) is in_flight


async def test_a_lost_renewal_does_not_cost_the_leadership(api):
    elector = LeaderElector(api.lagging, election(api))
    api.faults.drop_reply("POST", Lease)
    await elector.acquire()
    api.faults.drop_reply("PUT", Lease, 2)
    async with background() as start:
        start(elector.hold())
        await api.faults.until_sent("PUT", Lease, 5)
    assert elector.leading
    assert (await api.get(Lease, "leader")).spec.lease_transitions == 0


async def test_a_leader_stops_when_it_finds_its_lease_taken(embedded):
    elector = LeaderElector(embedded.client, election(embedded))
    await elector.acquire()
    await embedded.patch(Lease, "leader", {"spec": {"holderIdentity": "another"}})
    with pytest.raises(LeadershipLost, match="no longer holds"):
        await elector.hold()
    await elector.release()
    assert await holder(embedded) == "another"


async def test_deleting_the_lease_makes_no_second_leader(embedded):
    api = embedded
    await LeaderElector(api.client, election(api)).acquire()
    rival = LeaderElector(api.lagging, election(api))
    async with background() as start:
        start(rival.acquire())
        await api.faults.until_sent("GET", Lease)
        await api.delete(Lease, "leader")
        await api.faults.until_sent("GET", Lease, len(api.faults.sent("GET", Lease)) + 3)
    assert not rival.leading


async def test_missing_permission_for_the_lease_is_an_error(embedded):
    with embedded.faults.refuse("GET", Lease, 403), pytest.raises(Forbidden):
        async with candidate(embedded, keep_one_child).running(embedded.lagging) as running:
            await running.until_leading()


def test_a_deadline_that_outlasts_the_lease_is_refused():
    with pytest.raises(ValueError, match="renew_deadline < lease_duration"):
        LeaderElection("leader", "default", renew_deadline=15)


@pytest.mark.parametrize("slow", ["secret", "other"], ids=["its own run", "another controller's"])
async def test_a_reconcile_that_is_slow_to_end_keeps_no_write_alive(embedded, slow, monkeypatch):
    api, create = embedded, embedded.lagging.create
    throttled, retry, started, cleaning, cleaned, ended = (asyncio.Event() for _ in range(6))

    async def after_a_429(obj):
        if not isinstance(obj, ConfigMap):
            return await create(obj)
        throttled.set()
        try:
            await retry.wait()
            return await create(obj)
        finally:
            ended.set()

    def reconciler(name):
        async def reconcile(secret, ctx):
            try:
                if name == "secret":
                    await ctx.create(child())
                started.set()
                await asyncio.Event().wait()
            finally:
                if name == slow:
                    cleaning.set()
                    await cleaned.wait()

        return reconcile

    async def depose():
        await throttled.wait()
        await started.wait()
        await api.patch(Lease, "leader", {"spec": {"holderIdentity": "successor"}})
        await cleaning.wait()
        retry.set()
        await ended.wait()
        cleaned.set()

    monkeypatch.setattr(api.lagging, "create", after_a_429)
    manager = candidate(api, reconciler("secret"))
    manager.controller(Secret, name="other")(reconciler("other"))
    await api.create(owner())
    async with background() as start:
        start(depose())
        with pytest.raises(LeadershipLost):
            async with manager.running(api.lagging):
                await asyncio.Event().wait()
    assert await api.list(ConfigMap) == []
