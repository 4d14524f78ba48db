import asyncio
import itertools
import json
import random
from contextlib import ExitStack, asynccontextmanager

import pytest

from harness.api import connect
from lagproof.apiserver import ApiServer
from lagproof.kube import (
    ApiError,
    ConfigMap,
    Forbidden,
    Key,
    Listing,
    Namespace,
    ObjectMeta,
    Status,
    TransportError,
    WatchEvent,
)
from lagproof.runtime import Informer, timing
from tests.support.objects import config_map


def informer_on(api, **options):
    return Informer(api.lagging, ConfigMap, namespace=api.namespace, **options)


def names(informer):
    return sorted(each.metadata.name for each in informer.store.entries())


def fills(api):
    """The requests that fetched the whole kind, as opposed to its version."""
    pages = [r for r in api.faults.sent("LIST", ConfigMap) if r.query["limit"] != "1"]
    streams = [r for r in api.faults.sent("WATCH", ConfigMap) if "sendInitialEvents" in r.query]
    return [r for r in pages + streams if r.status == 200 and "continue" not in r.query]


async def reach(informer, written):
    await asyncio.wait_for(informer.store.reach(written.metadata.resource_version), 20)


async def test_it_lists_in_pages_and_then_follows_its_selector(api):
    for name in "abc":
        await api.create(config_map(name, labels={"in": "yes"}))
    informer, changes = informer_on(api, labels="in=yes", page_size=2, streaming=False), []
    async with informer.running():
        assert names(informer) == ["a", "b", "c"]
        informer.subscribe(changes.append)
        await api.patch(ConfigMap, "a", {"metadata": {"labels": None}})
        await reach(informer, await api.patch(ConfigMap, "b", {"data": {"key": "1"}}))
    assert [(c.key.name, c.old and c.old.data, c.new and c.new.data) for c in changes] == [
        *((name, None, {}) for name in "abc"),
        ("a", {}, None),
        ("b", {}, {"key": "1"}),
    ]


async def test_an_expired_watch_is_fixed_by_one_atomic_relist(api):
    await api.create(config_map("gone"))
    informer, views = informer_on(api, page_size=1), []
    async with informer.running():
        informer.subscribe(
            lambda _: views.append((names(informer), informer.store.resource_version))
        )
        views.clear()
        with api.faults.hold_watch(ConfigMap):
            await api.delete(ConfigMap, "gone")
            await api.create(config_map("a"))
            last = await api.create(config_map("b"))
            await api.faults.expire_watch(ConfigMap)
            await reach(informer, last)
    assert views == [(["a", "b"], informer.store.resource_version)] * 3


async def test_a_broken_connection_resumes_without_a_relist(api):
    async with informer_on(api, streaming=False).running() as informer:
        with api.faults.hold_watch(ConfigMap):
            missed = await api.create(config_map("a"))
            await api.faults.cut_watch(ConfigMap)
            await api.faults.until_sent("WATCH", ConfigMap, 2)
        await reach(informer, missed)
    assert names(informer) == ["a"]
    assert len(fills(api)) == 1


async def test_a_bookmark_advances_the_store_and_reaches_no_subscriber():
    async with (
        ApiServer(bookmark_interval=0.01) as server,
        connect(server.url, server.token) as api,
    ):
        informer, changes = informer_on(api, labels="in=yes"), []
        informer.subscribe(changes.append)
        async with informer.running():
            await reach(informer, await api.create(config_map("outside")))
    assert changes == names(informer) == []


async def test_an_expired_page_falls_back_to_larger_pages(embedded):
    for name in "abc":
        await embedded.create(config_map(name))
    with embedded.faults.refuse("LIST", ConfigMap, 410, when=lambda query: "continue" in query):
        async with informer_on(embedded, page_size=2, streaming=False).running() as informer:
            assert names(informer) == ["a", "b", "c"]


async def test_a_refused_first_list_is_raised(embedded):
    with (
        embedded.faults.refuse("WATCH", ConfigMap, 403),
        embedded.faults.refuse("LIST", ConfigMap, 403),
        pytest.raises(Forbidden),
    ):
        async with informer_on(embedded).running():
            pytest.fail("the block ran with an empty cache")


async def test_a_later_refusal_is_logged_and_retried(embedded, caplog):
    async with informer_on(embedded).running() as informer:
        with embedded.faults.refuse("LIST", ConfigMap, 403):
            await embedded.faults.expire_watch(ConfigMap)
            await embedded.faults.until_sent("LIST", ConfigMap, 2)
        await reach(informer, await embedded.create(config_map("a")))
    assert "watching configmaps: refused by the test" in caplog.text


@pytest.mark.parametrize("error", [ZeroDivisionError, TransportError])
async def test_a_failing_subscriber_interrupts_the_block(embedded, error):
    def fail(change):
        raise error

    informer = informer_on(embedded)
    informer.subscribe(fail)

    async def wait_for_ever():
        async with informer.running():
            await embedded.create(config_map("a"))
            await asyncio.Event().wait()

    with pytest.raises(error):
        await wait_for_ever()


@pytest.mark.looptime
async def test_an_outage_is_met_with_growing_jittered_pauses():
    attempts = []

    class Unreachable:
        def pages(self, *args, **options):
            attempts.append(asyncio.get_running_loop().time())
            raise TransportError("no route")

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(Informer(Unreachable(), ConfigMap, streaming=False).run(), 600)
    pauses = [later - earlier for earlier, later in itertools.pairwise(attempts)]
    assert sum(at < 5 for at in attempts) <= 5
    assert all(30 <= pause <= 60 for pause in pauses[8:])
    assert len(set(pauses[8:])) > 1


async def test_a_streaming_list_and_the_changes_after_it_take_one_request(embedded):
    for name in "ab":
        await embedded.create(config_map(name))
    async with informer_on(embedded).running() as informer:
        assert names(informer) == ["a", "b"]
        await reach(informer, await embedded.create(config_map("c")))
    assert [request.verb for request in embedded.faults.requests] == ["WATCH"]


async def test_a_refused_streaming_list_falls_back_to_pages(api):
    await api.create(config_map("a"))
    with api.faults.refuse("WATCH", ConfigMap, 422, lambda query: "sendInitialEvents" in query):
        async with informer_on(api).running() as informer:
            assert names(informer) == ["a"]
            await reach(informer, await api.create(config_map("b")))
    assert [request.verb for request in fills(api)] == ["LIST"]


def source(name, version):
    return json.dumps(
        {"metadata": {"name": name, "uid": name, "resourceVersion": version}}
    ).encode()


@pytest.mark.looptime
@pytest.mark.parametrize("ending", ["error event", "close", "silence"])
async def test_a_streaming_list_that_is_not_completed_leaves_no_trace(ending):
    class Unfinished:
        @asynccontextmanager
        async def watch(self, kind, *, initial_events, **options):
            async def events():
                if initial_events:
                    yield WatchEvent(kind, "ADDED", source("half", "3"))
                    yield WatchEvent(kind, "BOOKMARK", source("", "4"))
                    if ending == "error event":
                        raise ApiError(Status(500, "InternalError", "the storage is too old"))
                    if ending == "close":
                        return
                await asyncio.Event().wait()

            yield events()

        async def pages(self, kind, **options):
            yield Listing(kind, "7", [source("whole", "5")])

    informer, changes = Informer(Unfinished(), ConfigMap), []
    informer.subscribe(changes.append)
    async with informer.running():
        assert [change.key.name for change in changes] == names(informer) == ["whole"]
        assert informer.store.resource_version == "7"


@pytest.mark.parametrize("streaming", [True, False])
async def test_the_first_list_is_a_consistent_read(api, streaming):
    async with api.faults.serve_old_list(ConfigMap):
        await api.create(config_map("recent"))
        async with informer_on(api, streaming=streaming).running() as informer:
            assert names(informer) == ["recent"]
    assert not any("resourceVersion" in request.query for request in fills(api))


async def test_several_namespaces_share_a_store_and_keep_their_own_versions(api):
    other, unwatched = f"{api.namespace}-other", f"{api.namespace}-unwatched"
    for name in (other, unwatched):
        await api.client.create(Namespace(metadata=ObjectMeta(name)))
        await api.client.create(config_map("a"), namespace=name)
    indexes = {"name": lambda entry: [entry.metadata.name]}
    informer = Informer(api.lagging, ConfigMap, namespace=[api.namespace, other], indexes=indexes)
    async with informer.running(), asyncio.timeout(20):
        store = informer.store
        version = (await api.create(config_map("a"))).metadata.resource_version
        await store.reach(version, namespace=api.namespace)
        assert not store.has_reached(version), "the quiet namespace has sent no event"
        await informer.catch_up()
        assert store.has_reached(version)
    assert [e.metadata.namespace for e in store.indexed("name", "a")] == [api.namespace, other]
    assert store.get(Key(other, "a"))
    assert store.get(Key(unwatched, "a")) is None


async def test_a_long_relist_lets_others_run_and_shows_them_no_mixture(embedded, monkeypatch):
    monkeypatch.setattr(timing, "_SLICE", 0)
    for number in range(40):
        await embedded.create(config_map(f"old-{number}"))
    informer, told, late, views = informer_on(embedded), [], [], []
    async with informer.running(), asyncio.timeout(20):
        before = (40, informer.store.resource_version)
        informer.subscribe(told.append)
        told.clear()
        with embedded.faults.hold_watch(ConfigMap):
            for number in range(60):
                last = await embedded.create(config_map(f"new-{number}"))
            informer.request_relist()
            while len(told) < 60:
                views.append((len(informer.store), informer.store.resource_version))
                if told and not late:
                    informer.subscribe(late.append)
                await asyncio.sleep(0)
    assert set(views) == {before, (100, last.metadata.resource_version)}
    assert len(late) == 100, "a late subscriber gets each object once"


async def test_a_relist_tells_nothing_of_objects_that_came_by_watch_and_are_unchanged(api):
    informer, changes = informer_on(api), []
    informer.subscribe(changes.append)
    async with informer.running():
        await reach(informer, await api.create(config_map("a", key="<1>")))
        with api.faults.hold_watch(ConfigMap):
            last = await api.create(config_map("b"))
            informer.request_relist()
            await reach(informer, last)
    assert [change.key.name for change in changes] == ["a", "b"]


async def test_it_runs_once_at_a_time_and_can_run_again(embedded):
    informer = informer_on(embedded)
    async with informer.running():
        with pytest.raises(RuntimeError, match="running already"):
            await informer.run()
    await embedded.create(config_map("a"))
    async with informer.running():
        assert names(informer) == ["a"]


@pytest.mark.parametrize(
    "options", [{"namespace": ""}, {"namespace": []}, {"page_size": 0}, {"max_staleness": 0}]
)
def test_an_invalid_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Informer(None, ConfigMap, **options)


@pytest.mark.parametrize("seed", range(10))
async def test_under_random_faults_its_changes_add_up_to_the_servers_state(
    embedded, seed, monkeypatch
):
    monkeypatch.setattr(timing, "_LONGEST_PAUSE", 0.01)
    api, chance = embedded, random.Random(seed)
    informer, replica, existing = informer_on(api, labels="in=yes", max_staleness=0.1), {}, set()

    def follow(change):
        assert (change.key in replica) == (change.old is not None)
        replica.pop(change.key, None)
        if change.new:
            replica[change.key] = change.new.metadata.resource_version

    async def write():
        name, labels = chance.choice("abcd"), {"in": chance.choice(["yes", "yes", "no"])}
        if name not in existing:
            existing.add(name)
            await api.create(config_map(name, labels=labels))
        elif chance.random() < 0.4:
            existing.remove(name)
            await api.delete(ConfigMap, name)
        else:
            patch = {"metadata": {"labels": labels}, "data": {"key": str(chance.random())}}
            await api.patch(ConfigMap, name, patch)

    faults = [
        lambda: api.faults.hold_watch(ConfigMap),
        lambda: api.faults.delay_watch(ConfigMap, 0.01),
        lambda: api.faults.drop_reply("LIST", ConfigMap),
        api.faults.outage,
    ]
    informer.subscribe(follow)
    async with informer.running(), asyncio.timeout(60):
        for _ in range(8):
            with ExitStack() as opened:
                for _ in range(8):
                    await write()
                    if (roll := chance.random()) < 0.2:
                        opened.enter_context(chance.choice(faults)())
                    elif roll < 0.25:
                        await api.faults.restart()
                    elif roll < 0.3:
                        informer.request_relist()
            await informer.catch_up()
            stored = [each.metadata for each in await api.list(ConfigMap, labels="in=yes")]
            assert replica == {meta.key: meta.resource_version for meta in stored}
