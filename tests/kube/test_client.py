import ssl
from functools import partial

import pytest

from harness.api import connect, read_kubeconfig
from lagproof import kube
from lagproof.kube import Client, ConfigMap, Deployment, Pod
from tests.support.objects import config_map, deployment, pod, service


async def test_create_get_update_and_their_refusals(api):
    created = await api.create(config_map("a", key="1"))
    with pytest.raises(kube.AlreadyExists):
        await api.create(config_map("a"))
    created.data["key"] = "2"
    await api.client.update(created)
    assert (await api.get(ConfigMap, "a")).data == {"key": "2"}
    with pytest.raises(kube.Conflict):
        await api.client.update(created)
    with pytest.raises(kube.NotFound) as refusal:
        await api.get(ConfigMap, "b")
    assert (refusal.value.code, refusal.value.details.name) == (404, "b")


async def test_an_invalid_manifest_is_judged_by_the_server(api):
    manifest = deployment(-1).to_dict()
    with pytest.raises(kube.Invalid) as refusal:
        await api.create(manifest)
    [cause] = refusal.value.details.causes
    assert cause.field == "spec.replicas"
    assert cause.message in str(refusal.value)


async def test_fields_that_the_model_lacks_survive_create_and_update(api):
    toleration = {"key": "spot", "operator": "Exists"}
    created = await api.create(pod("a", tolerations=[toleration]).to_dict())
    created.spec.containers[0].image = "v2"
    stored = (await api.client.update(created)).to_dict()["spec"]
    assert toleration in stored["tolerations"]
    assert stored["containers"][0]["image"] == "v2"


async def test_a_kind_that_the_server_lacks_is_named(api):
    with pytest.raises(kube.NotFound, match="no kind Widget in apps/v1"):
        await api.create({"apiVersion": "apps/v1", "kind": "Widget", "metadata": {"name": "a"}})


async def test_a_list_is_paged_and_selected(api):
    for name in "abcde":
        await api.create(config_map(name, labels={"vowel": str(name in "ae")}))
    listing = await api.lagging.list(ConfigMap, namespace=api.namespace, page_size=2)
    assert [each.metadata.name for each in listing.items] == list("abcde")
    assert len(api.faults.sent("LIST", ConfigMap)) == 3
    [only] = await api.list(ConfigMap, labels={"vowel": "True"}, fields="metadata.name!=a")
    assert only.metadata.name == "e"


async def test_a_watch_reports_each_change_however_large(api):
    version = (await api.create(config_map("before"))).metadata.resource_version
    async with api.client.watch(
        ConfigMap, namespace=api.namespace, resource_version=version
    ) as events:
        await api.create(config_map("a", key="x" * 500_000))
        patched = await api.patch(ConfigMap, "a", {"data": {"key": "y"}})
        await api.delete(ConfigMap, "a")
        seen = [await anext(events) for _ in range(3)]
    assert [event.type for event in seen] == ["ADDED", "MODIFIED", "DELETED"]
    assert len(seen[0].object.data["key"]) == 500_000
    assert seen[1].resource_version == patched.metadata.resource_version


@pytest.mark.parametrize(
    ("fault", "error"), [("expire_watch", kube.Expired), ("cut_watch", kube.TransportError)]
)
async def test_a_watch_that_fails_raises(embedded, fault, error):
    async with embedded.lagging.watch(ConfigMap) as events:
        await getattr(embedded.faults, fault)(ConfigMap)
        with pytest.raises(error):
            await anext(events)


async def test_each_kind_of_patch(api):
    await api.create(pod("a"))
    image = [{"op": "replace", "path": "/spec/containers/0/image", "value": "v2"}]
    assert (await api.patch(Pod, "a", image, type="json")).spec.containers[0].image == "v2"
    for name in ("One", "Two"):
        status = {"status": {"conditions": [kube.Condition(name, "True")]}}
        patched = await api.patch(Pod, "a", status, type="strategic", subresource="status")
    assert {each.type for each in patched.status.conditions} == {"One", "Two"}


async def test_binding_status_and_graceful_deletion(api):
    await api.client.bind(await api.create(pod("a")), "node")
    bound = await api.get(Pod, "a")
    bound.status.phase = "Running"
    bound.status.container_statuses = [kube.ContainerStatus("web", ready=True, image="v1")]
    running = await api.client.update_status(bound)
    assert (running.spec.node_name, running.status.phase) == ("node", "Running")
    assert running.status.container_statuses[0].ready

    with pytest.raises(kube.Conflict):
        await api.delete(Pod, "a", uid="another")
    reply = await api.delete(Pod, "a", uid=running.metadata.uid, grace_period=7)
    assert reply.metadata.deletion_grace_period_seconds == 7
    await api.delete(Pod, "a", grace_period=0)
    assert await api.list(Pod) == []


async def test_a_deletion_may_answer_with_a_status(api):
    created = await api.create(config_map("a"))
    reply = await api.delete(ConfigMap, "a", propagation="Background")
    assert isinstance(reply, kube.Status)
    assert reply.details.uid == created.metadata.uid


async def test_the_remaining_models_round_trip(api):
    meta = kube.ObjectMeta("a")
    about = kube.ObjectReference(kind="Pod", namespace=api.namespace, name="a")
    event = kube.Event(metadata=meta, involved_object=about, last_timestamp=kube.now())
    assert (await api.create(event)).last_timestamp == event.last_timestamp
    assert (await api.create(kube.Secret(metadata=meta, data={"k": b"\xff"}))).data == {
        "k": b"\xff"
    }
    assert (await api.create(service())).spec.cluster_ip
    node = await api.create(kube.Node(metadata=kube.ObjectMeta(api.namespace)))
    assert node.metadata.key == ("", api.namespace)
    await api.delete(kube.Node, api.namespace)


@pytest.mark.parametrize("name", ["", ".", "..", "a/status"])
async def test_a_name_cannot_address_something_else(embedded, name):
    with pytest.raises(ValueError, match="cannot be the name"):
        await embedded.delete(ConfigMap, name)


@pytest.mark.real_cluster
async def test_an_unknown_certificate_is_refused(real_api_kubeconfig):
    url, token, _ = read_kubeconfig(real_api_kubeconfig)
    for context in (None, ssl.create_default_context()):
        async with Client(url, token, context) as client:
            with pytest.raises(kube.TransportError, match="CERTIFICATE_VERIFY_FAILED"):
                await client.list(Pod)


@pytest.mark.real_cluster
async def test_apply_owns_the_fields_that_it_names(real_api_kubeconfig):
    async with connect(*read_kubeconfig(real_api_kubeconfig)) as api:
        apply = partial(api.client.apply, namespace=api.namespace)
        await apply(config_map("a", kept="1", dropped="1"), field_manager="one")
        await apply(config_map("a", theirs="2").to_dict(), field_manager="two")
        with pytest.raises(kube.Conflict):
            await apply(config_map("a", kept="1", theirs="1"), field_manager="one")
        forced = await apply(config_map("a", kept="1", theirs="1"), field_manager="one", force=True)
        assert forced.data == {"kept": "1", "theirs": "1"}

        await api.create(pod("a"))
        status = Pod.from_dict({"metadata": {"name": "a"}, "status": {"message": "applied"}})
        applied = await apply(status, field_manager="one", subresource="status")
        assert applied.to_dict()["status"]["message"] == "applied"


async def test_apply_needs_a_manager_and_a_name(embedded):
    with pytest.raises(ValueError, match="field_manager"):
        await embedded.client.apply(config_map("a"), field_manager="")
    with pytest.raises(ValueError, match=r"metadata\.name"):
        await embedded.client.apply(ConfigMap(), field_manager="one")


async def test_a_patch_of_scale_is_refused_before_it_is_sent(embedded):
    with pytest.raises(ValueError, match=r"spec\.replicas"):
        await embedded.client.patch(Deployment, "web", {}, subresource="scale")


async def test_a_revision_that_holds_shell_syntax_can_be_renumbered(api):
    data = {"command": "a && b > c\u2028"}
    made = await api.create(kube.ControllerRevision(metadata=kube.ObjectMeta("a"), data=data))
    made.revision = 2
    assert (await api.client.update(made)).data == data


async def test_evict_skips_a_new_pod_of_the_same_name(api):
    first = await api.create(pod("a"))
    await api.delete(Pod, "a")
    second = await api.create(pod("a", nodeName="node"))
    with pytest.raises(kube.Conflict):
        await api.client.evict(first)
    await api.client.evict(second, grace_period=3)
    assert (await api.get(Pod, "a")).metadata.deletion_grace_period_seconds == 3
