"""Versions that go back or are no numbers, and objects that do not fit their model."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from msgspec import field

from lagproof.kube import ConfigMap, Key, Model, Object
from lagproof.runtime import Informer, MalformedVersion, freshness_checker, listwatch, reflector
from lagproof.runtime.store import UnfitObject
from tests.support.objects import config_map

AHEAD = 1_000_000


def informer_on(api, kind=ConfigMap, **options):
    return Informer(api.lagging, kind, namespace=api.namespace, **options)


def names(informer):
    return "".join(sorted(each.metadata.name for each in informer.store.entries()))


@asynccontextmanager
async def restored(api, **options):
    """An informer that holds "a" and "b", and a server that is back at a lower version and "a"."""
    informer, rewinds = informer_on(api, streaming=False, **options), asyncio.Queue()
    informer.on_rewind(lambda: rewinds.put_nowait(names(informer)))
    for name in "ab":
        await api.create(config_map(name))
    lost_history = api.faults.rewrite_versions(ConfigMap, lambda old: str(int(old) + AHEAD))
    async with asyncio.timeout(30), informer.running():
        await api.faults.until_sent("WATCH", ConfigMap)
        with api.faults.hold_watch(ConfigMap):
            await api.delete(ConfigMap, "b")
            lost_history.close()
            yield informer, rewinds


async def test_a_rewind_is_noticed_before_a_broken_watch_resumes(api):
    async with restored(api) as (informer, rewinds):
        await api.faults.cut_watch(ConfigMap)
        assert await rewinds.get() == "a"
        assert int(informer.store.resource_version) < AHEAD
    assert all(
        int(r.query["resourceVersion"]) < AHEAD for r in api.faults.sent("WATCH", ConfigMap)[1:]
    )


async def test_control_a_watch_that_resumes_unchecked_waits_in_the_future(api, monkeypatch):
    async def never_behind(self):
        return 2 * AHEAD

    monkeypatch.setattr(listwatch.ListWatch, "head", never_behind)
    async with restored(api) as (informer, rewinds):
        await api.faults.cut_watch(ConfigMap)
        await api.faults.until_sent("WATCH", ConfigMap, 2)
        assert int(api.faults.sent("WATCH", ConfigMap)[1].query["resourceVersion"]) > AHEAD
        assert names(informer) == "ab"
        assert rewinds.empty()


async def test_a_rewind_under_an_open_watch_is_noticed_by_the_next_check(api):
    async with restored(api, max_staleness=0.4) as (_, rewinds):
        assert await rewinds.get() == "a"


@pytest.mark.parametrize("protected", [True, False], ids=["protected", "control"])
async def test_a_version_from_a_lost_history_does_not_count_as_caught_up(
    api, protected, monkeypatch
):
    async def trusting(self, hurried):
        return await self._listwatch.head(), None

    if not protected:
        monkeypatch.setattr(freshness_checker.FreshnessChecker, "_read", trusting)
    async with restored(api) as (informer, _):
        await informer.catch_up()
        assert names(informer) == ("a" if protected else "ab")


async def test_a_rewound_cache_is_stale_until_it_has_been_listed_again(api):
    async with restored(api) as (informer, rewinds):
        with api.faults.refuse("LIST", ConfigMap, 503, lambda query: query["limit"] != "1") as no:
            await api.faults.cut_watch(ConfigMap)
            await no.until_hit()
            assert informer.stale
        await informer.until_fresh()
        assert rewinds.get_nowait() == "a"


@pytest.mark.parametrize("shown", ["1", "0", "", "v2", "9" * 5000], ids=lambda shown: shown[:3])
async def test_an_event_with_a_bad_version_is_not_applied_and_causes_a_relist(api, shown, caplog):
    informer, versions = informer_on(api), []
    informer.subscribe(lambda change: versions.append(change.metadata[-1].resource_version))
    async with asyncio.timeout(30), informer.running():
        # With the list held back, only the event is rewritten.
        with (
            api.faults.hold_request("LIST", ConfigMap) as relist,
            api.faults.rewrite_versions(ConfigMap, lambda _: shown),
        ):
            written = await api.create(config_map("a"))
            await relist.until_hit()
        await informer.store.reach(written.metadata.resource_version)
    assert versions == [written.metadata.resource_version]
    assert ("went back" if shown == "1" else "cannot be compared") in caplog.text


async def test_control_an_event_whose_version_is_believed_takes_the_store_back(api):
    async with informer_on(api).running() as informer:
        store = informer.store
    watch = api.lagging.watch(
        ConfigMap, namespace=api.namespace, resource_version=store.resource_version
    )
    async with watch as events:
        with api.faults.rewrite_versions(ConfigMap, lambda _: "1"):
            written = await api.create(config_map("a"))
            store.put(reflector.Entry.parse(ConfigMap, (await anext(events)).raw))
    assert not store.has_reached(written.metadata.resource_version), "its writer would stall"


async def test_a_kind_whose_versions_are_no_numbers_is_refused_at_the_start(api):
    with (
        api.faults.rewrite_versions(ConfigMap, lambda version: f"v{version}"),
        pytest.raises(MalformedVersion, match=r"'v\d+' cannot be compared"),
    ):
        async with informer_on(api).running():
            pytest.fail("the block ran with a cache that cannot be checked")


class Settings(Model):
    size: int = 0  # The values of a ConfigMap are strings, so one that has a size does not fit.


class Sized(Object, kw_only=True):
    resource = ConfigMap.resource

    data: Settings = field(default_factory=Settings)


async def follow_past_an_undecodable_object(api):
    await api.create(config_map("a", size="large"))
    informer = informer_on(api, Sized, indexes={"size": lambda entry: [entry.decode().data.size]})
    received = []
    informer.subscribe(lambda change: received.append(change.new and change.new.metadata.name))
    async with asyncio.timeout(30), informer.running():
        await api.create(config_map("b", size="small"))
        await api.delete(ConfigMap, "b")
        await informer.store.reach((await api.create(config_map("c"))).metadata.resource_version)
    return informer, received


async def test_an_object_that_does_not_fit_its_model_stops_only_its_own_readers(api, caplog):
    informer, received = await follow_past_an_undecodable_object(api)
    assert received == [None, "c"]
    assert names(informer) == "ac", "leaving it out would pass for its deletion"
    assert [entry.metadata.name for entry in informer.store.indexed("size", 0)] == ["c"]
    with pytest.raises(UnfitObject, match=r"/a does not fit the model Sized.*data\.size"):
        informer.store.get(Key(api.namespace, "a"))
    assert "/b does not fit the model Sized" in caplog.text


async def test_control_an_undecodable_object_takes_an_unguarded_informer_down(api, monkeypatch):
    monkeypatch.setattr(reflector, "notify", lambda subscriber, change: subscriber(change))
    with pytest.raises(UnfitObject):
        await follow_past_an_undecodable_object(api)
