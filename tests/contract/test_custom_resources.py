import asyncio

import pytest

from tests.contract.plain_http import (
    DEFINITIONS,
    HOLD,
    JSON_PATCH,
    STRATEGIC,
    causes,
    definition,
    name,
    named,
    version,
)


def record(**properties):
    return {"type": "object", "properties": properties}


TEXT, COUNT = {"type": "string"}, {"type": "integer"}
SCHEMA = record(
    spec=record(
        size=COUNT | {"minimum": 0, "maximum": 9, "default": 1},
        colour=TEXT | {"enum": ["red", "blue"]},
        code=TEXT | {"pattern": "^[a-z]+$", "maxLength": 3},
        note=TEXT | {"nullable": True},
        port={"x-kubernetes-int-or-string": True},
        tags={"type": "array", "items": TEXT, "x-kubernetes-list-type": "set"},
        parts={"type": "array", "items": record(id=TEXT, n=COUNT | {"default": 2})},
        limits={"type": "object", "additionalProperties": record(n=COUNT)},
        owner=record(id=TEXT) | {"required": ["id"]},
        free=record(known=record()) | {"x-kubernetes-preserve-unknown-fields": True},
    ),
    status=record(ready=COUNT),
)


class Widgets:
    """A kind of this test's own."""

    def __init__(self, api, made):
        self.definition = made
        self.definition_path = f"{DEFINITIONS}/{name(made)}"
        self.api_version = f"{made['spec']['group']}/v1"
        inside = f"/namespaces/{api.namespace}" if made["spec"]["scope"] == "Namespaced" else ""
        self.path = f"/apis/{self.api_version}{inside}/widgets"
        self.a = f"{self.path}/a"

    def new(self, name="a", metadata=None, **fields):
        header = {"apiVersion": self.api_version, "kind": "Widget"}
        return header | named(name, **metadata or {}) | fields


async def eventually(ask):
    """Kubernetes follows a change of a CRD in the background."""
    async with asyncio.timeout(60):
        while not await ask():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def define(api, *args, **options):
    body = definition(f"{api.namespace}.example.com", *args, **options)
    widgets = Widgets(api, await api.create(DEFINITIONS, body))

    async def served():
        async with api.session.get(widgets.path) as response:
            return response.ok

    await eventually(served)
    # Kubernetes delays each create by 2 s while the CRD is new.
    conditions = (await api.get(widgets.definition_path))["status"]["conditions"]
    aged = [each | {"lastTransitionTime": "2020-01-01T00:00:00Z"} for each in conditions]
    await api.patch(f"{widgets.definition_path}/status", {"status": {"conditions": aged}})
    return widgets


async def test_a_crd_is_established_and_discovered(api):
    widgets = await define(api)
    stored = await api.get(widgets.definition_path)
    assert stored["spec"]["names"]["listKind"] == "WidgetList"
    assert stored["status"]["acceptedNames"] == stored["spec"]["names"]
    assert stored["status"]["storedVersions"] == ["v1"]
    conditions = {each["type"]: each["status"] for each in stored["status"]["conditions"]}
    assert conditions == {"NamesAccepted": "True", "Established": "True"}

    async def discovered():
        async with api.session.get(f"/apis/{widgets.api_version}") as response:
            return response.ok

    await eventually(discovered)
    served = (await api.get(f"/apis/{widgets.api_version}"))["resources"]
    assert {(each["name"], each["kind"], each["namespaced"]) for each in served} == {
        ("widgets", "Widget", True),
        ("widgets/status", "Widget", True),
    }


@pytest.mark.parametrize(
    ("change", "field"),
    [
        (lambda d: d["metadata"].update(name="other.bad.example.com"), "metadata.name"),
        (lambda d: d["spec"].update(scope="Global"), "spec.scope"),
        (lambda d: d["spec"]["names"].pop("kind"), "spec.names.kind"),
        (lambda d: d["spec"]["versions"][0].update(storage=False), "spec.versions"),
        (lambda d: d["spec"]["versions"][0].pop("schema"), "schema.openAPIV3Schema"),
        (
            lambda d: d["spec"]["versions"][0].update(schema={"openAPIV3Schema": record(a={})}),
            "openAPIV3Schema.properties[a].type",
        ),
    ],
)
async def test_a_bad_crd_is_refused(api, change, field):
    body = definition("bad.example.com")
    change(body)
    found = causes(await api.create(DEFINITIONS, body, code=422))
    assert any(each.endswith(field) for each in found), found


@pytest.mark.parametrize("scope", ["Namespaced", "Cluster"])
async def test_objects_are_created_listed_watched_and_deleted(api, scope):
    widgets = await define(api, scope=scope)
    async with api.watch(widgets.path, await api.get(widgets.path)) as watch:
        made = await api.create(widgets.path, widgets.new(spec={"n": 0, "s": "", "l": []}))
        assert made["spec"] == {"n": 0, "s": "", "l": []}
        assert ("namespace" in made["metadata"]) == (scope == "Namespaced")
        listing = await api.get(widgets.path)
        assert (listing["kind"], listing["items"]) == ("WidgetList", [made])
        reply = await api.delete(widgets.a)
        assert (reply["kind"], reply["status"]) == ("Status", "Success")
        assert reply["details"]["uid"] == made["metadata"]["uid"]
        assert "resourceVersion" not in reply["metadata"]
        assert await watch.next() == ("ADDED", made)
        event_type, last = await watch.next()
    assert event_type == "DELETED"
    assert int(version(last)) > int(version(made))


async def test_an_object_must_state_its_kind_and_an_update_its_version(api):
    widgets = await define(api)
    await api.create(widgets.path, named("a"), code=400)
    await api.create(widgets.path, widgets.new())
    assert causes(await api.put(widgets.a, widgets.new(), code=422)) == {"metadata.resourceVersion"}


async def test_status_is_written_separately_and_does_not_count_as_a_generation(api):
    widgets = await define(api)
    made = await api.create(widgets.path, widgets.new(spec={"n": 1}, status={"n": 1}))
    assert "status" not in made
    both = {"metadata": {"labels": {"a": "b"}}, "spec": {"n": 2}, "status": {"n": 2}}
    after = await api.patch(f"{widgets.a}/status", both)
    assert (after["spec"], after["status"]) == ({"n": 1}, {"n": 2})
    assert (after["metadata"]["generation"], after["metadata"].get("labels")) == (1, None)
    assert version(await api.patch(widgets.a, {"status": {"n": 3}})) == version(after)
    after = await api.patch(widgets.a, {"metadata": both["metadata"]})
    assert after["metadata"]["generation"] == 1
    after = await api.patch(widgets.a, {"other": 1})
    assert (after["metadata"]["generation"], after["status"]) == (2, {"n": 2})


async def test_without_the_subresource_status_is_a_field_like_any_other(api):
    widgets = await define(api, status=False)
    assert (await api.create(widgets.path, widgets.new(status={"n": 1})))["status"] == {"n": 1}
    assert (await api.patch(widgets.a, {"status": {"n": 2}}))["metadata"]["generation"] == 2
    await api.patch(f"{widgets.a}/status", {"status": {"n": 3}}, code=404)


async def test_there_is_no_strategic_patch(api):
    widgets = await define(api)
    await api.create(widgets.path, widgets.new())
    await api.patch(widgets.a, {"spec": {}}, STRATEGIC, code=415)
    step = {"op": "add", "path": "/spec", "value": {"n": 1}}
    assert (await api.patch(widgets.a, [step], JSON_PATCH))["spec"] == {"n": 1}


async def test_a_finalizer_holds_an_object_and_its_removal_answers_with_the_old_version(api):
    widgets = await define(api)
    await api.create(widgets.path, widgets.new(metadata={"finalizers": [HOLD]}))
    held = await api.delete(widgets.a)
    assert (held["kind"], held["metadata"]["generation"]) == ("Widget", 2)
    assert "deletionTimestamp" in held["metadata"]
    released = await api.patch(widgets.a, {"metadata": {"finalizers": None}})
    assert version(released) == version(held)
    await api.get(widgets.a, code=404)


async def test_the_schema_prunes_and_defaults(api):
    widgets = await define(api, SCHEMA)
    spec = {
        "typo": 1,
        "size": None,
        "colour": None,
        "note": None,
        "port": "http",
        "parts": [{"id": "a", "typo": 1}],
        "limits": {"a": {"n": 1.0, "typo": 1}},
        "free": {"any": {"thing": None}, "known": {"typo": 1}},
    }
    made = await api.create(widgets.path, widgets.new(spec=spec, typo=1))
    assert "typo" not in made
    assert made["spec"] == {
        "size": 1,
        "note": None,
        "port": "http",
        "parts": [{"id": "a", "n": 2}],
        "limits": {"a": {"n": 1}},
        "free": {"any": {"thing": None}, "known": {}},
    }
    assert version(await api.patch(widgets.a, {"spec": {"typo": 2}})) == version(made)
    assert "spec" not in await api.create(widgets.path, widgets.new("b"))


async def test_the_schema_validates(api):
    widgets = await define(api, SCHEMA)
    for spec, field in [
        ({"size": "3"}, "spec.size"),
        ({"size": True}, "spec.size"),
        ({"size": -1}, "spec.size"),
        ({"size": 10}, "spec.size"),
        ({"colour": "green"}, "spec.colour"),
        ({"code": "A"}, "spec.code"),
        ({"code": "abcd"}, "spec.code"),
        ({"port": []}, "spec.port"),
        ({"tags": ["a", "a"]}, "spec.tags[1]"),
        ({"parts": [{"n": "x"}]}, "spec.parts[0].n"),
        ({"owner": {}}, "spec.owner.id"),
    ]:
        assert field in causes(await api.create(widgets.path, widgets.new(spec=spec), code=422))
    await api.create(widgets.path, widgets.new())
    await api.patch(f"{widgets.a}/status", {"status": {"ready": "yes"}}, code=422)


async def test_a_stricter_schema_keeps_the_objects_and_accepts_unchanged_values(api):
    widgets = await define(api, record(spec=record(n=COUNT, s=TEXT)))
    await api.create(widgets.path, widgets.new(spec={"n": 5}))
    path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/n/maximum"
    await api.patch(widgets.definition_path, [{"op": "add", "path": path, "value": 3}], JSON_PATCH)

    async def stricter():
        answer = await api.patch(widgets.a, {"spec": {"n": 4}}, code=None, dryRun="All")
        return answer.get("code") == 422

    await eventually(stricter)
    assert (await api.patch(widgets.a, {"spec": {"s": "x"}}))["spec"] == {"n": 5, "s": "x"}


async def test_declared_fields_can_be_selected(api):
    widgets = await define(api, SCHEMA, selectableFields=[{"jsonPath": ".spec.size"}])
    await api.create(widgets.path, widgets.new("a", spec={"size": 0}))
    await api.create(widgets.path, widgets.new("b", spec={"size": 2}))
    assert await api.names(widgets.path, fieldSelector="spec.size=0") == ["a"]
    await api.get(widgets.path, fieldSelector="spec.colour=red", code=400)


async def test_a_deleted_crd_waits_for_its_objects_and_ends_their_watches(api):
    widgets = await define(api)
    held = await api.create(widgets.path, widgets.new(metadata={"finalizers": [HOLD]}))
    async with api.watch(widgets.path, held) as watch:
        deleted = await api.delete(widgets.definition_path)
        assert "deletionTimestamp" in deleted["metadata"]
        assert "deletionTimestamp" in (await watch.next())[1]["metadata"]
        await api.create(widgets.path, widgets.new("b"), code=403)
        await api.patch(widgets.a, {"metadata": {"finalizers": None}})
        assert (await watch.next())[0] == "DELETED"
        assert await watch.next() is None
    await api.get(widgets.definition_path, code=404)
