"""`lagproof controllers`, as a program."""

import asyncio
import os
import signal
import socket
import sys

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness.api import TIMEOUT
from lagproof.cli.commands import run
from lagproof.kube import Deployment, Lease, Pod, ReplicaSet
from tests.support.objects import deployment, replica_set
from tests.support.programs import spawned, write_kubeconfig


def kubeconfig(folder, url, token="secret-token"):
    return write_kubeconfig(folder / "kubeconfig", url, token)


@pytest.fixture
def config(embedded, tmp_path):
    return kubeconfig(tmp_path, embedded.faults.url, embedded.faults.token)


def command(*arguments, **environment):
    program = [sys.executable, "-m", "lagproof", "controllers", *map(str, arguments)]
    return spawned(*program, env=os.environ | environment)


async def logged(process, words):
    async for line in process.stderr:
        if words in line.decode():
            return line.decode()
    pytest.fail(f"it ended before it said {words!r}")


async def skips(port):
    async with aiohttp.request("GET", f"http://127.0.0.1:{port}/metrics") as reply:
        families = text_string_to_metric_families(await reply.text())
    return {
        sample.name.partition("_")[0]: sample.value
        for family in families
        for sample in family.samples
        if sample.name.endswith("stale_sync_skips_total") and sample.labels["resource"] == "pods"
    }


@pytest.mark.parametrize("gate", ["true", "false"])
async def test_a_gate_decides_between_a_counted_skip_and_surplus_pods(embedded, config, gate):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    gates = f"--feature-gates=StaleControllerConsistencyReplicaSet={gate}"
    async with command("--kubeconfig", config, gates, "--metrics-port", port) as process:
        await logged(process, "running")
        with embedded.faults.hold_watch(Pod):
            await embedded.create(replica_set(2))
            if gate == "false":
                await embedded.until(Pod, lambda pods: len(pods) > 2)
            async with asyncio.timeout(TIMEOUT):
                counts = await skips(port)
                while gate == "true" and not counts["replicaset"]:
                    counts = await skips(port)
            assert (len(await embedded.list(Pod)) == 2) == (gate == "true")
    assert bool(counts["replicaset"]) == (gate == "true")
    assert counts["statefulset"] == counts["daemonset"] == counts["job"] == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_only_the_named_controllers_run_until_a_signal(embedded, config, number):
    await embedded.create(deployment(1))
    async with command("--kubeconfig", config, "--controllers", "deployment") as process:
        await embedded.until(Deployment, lambda found: found[0].status.observed_generation)
        process.send_signal(number)
        _, errors = await process.communicate()
    assert process.returncode == 0
    assert b"Traceback" not in errors
    assert (len(await embedded.list(ReplicaSet)), await embedded.list(Pod)) == (1, [])


async def test_a_standby_takes_over_from_a_leader_that_stops(embedded, config):
    arguments = "--kubeconfig", config, "--leader-elect", "--lease", f"{embedded.namespace}/ours"
    async with command(*arguments) as first:
        await logged(first, "leads")
        async with command(*arguments) as second:
            await logged(second, "standing by")
            await embedded.create(replica_set(2))
            await embedded.until(ReplicaSet, lambda sets: sets[0].status.replicas == 2)
            first.terminate()
            assert await first.wait() == 0
            await logged(second, "leads")
            await embedded.patch(ReplicaSet, "web", {"spec": {"replicas": 3}})
            await embedded.until(ReplicaSet, lambda sets: sets[0].status.replicas == 3)
    assert len(embedded.faults.sent("POST", Pod)) == 3
    assert (await embedded.get(Lease, "ours")).spec.lease_transitions == 1


async def test_a_refused_write_is_logged_in_one_line(embedded, config):
    await embedded.create(replica_set(1))
    with embedded.faults.refuse("POST", Pod, 403):
        async with command("--kubeconfig", config) as process:
            assert "403" in await logged(process, "web failed and will be retried")
            process.terminate()
            assert b"Traceback" not in await process.stderr.read()


async def test_a_kubeconfig_is_never_picked_up(embedded, config):
    async with command(KUBECONFIG=config) as process:
        _, errors = await process.communicate()
    assert (process.returncode, embedded.faults.requests) == (2, [])
    assert b"--kubeconfig" in errors


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["--controllers", "replicaset,cronjob"], "'cronjob'; choose from deployment"),
        (["--controllers", ""], "the list is empty"),
        (["--feature-gates", "Other=false"], "choose from StaleControllerConsistencyReplicaSet"),
        (["--feature-gates", "StaleControllerConsistencyJob"], "Job=false"),
        (["--lease", "a/b"], "without --leader-elect"),
        (["--leader-elect", "--lease", "name"], "NAMESPACE/NAME"),
        (["--leader-elect", "--lease", "../.."], "NAMESPACE/NAME"),
        (["--metrics-host", "a..b"], "--metrics-host"),
        (["--metrics-port", "0"], "--metrics-port"),
        (["--context", "other"], "other"),
        (["--kubeconfig", "missing"], "does not exist"),
        ([], "Check that the cluster is up"),
    ],
)
def test_bad_input_is_explained(tmp_path, capsys, arguments, remedy):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        path = kubeconfig(tmp_path, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert run(["controllers", "--kubeconfig", path, *arguments]) == 2
    errors = capsys.readouterr().err
    assert remedy in errors
    assert "secret-token" not in errors
