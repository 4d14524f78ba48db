"""Server-side apply, and the managedFields that every write keeps up."""

import pytest

from tests.contract.plain_http import (
    APPLY,
    STRATEGIC,
    causes,
    named,
    owners,
    service,
    version,
    workload,
)

MAP, WEB = "configmaps/a", "deployments/web"


def config_map(**data):
    return named("a") | {"apiVersion": "v1", "kind": "ConfigMap", "data": data}


def deployment(**spec):
    return workload(**spec) | {"apiVersion": "apps/v1", "kind": "Deployment"}


def partial(**fields):
    return named("web") | {"apiVersion": "apps/v1", "kind": "Deployment", **fields}


def with_containers(*containers):
    return partial(spec={"template": {"spec": {"containers": containers}}})


def conflicts(status):
    assert status["reason"] == "Conflict"
    assert {cause["reason"] for cause in status["details"]["causes"]} == {"FieldManagerConflict"}
    return {cause["field"] for cause in status["details"]["causes"]}


async def test_it_creates_an_object_and_records_the_manager(api):
    created = await api.apply(MAP, config_map(x="1"), code=201)
    (entry,) = created["metadata"]["managedFields"]
    assert entry.pop("time")
    assert entry == {
        "manager": "a",
        "operation": "Apply",
        "apiVersion": "v1",
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:data": {"f:x": {}}},
    }


async def test_applying_the_same_again_stores_nothing(api):
    # Defaulting makes this atomic list differ from the configuration each time.
    spec = {"containers": [{"name": "a", "image": "a:1", "resources": {"limits": {"cpu": 0.5}}}]}
    body = deployment(template={"metadata": {"labels": {"app": "web"}}, "spec": spec})
    created = await api.apply(WEB, body, code=201)
    entries = [created["metadata"]["managedFields"][0] | {"time": "2020-01-01T00:00:00Z"}]
    aged = await api.patch(WEB, {"metadata": {"managedFields": entries, "labels": {"a": "b"}}})
    assert aged["metadata"]["managedFields"][0]["time"] == "2020-01-01T00:00:00Z"
    assert await api.apply(WEB, body) == aged


async def test_a_field_that_is_no_longer_applied_is_removed_unless_another_owns_it(api):
    await api.apply(MAP, config_map(mine="1", shared="1", kept="1"), code=201)
    await api.apply(MAP, config_map(shared="1", theirs="1"), "b")
    assert set((await api.apply(MAP, config_map(kept="1")))["data"]) == {"kept", "shared", "theirs"}
    assert set((await api.apply(MAP, config_map(), "b"))["data"]) == {"kept"}


async def test_a_removed_field_gets_its_default_again(api):
    await api.apply(WEB, deployment(replicas=3), code=201)
    assert (await api.apply(WEB, deployment()))["spec"]["replicas"] == 1


async def test_changing_anothers_field_conflicts_until_forced(api):
    created = await api.apply(MAP, config_map(x="1", y="1"), code=201)
    assert conflicts(await api.apply(MAP, config_map(x="2", y="1"), "b", code=409)) == {".data.x"}
    assert await api.get(MAP) == created
    forced = await api.apply(MAP, config_map(x="2"), "b", force="true")
    assert forced["data"] == {"x": "2", "y": "1"}
    assert owners(forced) == {
        "a Apply": {"f:data": {"f:y": {}}},
        "b Apply": {"f:data": {"f:x": {}}},
    }


@pytest.mark.parametrize("write", ["put", "patch"])
async def test_an_update_takes_what_it_changes_even_from_an_applier_of_its_name(api, write):
    await api.apply(MAP, config_map(x="1", y="1"), code=201)
    updated = await getattr(api, write)(MAP, config_map(x="2", y="1"), fieldManager="a")
    assert owners(updated) == {
        "a Apply": {"f:data": {"f:y": {}}},
        "a Update": {"f:data": {"f:x": {}}},
    }
    assert conflicts(await api.apply(MAP, config_map(x="1", y="1"), code=409)) == {".data.x"}


async def test_a_creator_is_named_after_its_user_agent_and_owns_the_defaults(api):
    api.session.headers["User-Agent"] = "maker/1.0 (linux)"
    created = await api.create("deployments", workload())
    assert "f:replicas" in owners(created)["maker Update"]["f:spec"]
    assert conflicts(await api.apply(WEB, deployment(replicas=2), code=409)) == {".spec.replicas"}


@pytest.mark.parametrize("cleared", [[{}], []])
async def test_an_object_whose_entries_were_cleared_is_tracked_again_once_applied(api, cleared):
    await api.apply(MAP, config_map(x="1"), code=201)
    assert owners(await api.patch(MAP, {"metadata": {"managedFields": cleared}})) == {}
    assert owners(await api.patch(MAP, {"data": {"y": "1"}})) == {}
    assert owners(await api.apply(MAP, config_map(z="1"))) == {
        "a Apply": {"f:data": {"f:z": {}}},
        "before-first-apply Update": {"f:data": {".": {}, "f:x": {}, "f:y": {}}},
    }


@pytest.mark.parametrize("entries", [None, [{"manager": "b", "operation": "Steal"}]])
async def test_an_update_with_no_valid_entries_keeps_the_stored_ones(api, entries):
    created = await api.apply(MAP, config_map(x="1"), code=201)
    body = config_map(x="1") | named("a", managedFields=entries)
    assert await api.put(MAP, body) == created


async def test_items_of_a_keyed_list_have_their_own_managers(api):
    await api.apply(WEB, deployment(), code=201)
    sidecar = {"name": "sidecar", "image": "sidecar:1"}
    both = await api.apply(WEB, with_containers(sidecar), "b")
    assert [c["name"] for c in both["spec"]["template"]["spec"]["containers"]] == ["app", "sidecar"]
    refusal = await api.apply(WEB, with_containers({"name": "app", "image": "b:1"}), "b", code=409)
    assert conflicts(refusal) == {'.spec.template.spec.containers[name="app"].image'}
    left = await api.apply(WEB, partial(), "b")
    assert [c["name"] for c in left["spec"]["template"]["spec"]["containers"]] == ["app"]


async def test_a_ports_key_is_its_number_and_its_protocol(api):
    header = {"apiVersion": "v1", "kind": "Service"}
    await api.apply("services/web", header | service(ports=[{"name": "t", "port": 53}]), code=201)
    udp = service(ports=[{"name": "u", "port": 53, "protocol": "UDP"}])
    assert len((await api.apply("services/web", header | udp, "b"))["spec"]["ports"]) == 2
    renamed = service(ports=[{"name": "x", "port": 53, "protocol": "TCP"}])
    refusal = await api.apply("services/web", header | renamed, "b", code=409)
    assert conflicts(refusal) == {'.spec.ports[port=53,protocol="TCP"].name'}


async def test_an_atomic_map_has_one_value_for_all_its_managers(api):
    body = service() | {"apiVersion": "v1", "kind": "Service"}
    await api.apply("services/web", body, code=201)
    body["spec"]["selector"] = {"tier": "a"}
    assert conflicts(await api.apply("services/web", body, "b", code=409)) == {".spec.selector"}
    forced = await api.apply("services/web", body, "b", force="true")
    assert forced["spec"]["selector"] == {"tier": "a"}


async def test_status_and_the_rest_are_applied_separately(api):
    await api.apply(f"{WEB}/status", partial(), code=404)
    created = await api.apply(WEB, deployment() | {"status": {"replicas": 5}}, code=201)
    assert (created["status"], "f:status" in owners(created)["a Apply"]) == ({}, False)
    both = partial(spec={"replicas": 7}, status={"replicas": 2, "updatedReplicas": 1})
    await api.apply(f"{WEB}/status", both)
    applied = await api.apply(f"{WEB}/status", both | {"status": {"replicas": 2}})
    assert (applied["spec"]["replicas"], applied["status"]) == (1, {"replicas": 2})
    assert owners(applied)["a Apply status"] == {"f:status": {"f:replicas": {}}}
    assert applied["metadata"]["generation"] == 1


async def test_the_scale_subresource_takes_the_replicas(api):
    await api.apply(WEB, deployment(replicas=1), code=201)
    await api.patch(f"{WEB}/scale", {"spec": {"replicas": 2}}, fieldManager="hpa")
    assert owners(await api.get(WEB))["hpa Update scale"] == {"f:spec": {"f:replicas": {}}}
    assert conflicts(await api.apply(WEB, deployment(replicas=1), code=409)) == {".spec.replicas"}
    scale = named("web") | {"apiVersion": "autoscaling/v1", "kind": "Scale"}
    await api.apply(f"{WEB}/scale", scale | {"spec": {"replicas": 3}}, "b", code=409)
    await api.apply(f"{WEB}/scale", scale | {"spec": {"replicas": 3}}, "b", force="true")
    scaled = await api.apply(WEB, deployment())
    assert scaled["spec"]["replicas"] == 3
    assert owners(scaled)["b Apply scale"] == {"f:spec": {"f:replicas": {}}}


async def test_a_version_or_a_uid_in_the_configuration_is_a_precondition(api):
    await api.apply(MAP, config_map() | named("a", uid="1"), code=409)
    old = await api.apply(MAP, config_map(x="1"), code=201)
    await api.apply(MAP, config_map(x="2") | named("a", resourceVersion=version(old)))
    await api.apply(MAP, config_map(x="3") | named("a", resourceVersion=version(old)), code=409)
    assert causes(await api.apply(MAP, config_map() | named("a", uid="1"), code=422)) == {
        "metadata.uid"
    }


async def test_no_longer_applying_the_last_finalizer_ends_a_deletion(api):
    await api.apply(MAP, config_map() | named("a", finalizers=["a.test/a"]), code=201)
    await api.delete(MAP)
    await api.apply(MAP, config_map())
    await api.get(MAP, code=404)


async def test_a_dry_run_stores_nothing(api):
    assert owners(await api.apply(MAP, config_map(x="1"), code=201, dryRun="All"))
    await api.get(MAP, code=404)


async def test_the_body_may_be_yaml(api):
    body = b"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  day: 2030-01-01\n"
    assert (await api.apply(MAP, body, code=201))["data"] == {"day": "2030-01-01"}


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"a: [", 400),
        ([], 400),
        (workload(), 400),
        (deployment() | {"apiVersion": "apps/v2"}, 400),
        (deployment() | named("other"), 400),
        (deployment() | named("web", managedFields=[{"manager": "b"}]), 400),
        (deployment(replicas=-1), 422),
        (deployment(replicas="one"), 500),
        (with_containers({"name": "a"}, {"name": "a"}), 500),
        (with_containers({"image": "a:1"}), 422),
    ],
)
async def test_a_bad_configuration_is_refused(api, body, code):
    await api.apply(WEB, body, code=code)
    await api.get(WEB, code=404)


async def test_only_an_apply_needs_a_manager_and_can_be_forced(api):
    assert causes(await api.patch(MAP, config_map(), APPLY, code=422)) == {"fieldManager"}
    assert causes(await api.apply(MAP, config_map(), "a" * 129, code=422)) == {"fieldManager"}
    assert causes(await api.patch(MAP, {}, STRATEGIC, force="true", code=422)) == {"force"}
