import pytest

from tests.contract.plain_http import HOLD, name, named, version


@pytest.fixture
def api(collecting_api):
    return collecting_api


def reference(owner, **flags):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "name": name(owner),
        "uid": owner["metadata"]["uid"],
        **flags,
    }


async def make(api, name, *owners, blocking=False, **metadata):
    references = [reference(owner, blockOwnerDeletion=blocking) for owner in owners]
    return await api.create("configmaps", named(name, ownerReferences=references, **metadata))


async def collector_has_seen_all(api):
    """The real collector works in order, so it has caught up once it deletes a new orphan."""
    stray = await make(api, "stray", named("absent", uid="00000000-0000-0000-0000-000000000000"))
    await api.gone("configmaps", stray)


def is_terminating(_, obj):
    return "deletionTimestamp" in obj["metadata"]


async def test_background_deletion_removes_the_owner_first_and_cascades(api):
    owner = await make(api, "owner")
    child = await make(api, "child", owner)
    grandchild = await make(api, "grandchild", child)
    await api.delete("configmaps/owner")
    order = [int(version(await api.gone("configmaps", obj))) for obj in (owner, child, grandchild)]
    assert order == sorted(order)


async def test_a_new_owner_of_the_same_name_does_not_keep_the_dependents(api):
    former = await make(api, "owner")
    await api.delete("configmaps/owner")
    await make(api, "owner")
    child = await make(api, "child", former)
    assert name(await api.gone("configmaps", child)) == "child"


async def test_a_second_owner_keeps_a_dependent(api):
    first, second = await make(api, "first"), await make(api, "second")
    child = await make(api, "child", first, second)
    await api.delete("configmaps/first")
    kept = await api.until("configmaps", child, lambda *_: True)
    assert [owner["name"] for owner in kept["metadata"]["ownerReferences"]] == ["second"]


async def test_foreground_deletion_waits_for_blocking_dependents_only(api):
    owner = await make(api, "owner")
    child = await make(api, "child", owner, blocking=True)
    grandchild = await make(api, "grandchild", child, blocking=True, finalizers=[HOLD])
    bystander = await make(api, "bystander", owner, finalizers=[HOLD])
    await collector_has_seen_all(api)
    answer = await api.delete("configmaps/owner", {"propagationPolicy": "Foreground"})
    assert answer["metadata"]["finalizers"] == ["foregroundDeletion"]
    for held in (grandchild, bystander):
        await api.until("configmaps", held, is_terminating)
    assert {"owner", "child"} <= set(await api.names("configmaps"))

    await api.patch("configmaps/grandchild", named("grandchild", finalizers=None))
    order = [int(version(await api.gone("configmaps", obj))) for obj in (grandchild, child, owner)]
    assert order == sorted(order)
    assert "bystander" in await api.names("configmaps")


async def test_foreground_deletion_gets_through_a_cycle(api):
    first = await make(api, "first")
    second = await make(api, "second", first, blocking=True)
    await api.patch(
        "configmaps/first",
        named("first", ownerReferences=[reference(second, blockOwnerDeletion=True)]),
    )
    await collector_has_seen_all(api)
    await api.delete("configmaps/first", {"propagationPolicy": "Foreground"})
    assert [name(await api.gone("configmaps", obj)) for obj in (first, second)] == [
        "first",
        "second",
    ]


async def test_orphaning_keeps_dependents_and_drops_their_reference(api):
    owner = await make(api, "owner")
    await make(api, "child", owner)
    await collector_has_seen_all(api)
    answer = await api.delete("configmaps/owner", propagationPolicy="Orphan")
    assert answer["metadata"]["finalizers"] == ["orphan"]
    await api.gone("configmaps", owner)
    assert "ownerReferences" not in (await api.get("configmaps/child"))["metadata"]


async def test_a_deleted_namespace_is_emptied_and_then_removed(api):
    held = await make(api, "held", finalizers=[HOLD])
    namespace = await api.delete(f"/api/v1/namespaces/{api.namespace}")
    assert namespace["status"]["phase"] == "Terminating"
    await api.until("configmaps", held, is_terminating)
    status = await api.create("configmaps", named("late"), 403)
    assert status["details"]["causes"][0]["reason"] == "NamespaceTerminating"
    await api.patch("configmaps/held", named("held", finalizers=None))
    await api.gone("/api/v1/namespaces", namespace)
