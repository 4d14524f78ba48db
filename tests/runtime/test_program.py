"""An operator as a program: probes, metrics, signals and exit codes."""

import asyncio
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest
import yaml
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from harness.api import TIMEOUT
from lagproof.kube import ConfigMap, Lease, Secret
from lagproof.runtime import LeaderElection
from tests.runtime.operators import keep_one_child, manager_of, managing, owner, poke
from tests.support.programs import spawned, write_kubeconfig

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy" / "alerts.yaml"

OPERATOR = """
import asyncio, sys
import lagproof
from lagproof.kube import ConfigMap, ObjectMeta, Secret
from lagproof.runtime import LeaderElection

kubeconfig, namespace = sys.argv[1:]
manager = lagproof.Manager(namespace=namespace, leader_election=LeaderElection("op", namespace))

@manager.controller(Secret)
async def reconcile(secret, ctx: lagproof.Context):
    for name in ("first", "second"):
        await ctx.create(ConfigMap(metadata=ObjectMeta(name)))

manager.run(kubeconfig)
"""


def program(api, folder):
    path = write_kubeconfig(folder / "kubeconfig", api.faults.url, api.faults.token)
    return spawned(sys.executable, "-c", OPERATOR, path, api.namespace)


async def terminate(process):
    process.terminate()
    async for line in process.stderr:
        if b"stopping" in line:
            return


async def test_sigterm_lets_a_reconcile_finish_and_then_releases_the_lease(api, tmp_path):
    await api.create(owner())
    async with program(api, tmp_path) as process:
        with api.faults.hold_request("POST", ConfigMap) as held:
            await held.until_hit()
            await terminate(process)
            await api.create(owner("too-late"))
            assert (await api.get(Lease, "op")).spec.holder_identity
        assert await process.wait() == 0
    assert [each.status for each in api.faults.sent("POST", ConfigMap)] == [201, 201]
    assert not (await api.get(Lease, "op")).spec.holder_identity


async def test_a_second_signal_ends_the_process_at_once(embedded, tmp_path):
    await embedded.create(owner())
    async with program(embedded, tmp_path) as process:
        await embedded.faults.hold_request("POST", ConfigMap).until_hit()
        await terminate(process)
        process.terminate()
        assert await process.wait() == -signal.SIGTERM


async def test_a_refusal_at_the_start_is_one_line_and_status_1(embedded, tmp_path):
    for verb in ("LIST", "WATCH"):
        embedded.faults.refuse(verb, Secret, 403)
    async with program(embedded, tmp_path) as process:
        _, errors = await process.communicate()
    assert process.returncode == 1
    assert re.fullmatch(r"error: .*403.*\n", errors.decode())


async def test_a_reconcile_that_outlasts_the_grace_period_is_cancelled(embedded, caplog):
    stop = asyncio.Event()

    async def reconcile(secret, ctx):
        stop.set()
        await asyncio.Event().wait()

    await embedded.create(owner())
    await manager_of(embedded, reconcile).serve(embedded.client, stop, grace=0.01)
    assert "were cancelled" in caplog.text


async def test_a_stop_does_not_wait_for_a_server_that_is_down(embedded):
    stop = asyncio.Event()
    stop.set()
    with embedded.faults.outage():
        async with asyncio.timeout(TIMEOUT):
            await manager_of(embedded, keep_one_child).serve(embedded.lagging, stop, grace=3600)
    assert not embedded.faults.sent("POST", ConfigMap)


async def test_the_probes_follow_the_managers_life(embedded):
    api, stop = embedded, asyncio.Event()
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]

    async def get(path):
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}{path}") as reply:
            return reply.status, await reply.text()

    await api.create(owner())
    listing = api.faults.hold_request("WATCH", Secret)
    creating = api.faults.hold_request("POST", ConfigMap)
    manager = manager_of(api, keep_one_child)
    serving = asyncio.create_task(manager.serve(api.lagging, stop, port=port, host="127.0.0.1"))
    with listing:
        await listing.until_hit()
        assert await get("/healthz") == (200, "ok\n")
        assert await get("/readyz") == (503, "the caches are being filled\n")
        assert (await get("/metrics"))[0] == 200
    with creating:
        await creating.until_hit()
        assert await get("/readyz") == (200, "ok\n")
        _, metrics = await get("/metrics")
        assert 'workqueue_adds_total{name="secret"} 1.0' in metrics
        assert "python_info" in metrics
        stop.set()
        assert await get("/readyz") == (503, "shutting down\n")
    await serving


def scrape(running):
    registry = CollectorRegistry()
    registry.register(running.collector())
    return registry


async def test_the_metrics_tell_of_a_held_watch(embedded):
    api = embedded
    async with managing(api, keep_one_child, name="my-pool") as running:
        value = scrape(running).get_sample_value
        skips = "my_pool_controller_stale_sync_skips_total", {"group": "", "resource": "configmaps"}
        waiting = "lagproof_controller_waiting_owners", {"controller": "my-pool"}
        cache = {"name": "lagproof", "group": "", "version": "v1", "resource": "configmaps"}
        assert value(*skips) == 0
        with api.faults.hold_watch(ConfigMap):
            await api.create(owner())
            await api.settle(running, Secret)
            await poke(api, running)
            assert (value(*skips), value(*waiting)) == (1, 1)
            [made] = await api.list(ConfigMap)
            version = int(made.metadata.resource_version)
            assert value("informer_store_resource_version", cache) < version
        await api.settle(running, ConfigMap)
        assert value("informer_store_resource_version", cache) >= version
        assert value(*waiting) == 0
        assert 0 < value("lagproof_informer_staleness_seconds", cache) < 60
        queue = {"name": "my-pool"}
        adds = value("workqueue_adds_total", queue)
        assert adds == value("workqueue_work_duration_seconds_count", queue) >= 3
        assert value("workqueue_depth", queue) == 0


@pytest.fixture
async def exposition(embedded):
    settings = {"leader_election": LeaderElection("op", embedded.namespace)}
    async with managing(embedded, keep_one_child, settings=settings) as running:
        return generate_latest(scrape(running)).decode()


def test_the_alerts_and_the_docs_name_the_metrics_that_exist(exposition):
    families = list(text_string_to_metric_families(exposition))
    served = {sample.name for family in families for sample in family.samples}
    [group] = yaml.safe_load(ALERTS.read_text())["groups"]
    expressions = " ".join(rule["expr"] for rule in group["rules"])
    used = set(re.findall(r"\b(?:lagproof|workqueue|leader|controller)_\w+", expressions))
    assert used
    assert used <= served
    page = (ROOT / "docs" / "metrics.md").read_text()
    assert [each.name for each in families if each.name.removeprefix("secret") not in page] == []


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_metrics_and_fires_the_alerts(exposition):
    subprocess.run(["promtool", "check", "metrics"], input=exposition.encode(), check=True)
    subprocess.run(
        ["promtool", "test", "rules", Path(__file__).with_name("alerts.yaml")], check=True
    )


def test_importing_the_package_loads_nothing_else():
    script = """
import sys
before = set(sys.modules)
import lagproof
assert set(sys.modules) - before == {"lagproof"}
assert lagproof.Manager is sys.modules["lagproof.runtime"].Manager
assert "prometheus_client" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
