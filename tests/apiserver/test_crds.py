"""Custom resources, where the embedded server has rules of its own."""

from lagproof.apiserver import ApiServer
from tests.contract.plain_http import DEFINITIONS, Api, connect, definition, named

WIDGETS = "/apis/example.com/v1/namespaces/default/widgets"
WIDGET = named("a") | {"apiVersion": "example.com/v1", "kind": "Widget"}


async def test_a_crd_belongs_to_one_server(api):
    await api.create(DEFINITIONS, definition("example.com"))
    assert await api.names(WIDGETS) == []
    async with ApiServer() as other, connect(other.url, other.token) as session:
        await Api(session, "default").get(WIDGETS, code=404)


async def test_a_second_served_version_is_refused_by_name(api):
    body = definition("example.com")
    versions = body["spec"]["versions"]
    versions.append(versions[0] | {"name": "v2", "storage": False})
    assert "does not offer conversion" in (await api.create(DEFINITIONS, body, code=400))["message"]
    versions[1]["served"] = False
    await api.create(DEFINITIONS, body)


async def test_a_built_in_kind_cannot_be_defined(api):
    body = definition("coordination.k8s.io") | named("leases.coordination.k8s.io")
    body["spec"]["names"]["plural"] = "leases"
    assert "built in" in (await api.create(DEFINITIONS, body, code=400))["message"]


async def test_a_deleted_crd_deletes_its_objects_dependents_and_can_be_recreated(api):
    await api.create(DEFINITIONS, definition("example.com"))
    uid = (await api.create(WIDGETS, WIDGET))["metadata"]["uid"]
    owner = {"apiVersion": "example.com/v1", "kind": "Widget", "name": "a", "uid": uid}
    await api.create("configmaps", named("a", ownerReferences=[owner]))
    await api.delete(f"{DEFINITIONS}/widgets.example.com")
    assert await api.names("configmaps") == []
    await api.get("/apis/example.com/v1", code=404)
    await api.create(DEFINITIONS, definition("example.com"))
    assert await api.names(WIDGETS) == []


async def test_a_deleted_namespace_takes_its_custom_resources(api):
    await api.create(DEFINITIONS, definition("example.com"))
    await api.create("/api/v1/namespaces", named("other"))
    await api.create(WIDGETS.replace("default", "other"), WIDGET)
    await api.delete("/api/v1/namespaces/other")
    assert await api.names("/apis/example.com/v1/widgets") == []


async def test_a_custom_owner_takes_its_dependents_with_it(api):
    # Not in the contract suite: Kubernetes' collector takes up to 30 s to learn of a new kind.
    await api.create(DEFINITIONS, definition("example.com"))
    uid = (await api.create(WIDGETS, WIDGET))["metadata"]["uid"]
    owner = {"apiVersion": "example.com/v1", "kind": "Widget", "name": "a", "uid": uid}
    await api.create("configmaps", named("a", ownerReferences=[owner]))
    assert await api.names("configmaps") == ["a"]
    await api.delete(f"{WIDGETS}/a")
    assert await api.names("configmaps") == []
