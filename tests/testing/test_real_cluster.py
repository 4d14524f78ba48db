"""On a cluster that others use, a test keeps to its namespace and clears up."""

import pytest

from lagproof import Manager
from lagproof.kube import Client, ConfigMap, Forbidden, Namespace, Node, NotFound, ObjectMeta
from lagproof.testing import Cluster, start_cluster
from tests.contract.plain_http import definition
from tests.support.objects import config_map

pytestmark = pytest.mark.real_cluster


@pytest.fixture
async def real(real_api_kubeconfig):
    async with start_cluster(real_api_kubeconfig) as cluster:
        yield cluster


@pytest.mark.parametrize("confined", [True, False])
async def test_a_manager_of_all_namespaces_sees_only_the_tests(real, real_api_kubeconfig, confined):
    manager, seen = Manager(), set()
    manager.select(ConfigMap, labels={"of": real.namespace})

    @manager.controller(ConfigMap)
    async def reconcile(owner, ctx):
        seen.add(owner.metadata.name)

    async with start_cluster(real_api_kubeconfig) as neighbour:
        await neighbour.create(config_map("theirs", {"of": real.namespace}))
        await real.create(config_map("ours", {"of": real.namespace}))
        cluster = Cluster(real.client, real.namespace, shared=confined)
        async with cluster, cluster.running(manager):
            await cluster.idle()
    assert seen == ({"ours"} if confined else {"ours", "theirs"})


async def test_a_write_to_another_namespace_is_refused(real, real_api_kubeconfig):
    async with start_cluster(real_api_kubeconfig) as neighbour, real.connect() as client:
        with pytest.raises(Forbidden, match="only in its own namespace"):
            await client.create(config_map("a"), namespace=neighbour.namespace)
        with pytest.raises(Forbidden, match="only in its own namespace"):
            await client.delete(Namespace, neighbour.namespace)
        assert await neighbour.list(ConfigMap) == []


async def test_a_failed_test_leaves_no_object_or_finalizer_behind(real, real_api_kubeconfig):
    made = []

    async def failing_test():
        async with start_cluster(real_api_kubeconfig) as cluster, cluster.connect() as operator:
            made.append(name := cluster.namespace)
            await cluster.create(Node(metadata=ObjectMeta(name, finalizers=["a.test/b"])))
            await cluster.create(config_map("a"))
            held = {"metadata": {"finalizers": ["a.test/b", "kubernetes.io/disk"]}}
            await operator.patch(ConfigMap, "a", held, namespace=name)
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await failing_test()
    (name,) = made
    assert (await real.get(Namespace, name)).metadata.terminating
    left = await real.client.get(ConfigMap, "a", namespace=name)
    assert left.metadata.finalizers == ["kubernetes.io/disk"]
    with pytest.raises(NotFound):
        await real.get(Node, name)


async def test_the_namespace_is_gone_once_the_cluster_has_emptied_it(real_control_plane_kubeconfig):
    async with Client.from_kubeconfig(real_control_plane_kubeconfig) as client:
        async with start_cluster(real_control_plane_kubeconfig) as cluster:
            await cluster.create(config_map("a", finalizers=["a.test/b"]))
        await Cluster(client, "default").until(
            Namespace, lambda found: cluster.namespace not in [n.metadata.name for n in found], 90
        )
        assert (await client.list(ConfigMap, namespace=cluster.namespace)).items == []


async def test_only_a_crd_that_a_test_installed_is_changed(real):
    ours, theirs = f"ours.{real.namespace}.test", f"theirs.{real.namespace}.test"
    await real.install(definition(ours))
    await real.install(definition(ours, {"type": "object"}))
    await real.create(definition(theirs))
    await real.install(definition(theirs))
    with pytest.raises(ValueError, match=theirs):
        await real.install(definition(theirs, {"type": "object"}))
