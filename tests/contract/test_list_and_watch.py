import pytest

from tests.contract.plain_http import name, named, pod, version

LABELS = {"a": {"app": "web", "n": "1"}, "b": {"app": "db", "n": "5"}, "c": {"app": ""}, "d": {}}


async def test_a_list_is_sorted_and_its_items_have_no_kind(api):
    for each in "ba":
        last = await api.create("configmaps", named(each))
    listed = await api.get("configmaps")
    assert (listed["kind"], listed["apiVersion"]) == ("ConfigMapList", "v1")
    assert [name(item) for item in listed["items"]] == ["a", "b"]
    assert "kind" not in listed["items"][0]
    assert int(version(listed)) >= int(version(last))


async def test_label_selectors(api):
    for each, labels in LABELS.items():
        await api.create("configmaps", named(each, labels=labels))
    expected = {
        "": "abcd",
        "app=web": "a",
        "app == web": "a",
        "app=": "c",
        "app!=web": "bcd",
        "app": "abc",
        "!app": "d",
        "app in (web, db)": "ab",
        "app notin (web,db),app": "c",
        "app in (web,db),n>1": "b",
        "n<5": "a",
    }
    found = {text: "".join(await api.names("configmaps", labelSelector=text)) for text in expected}
    assert found == expected


@pytest.mark.parametrize(
    "query",
    [
        *(
            {"labelSelector": text}
            for text in ("a in b", "a in (b", "=b", "a=b c", "!a=b", "a>b", "a,", ",a")
        ),
        {"fieldSelector": "metadata.name"},
        {"fieldSelector": "spec.colour=red"},
        {"continue": "nonsense"},
        {"limit": "many"},
    ],
    ids=str,
)
async def test_unreadable_list_options_are_a_bad_request(api, query):
    assert (await api.get("pods", code=400, **query))["reason"] == "BadRequest"


async def test_field_selectors_within_and_across_namespaces(api):
    node = f"node-of-{api.namespace}"
    await api.create("pods", pod("bound", nodeName=node))
    await api.create("pods", pod("free"))
    assert await api.names("pods", fieldSelector="spec.nodeName=") == ["free"]
    assert await api.names("pods", fieldSelector="spec.nodeName!=,status.phase=Pending") == [
        "bound"
    ]
    assert await api.names("/api/v1/pods", fieldSelector=f"spec.nodeName={node}") == ["bound"]
    elsewhere = "/api/v1/namespaces/kube-system/pods"
    assert await api.names(elsewhere, fieldSelector=f"spec.nodeName={node}") == []


async def test_all_pages_come_from_one_snapshot(api):
    for each in "abcd":
        await api.create("configmaps", named(each))
    first = await api.get("configmaps", limit=2)
    assert first["metadata"]["remainingItemCount"] == 2
    await api.delete("configmaps/c")
    await api.patch("configmaps/d", {"data": {"late": "yes"}})
    await api.create("configmaps", named("e"))

    second = await api.get("configmaps", limit=2, **{"continue": first["metadata"]["continue"]})
    assert [name(item) for item in first["items"] + second["items"]] == list("abcd")
    assert "data" not in second["items"][1]
    assert second["metadata"] == {"resourceVersion": version(first)}


async def test_a_list_can_ask_for_an_exact_or_a_lowest_version(api):
    first = await api.create("configmaps", named("a"))
    second = await api.create("configmaps", named("b"))
    exact = {"resourceVersion": version(first), "resourceVersionMatch": "Exact"}
    assert await api.names("configmaps", **exact) == ["a"]
    lowest = {"resourceVersion": version(second), "resourceVersionMatch": "NotOlderThan"}
    assert await api.names("configmaps", **lowest) == ["a", "b"]
    await api.get("configmaps", code=422, resourceVersionMatch="Exact")


async def test_a_list_at_a_future_version_is_a_timeout(api):
    status = await api.get("configmaps", code=504, resourceVersion=str(10**12))
    assert status["details"]["causes"][0]["reason"] == "ResourceVersionTooLarge"


async def test_a_watch_replays_what_followed_its_version_and_then_goes_on(api):
    start = await api.create("configmaps", named("before"))
    made = await api.create("configmaps", named("a"))
    changed = await api.patch("configmaps/a", {"data": {"k": "v"}})
    async with api.watch("configmaps", start) as watch:
        assert await watch.next() == ("ADDED", made)
        assert await watch.next() == ("MODIFIED", changed)
        await api.delete("configmaps/a")
        event_type, last = await watch.next()
    assert (event_type, last["data"]) == ("DELETED", {"k": "v"})
    assert int(version(last)) > int(version(changed))


async def test_a_watch_without_a_version_starts_with_what_exists(api):
    await api.create("configmaps", named("a"))
    current = await api.patch("configmaps/a", {"data": {"k": "v"}})
    # Without this the real server's cache might not hold the patch yet.
    await api.get("configmaps", resourceVersion=version(current))
    async with api.watch("configmaps") as watch:
        assert await watch.next() == ("ADDED", current)
        later = await api.create("configmaps", named("b"))
        assert await watch.next() == ("ADDED", later)


async def test_entering_and_leaving_a_selector_look_like_adding_and_deleting(api):
    outside = await api.create("configmaps", named("a"))
    async with api.watch("configmaps", outside, labelSelector="app=web") as watch:
        await api.patch("configmaps/a", {"data": {"unseen": "yes"}})
        inside = await api.patch("configmaps/a", {"metadata": {"labels": {"app": "web"}}})
        left = await api.patch("configmaps/a", {"metadata": {"labels": {"app": "db"}}})
        assert await watch.next() == ("ADDED", inside)
        inside["metadata"]["resourceVersion"] = version(left)
        assert await watch.next() == ("DELETED", inside)


async def test_a_nodes_watch_sees_a_pod_when_it_is_bound(api):
    made = await api.create("pods", pod())
    async with api.watch(
        "/api/v1/pods", made, fieldSelector=f"spec.nodeName={api.namespace}"
    ) as watch:
        await api.create("pods/web/binding", named("web") | {"target": {"name": api.namespace}})
        assert await watch.next() == ("ADDED", await api.get("pods/web"))


async def test_a_bookmark_before_the_timeout_passes_unselected_writes(api):
    query = {"labelSelector": "none", "allowWatchBookmarks": "true", "timeoutSeconds": 4}
    # Kubernetes may skip a bookmark, and on a busy machine one may come before the write.
    for attempt in range(5):
        async with api.watch("configmaps", await api.get("configmaps"), **query) as watch:
            unselected = await api.create("configmaps", named(f"c{attempt}"))
            event = await watch.next()
        if event and int(version(event[1])) >= int(version(unselected)):
            break
    else:
        pytest.fail("no bookmark passed the write")
    assert (event[0], event[1]["kind"]) == ("BOOKMARK", "ConfigMap")


async def test_a_watch_ends_cleanly_at_its_timeout(api):
    start = await api.create("configmaps", named("a"))
    async with api.watch("configmaps", start, timeoutSeconds=1) as watch:
        assert await watch.next() is None
