"""What is particular to the `process` sandbox."""

import signal
import socket

import pytest

from lagproof.sandbox import File, Mount, SandboxError, open_sandbox, ports
from tests.sandbox.support import IDLE, output_of, python, run, shell, start


@pytest.fixture
def kind():
    return "process"


async def test_an_unhandled_sigterm_kills(pod):
    container, _ = await start(pod, IDLE)
    container.signal(signal.SIGTERM)
    assert await container.wait() == 143


async def test_the_host_is_writable(pod, tmp_path):
    await output_of(pod, shell("echo pod >file"), cwd=tmp_path)
    assert (tmp_path / "file").read_text() == "pod\n"


async def test_the_hosts_ports_are_reached_without_a_forward(pod):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        source = f"import socket; socket.create_connection({listener.getsockname()})"
        assert await run(pod, python(source)) == (0, "")


async def test_mounts_are_ignored(sandbox, tmp_path):
    pod = await sandbox.create_pod("web-0", {"secret": {"token": File(b"hunter2")}})
    mounts = [Mount("secret", f"{tmp_path}/secret")]
    assert await output_of(pod, ["ls", str(tmp_path)], mounts=mounts) == ""


async def test_a_script_that_signals_its_group_spares_the_supervisor(pod):
    assert await run(pod, shell("kill -KILL 0")) == (137, "")


async def test_every_port_of_a_pod_is_its_one_port(sandbox, pod):
    place = ("127.0.0.1", int(pod.env["PORT"]))
    assert sandbox.locate(pod.ip, 80) == sandbox.locate(pod.ip, 8080) == place
    with pytest.raises(SandboxError, match="No pod"):
        sandbox.locate("10.244.9.9", 80)


async def test_a_port_is_skipped_if_in_use_or_given_by_another_run(pod, monkeypatch):
    given = int(pod.env["PORT"])
    order = [given, *(port for port in ports.candidates(ports.ephemeral_range()) if port != given)]
    monkeypatch.setattr(ports, "candidates", lambda _: order)

    async def first_port():
        async with open_sandbox("process") as other:
            return int((await other.create_pod("web-0", {})).env["PORT"])

    free = await first_port()
    assert free != given
    with socket.create_server(("127.0.0.1", free)):
        assert await first_port() not in (given, free)


def test_ports_that_clients_may_be_given_come_last():
    assert max(ports.candidates(range(25000, 61000))[:5000]) < 25000
    assert all(port % 2 for port in ports.candidates(range(1024, 65536))[:5000])
