"""Not in the contract suite: the etcd of `tools/real-cluster` is too old for streaming lists."""

import pytest

from tests.contract.plain_http import causes, named, version

STREAM = {
    "sendInitialEvents": "true",
    "resourceVersionMatch": "NotOlderThan",
    "allowWatchBookmarks": "true",
}


@pytest.mark.parametrize("since", ["", "0", "1"])
async def test_the_objects_come_first_then_a_marked_bookmark_then_the_changes(api, since):
    first = await api.create("configmaps", named("a", labels={"a": "b"}))
    unselected = await api.create("configmaps", named("b"))
    async with api.watch("configmaps", resourceVersion=since, labelSelector="a", **STREAM) as watch:
        assert await watch.next() == ("ADDED", first)
        event_type, end = await watch.next()
        assert (event_type, version(end)) == ("BOOKMARK", version(unselected))
        assert end["metadata"]["annotations"] == {"k8s.io/initial-events-end": "true"}
        changed = await api.patch("configmaps/a", {"data": {"a": "b"}})
        assert await watch.next() == ("MODIFIED", changed)


async def test_initial_events_can_be_turned_off(api):
    await api.create("configmaps", named("a"))
    async with api.watch("configmaps", **STREAM | {"sendInitialEvents": "false"}) as watch:
        later = await api.create("configmaps", named("b"))
        assert await watch.next() == ("ADDED", later)


async def test_a_future_version_is_an_error_event(api):
    async with api.watch("configmaps", resourceVersion=999, **STREAM) as watch:
        event_type, status = await watch.next()
    assert (event_type, status["code"]) == ("ERROR", 504)
    assert status["details"]["causes"][0]["reason"] == "ResourceVersionTooLarge"


async def test_it_needs_a_watch_and_a_version_match(api):
    assert causes(await api.get("pods", code=422, **STREAM)) == {"sendInitialEvents"}
    refusal = await api.get("pods", code=422, watch="true", sendInitialEvents="true")
    assert causes(refusal) == {"resourceVersionMatch"}


@pytest.mark.parametrize("server_options", [{"streaming_lists": False}])
async def test_it_can_be_turned_off(api):
    assert causes(await api.get("pods", code=422, watch="true", **STREAM)) == {"sendInitialEvents"}
