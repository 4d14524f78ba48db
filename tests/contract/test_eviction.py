"""No controller runs here, so each test writes its PDB's status itself."""

import pytest

from tests.contract.plain_http import named, pod

WEB = {"app": "web"}


async def add_pod(api, name="web", phase="Running", ready=True):
    await api.create("pods", pod(name, WEB, nodeName="node"))
    status = {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]}
    return await api.patch(f"pods/{name}/status", {"status": status})


async def add_pdb(api, name="web", healthy=2, desired=2, **spec):
    spec = {"selector": {"matchLabels": WEB}, "minAvailable": desired, **spec}
    await api.create("poddisruptionbudgets", named(name) | {"spec": spec})
    status = {"observedGeneration": 1, "currentHealthy": healthy, "desiredHealthy": desired}
    status["disruptionsAllowed"] = max(healthy - desired, 0)
    return await api.patch(f"poddisruptionbudgets/{name}/status", {"status": status})


async def evict(api, name="web", code=201, **options):
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "deleteOptions": options}
    return await api.create(f"pods/{name}/eviction", body | named(name), code)


async def is_terminating(api, name="web"):
    return "deletionTimestamp" in (await api.get(f"pods/{name}"))["metadata"]


async def test_an_eviction_marks_the_pod_and_deletes_it(api):
    before = (await add_pod(api))["metadata"]
    preconditions = {name: before[name] for name in ("uid", "resourceVersion")}
    answer = await evict(api, gracePeriodSeconds=7, preconditions=preconditions)
    assert (answer["kind"], answer["status"]) == ("Status", "Success")
    after = await api.get("pods/web")
    assert after["metadata"]["deletionGracePeriodSeconds"] == 7
    reasons = {each["type"]: each.get("reason") for each in after["status"]["conditions"]}
    assert reasons["DisruptionTarget"] == "EvictionByEvictionAPI"


async def test_an_eviction_uses_up_one_allowed_disruption(api):
    await add_pdb(api, healthy=3)
    for name in ("a", "b"):
        await add_pod(api, name)
    await evict(api, "a")
    await evict(api, "a")  # It is terminating, so this costs nothing.
    refusal = await evict(api, "b", 429)
    assert refusal["reason"] == "TooManyRequests"
    assert "retryAfterSeconds" not in refusal["details"]
    [cause] = refusal["details"]["causes"]
    assert cause["reason"] == "DisruptionBudget"
    assert cause["message"].startswith("The disruption budget web ")
    assert [await is_terminating(api, name) for name in ("a", "b")] == [True, False]
    status = (await api.get("poddisruptionbudgets/web"))["status"]
    assert (status["disruptionsAllowed"], list(status["disruptedPods"])) == (0, ["a"])
    assert [(c["status"], c["reason"]) for c in status["conditions"]] == [
        ("False", "InsufficientPods")
    ]
    await api.delete("pods/b")  # A PDB does not limit a plain delete.


async def test_a_pdb_whose_status_is_out_of_date_allows_nothing(api):
    await add_pod(api)
    await add_pdb(api, healthy=3)
    await api.patch("poddisruptionbudgets/web", {"spec": {"minAvailable": 1}})
    async with api.session.post(api.path("pods/web/eviction"), json=named("web")) as response:
        assert (response.status, response.headers["Retry-After"]) == (429, "10")


@pytest.mark.parametrize(
    ("state", "budget", "code"),
    [
        ({"phase": "Pending"}, {}, 201),
        ({"phase": "Succeeded"}, {}, 201),
        ({"ready": False}, {}, 201),
        ({"ready": False}, {"healthy": 1}, 429),
        ({"ready": False}, {"healthy": 0, "desired": 0}, 429),
        ({"ready": False}, {"healthy": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"}, 201),
        ({}, {"unhealthyPodEvictionPolicy": "AlwaysAllow"}, 429),
        ({}, {"selector": None}, 201),
        ({}, {"selector": {}}, 429),
        ({}, {"selector": {"matchLabels": {"app": "other"}}}, 201),
    ],
)
async def test_which_pods_a_pdb_with_no_allowed_disruptions_protects(api, state, budget, code):
    await add_pod(api, **state)
    before = await add_pdb(api, **budget)
    await evict(api, code=code)
    assert await api.get("poddisruptionbudgets/web") == before


async def test_a_pod_with_two_pdbs_cannot_be_evicted(api):
    await add_pod(api)
    for name in ("a", "b"):
        await add_pdb(api, name, healthy=3)
    assert "more than one PodDisruptionBudget" in (await evict(api, code=500))["message"]
    assert not await is_terminating(api)


async def test_a_dry_run_changes_nothing(api):
    before = [await add_pod(api), await add_pdb(api, healthy=3)]
    await evict(api, dryRun=["All"])
    await api.create("pods/web/eviction", named("web"), dryRun="All")
    assert [await api.get("pods/web"), await api.get("poddisruptionbudgets/web")] == before


async def test_only_the_pod_that_is_named_is_evicted(api):
    before = await add_pod(api)
    await evict(api, "other", 404)
    await evict(api, code=409, preconditions={"uid": "other"})
    await api.create("pods/web/eviction", named("other"), 400)
    await api.get("pods/web/eviction", code=405)
    assert await api.get("pods/web") == before
