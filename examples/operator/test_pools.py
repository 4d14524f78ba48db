"""Run `pytest` in this folder. Add `--lagproof-kubeconfig=FILE` to use a real cluster."""

from pathlib import Path

import pytest
from pools import Pool, PoolSpec, manager

from lagproof.kube import ObjectMeta, Pod


@pytest.fixture(autouse=True)
async def crd(cluster):
    await cluster.install(Path(__file__).with_name("crd.yaml"))


def make_pool(size):
    return Pool(metadata=ObjectMeta("web"), spec=PoolSpec("example.invalid/worker:1", size))


async def test_a_lagging_watch_creates_no_duplicates(cluster):
    async with cluster.running(manager):
        with cluster.hold_watch(Pod):
            await cluster.create(make_pool(size=3))
            await cluster.idle()
        await cluster.idle()
    assert len(cluster.created(Pod)) == 3
    assert (await cluster.get(Pool, "web")).status.workers == 3


async def test_lost_replies_create_no_duplicates(cluster):
    async with cluster.running(manager):
        with cluster.drop_reply("POST", Pod, count=2) as lost:
            await cluster.create(make_pool(size=3))
            await cluster.idle()
    assert lost.hits == 2
    assert len(cluster.created(Pod)) == 3


async def test_a_pool_shrinks_after_the_server_restarts(cluster):
    async with cluster.running(manager):
        await cluster.create(make_pool(size=3))
        await cluster.idle()
        await cluster.restart()
        await cluster.patch(Pool, "web", {"spec": {"size": 1}})
        await cluster.idle()
    assert len(cluster.deleted(Pod)) == 2
    assert (await cluster.get(Pool, "web")).status.workers == 1
