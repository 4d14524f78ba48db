"""An informer notices a dead watch, knows its staleness, and can catch up with everyone."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from lagproof.kube import ConfigMap, Listing, ObjectMeta, Secret
from lagproof.runtime import Informer, freshness_checker
from tests.support.objects import config_map

# A kind is large if it does not fit a page, and must then be checked without reading it.
SIZES = pytest.mark.parametrize("page_size", [500, 2], ids=["small", "large"])


@asynccontextmanager
async def running(api, **options):
    """An informer of three objects, whose watch is open."""
    for name in "abc":
        await api.create(config_map(name, labels={"in": "yes"}))
    informer = Informer(api.lagging, ConfigMap, namespace=api.namespace, streaming=False, **options)
    async with asyncio.timeout(30), informer.running():
        await api.faults.until_sent("WATCH", ConfigMap)
        yield informer


def names(informer):
    return "".join(sorted(each.metadata.name for each in informer.store.entries()))


def later_pages(api):
    return sum("continue" in request.query for request in api.faults.sent("LIST", ConfigMap))


async def write_elsewhere(api):
    """Move the server's version on, with no event for the informer."""
    return await api.create(Secret(metadata=ObjectMeta(generate_name="other-")))


@SIZES
async def test_a_silently_dead_watch_is_replaced_with_no_relist(api, page_size):
    async with running(api, page_size=page_size, max_staleness=0.4) as informer:
        pages = later_pages(api)
        await api.faults.silence_watch(ConfigMap)
        missed = await api.delete(ConfigMap, "a") and await api.create(config_map("d"))
        await informer.store.reach(missed.metadata.resource_version)
        assert names(informer) == "bcd"
        assert later_pages(api) == pages


async def test_control_a_dead_watch_that_is_not_replaced_stays_behind(api, monkeypatch):
    noticed = asyncio.Queue()
    monkeypatch.setattr(
        freshness_checker.FreshnessChecker, "_replace_watch", lambda self: noticed.put_nowait(None)
    )
    async with running(api, max_staleness=0.4) as informer:
        await api.faults.silence_watch(ConfigMap)
        await api.create(config_map("d"))
        for _ in range(3):
            await noticed.get()
        assert names(informer) == "abc"


@SIZES
async def test_a_quiet_kind_is_proved_current_without_being_listed_again(api, page_size):
    async with running(api, page_size=page_size, max_staleness=0.4) as informer:
        clock, pages = asyncio.get_running_loop().time, later_pages(api)
        for _ in range(2):
            await write_elsewhere(api)
            written_at = clock()
            while clock() - informer.staleness() < written_at:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        assert later_pages(api) == pages
    long_watches = [
        r for r in api.faults.sent("WATCH", ConfigMap) if int(r.query["timeoutSeconds"]) > 3
    ]
    assert len(long_watches) == 1


# The proof for a large kind is a second old when it arrives, so its limit must be longer.
@pytest.mark.parametrize(("page_size", "limit"), [(500, 0.4), (2, 2)], ids=["small", "large"])
async def test_a_cache_is_stale_while_events_are_held_back(api, page_size, limit):
    async with running(api, page_size=page_size, max_staleness=limit) as informer:
        with api.faults.hold_watch(ConfigMap):
            await api.create(config_map("d"))
            await asyncio.sleep(limit + 0.01)  # Any proof from before the write is too old now.
            assert informer.stale
            fresh = asyncio.create_task(informer.until_fresh())
            # The server answers the checks, which must not pass for proof.
            checks = len(api.faults.sent("LIST", ConfigMap))
            await api.faults.until_sent("LIST", ConfigMap, checks + 2)
            assert not fresh.done()
            assert names(informer) == "abc"
        await fresh
        assert names(informer) == "abcd"


async def test_control_with_no_limit_a_cache_that_is_behind_counts_as_fresh(api):
    async with running(api, max_staleness=None) as informer:
        with api.faults.hold_watch(ConfigMap):
            await api.create(config_map("d"))
            await informer.until_fresh()
            assert names(informer) == "abc"


@SIZES
@pytest.mark.parametrize("catch_up", [True, False], ids=["caught up", "control"])
async def test_catching_up_shows_what_others_wrote(api, page_size, catch_up):
    async with running(api, page_size=page_size, labels="in=yes") as informer:
        await api.faults.silence_watch(ConfigMap)
        await api.delete(ConfigMap, "a")
        await api.patch(ConfigMap, "b", {"metadata": {"labels": None}})
        await api.create(config_map("d", labels={"in": "yes"}))
        await (informer.catch_up() if catch_up else informer.until_fresh())
        assert names(informer) == ("cd" if catch_up else "abc")


@SIZES
async def test_catching_up_passes_writes_that_bring_no_event(api, page_size):
    async with running(api, page_size=page_size, labels="in=yes") as informer:
        outside = await api.create(config_map("outside"))
        await write_elsewhere(api)
        await informer.catch_up()
        assert informer.store.has_reached(outside.metadata.resource_version)
        await api.patch(ConfigMap, "outside", {"metadata": {"labels": {"in": "yes"}}})
        await informer.catch_up()
        assert names(informer) == "abcoutside"


async def test_a_bookmark_skips_a_large_kind_the_relist_when_catching_up(embedded):
    async with running(embedded, page_size=2) as informer:
        pages = later_pages(embedded)
        await write_elsewhere(embedded)
        await informer.catch_up()
        assert later_pages(embedded) == pages


async def test_a_change_that_keeps_the_count_does_not_pass_the_snapshot(api):
    async with running(api) as informer:
        with api.faults.hold_watch(ConfigMap):
            edited = await api.patch(ConfigMap, "a", {"data": {"key": "new"}})
            await informer.catch_up()
            assert informer.store.get(edited.metadata.key).data == {"key": "new"}


async def test_events_that_a_snapshot_overtook_do_not_take_the_cache_back(api):
    async with running(api) as informer:
        changes = []
        informer.subscribe(changes.append)
        with api.faults.hold_watch(ConfigMap):
            await api.create(config_map("brief"))
            await api.delete(ConfigMap, "brief")
            await informer.catch_up()
        last = await api.create(config_map("d"))
        await informer.store.reach(last.metadata.resource_version)
    assert [change.key.name for change in changes] == list("abcd")


async def test_catching_up_outlasts_an_outage_and_never_takes_it_for_proof(api):
    async with running(api) as informer:
        with api.faults.outage() as outage:
            await api.create(config_map("d"))
            caught_up = asyncio.create_task(informer.catch_up())
            await outage.until_hit(4)
            assert not caught_up.done()
        await caught_up
        assert names(informer) == "abcd"


class Scripted:
    """A server at rest, whose lists answer only when the test lets them."""

    def __init__(self):
        self.lists = asyncio.Queue()

    async def pages(self, kind, **options):
        answer = asyncio.Event()
        self.lists.put_nowait(answer)
        await answer.wait()
        yield Listing(kind, "7", [])

    @asynccontextmanager
    async def watch(self, kind, **options):
        async def nothing():
            yield await asyncio.Future()

        yield nothing()


@pytest.mark.looptime
async def test_calls_share_a_read_but_never_one_that_began_before_them():
    server = Scripted()
    informer = Informer(server, ConfigMap, streaming=False)
    assert informer.staleness() == float("inf")
    run = asyncio.create_task(informer.run())
    first_list = await server.lists.get()
    callers = [asyncio.create_task(informer.catch_up()) for _ in range(10)]
    await asyncio.sleep(5)
    first_list.set()
    check = await server.lists.get()
    assert informer.staleness() == pytest.approx(5), "a list is as old as its request"
    assert not any(caller.done() for caller in callers)
    check.set()
    await asyncio.gather(*callers)
    assert server.lists.empty()
    run.cancel()
