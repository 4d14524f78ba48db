"""What a real server does only after minutes: compaction and periodic bookmarks."""

import json

import pytest

from tests.contract.plain_http import name, named, version


@pytest.fixture
def server_options():
    return {"history": 3, "bookmark_interval": 0.01}


async def make(api, names):
    return [await api.create("configmaps", named(each)) for each in names]


async def test_a_watch_from_a_compacted_version_gets_an_error_event(api):
    forgotten, oldest, *_ = await make(api, "abcde")
    async with api.watch("configmaps", forgotten) as watch:
        event_type, status = await watch.next()
        assert (event_type, status["code"], status["reason"]) == ("ERROR", 410, "Expired")
        assert await watch.next() is None
    async with api.watch("configmaps", oldest) as watch:
        assert [name((await watch.next())[1]) for _ in range(3)] == list("cde")


async def test_writes_to_one_kind_do_not_expire_a_watch_of_another(api):
    start = await api.get("secrets")
    await make(api, "abcde")
    made = await api.create("secrets", named("a"))
    async with api.watch("secrets", start) as watch:
        assert await watch.next() == ("ADDED", made)


async def test_a_continue_token_expires(api):
    await make(api, "ab")
    token = (await api.get("configmaps", limit=1))["metadata"]["continue"]
    await make(api, "cdef")
    assert (await api.get("configmaps", code=410, **{"continue": token}))["reason"] == "Expired"


async def test_bookmarks_keep_up_with_writes_to_other_kinds(api):
    async with api.watch("secrets", allowWatchBookmarks="true") as watch:
        (made,) = await make(api, "a")
        while version((event := await watch.next())[1]) != version(made):
            pass
    assert event[0] == "BOOKMARK"


async def test_a_watch_from_a_future_version_is_silent_until_then(api):
    future = int(version(await api.get("configmaps"))) + 1
    async with api.watch("configmaps", resourceVersion=future) as watch:
        _, second = await make(api, "ab")
        assert await watch.next() == ("ADDED", second)


async def test_a_watcher_that_does_not_read_is_dropped_rather_than_buffered_for(api):
    start = await api.create("configmaps", named("a") | {"data": {"big": "x" * 10**6}})
    writes = 60  # Far more megabytes than a socket holds.
    async with api.watch("configmaps", start) as watch:
        for index in range(writes):
            await api.patch("configmaps/a", {"data": {"n": str(index)}})
        *seen, last = map(json.loads, (await watch.response.read()).splitlines())
    assert (last["type"], last["object"]["code"]) == ("ERROR", 410)
    assert [int(event["object"]["data"]["n"]) for event in seen] == list(range(len(seen)))
    assert len(seen) < writes
