"""A pod's processes and network in the `namespaces` sandbox."""

import asyncio
import signal
import socket

import pytest

from tests.sandbox.support import (
    IDLE,
    Log,
    greeting_of,
    output_of,
    python,
    run_in,
    serve,
    shell,
    start,
)

pytestmark = pytest.mark.parametrize("kind", ["namespaces"], indirect=True)


async def test_the_command_is_pid_1_and_sees_no_other_process(pod):
    await start(pod, IDLE)
    assert await output_of(pod, shell("echo $$ /proc/[0-9]*")) == "1 /proc/1\n"


async def test_pid_1_discards_an_unhandled_sigterm(pod):
    container, _ = await start(pod, IDLE)
    container.signal(signal.SIGTERM)
    assert await run_in(container, ["cat", "/proc/1/comm"]) == (0, "sleep\n")
    container.signal(signal.SIGKILL)
    assert await container.wait() == 137


async def test_a_hook_can_signal_pid_1(pod):
    container, log = await start(pod, shell("trap 'exit 9' USR1; echo ready; sleep 600 & wait"))
    await log.shows("ready")
    await run_in(container, shell("kill -USR1 1"))
    assert await container.wait() == 9


async def test_neither_the_command_nor_an_exec_has_privileges(pod):
    container, _ = await start(pod, IDLE)
    for process in ("1", "self"):
        _, text = await run_in(container, ["grep", "-E", "^Cap|NoNew", f"/proc/{process}/status"])
        status = dict(line.split() for line in text.splitlines())
        assert status.pop("NoNewPrivs:") == "1"
        assert set(status.values()) == {"0" * 16}


async def test_the_pod_knows_its_name_and_address(pod):
    source = """
        import os, socket
        name = socket.gethostname()
        print(name, socket.gethostbyname(name), socket.gethostbyname("localhost"))
        socket.create_server((socket.gethostbyname(name), 80))
        print(os.path.exists("/sys/class/net/eth0/iflink"))
    """
    assert await output_of(pod, python(source)) == f"web-0 {pod.ip} 127.0.0.1\nTrue\n"


async def test_a_long_name_is_shortened_as_the_kubelet_does(sandbox):
    pod = await sandbox.create_pod("a" * 62 + "-" + "b" * 30, {})
    assert await output_of(pod, ["uname", "-n"]) == "a" * 62 + "\n"


async def test_containers_share_their_pods_namespaces_and_pods_share_none(sandbox, pod):
    argv = ["readlink", *(f"/proc/self/ns/{name}" for name in ("net", "uts", "ipc"))]
    container, _ = await start(pod, IDLE)
    own = await output_of(pod, argv)
    assert await run_in(container, argv) == (0, own)
    other = await output_of(await sandbox.create_pod("other", {}), argv)
    assert not set(own.split()) & set(other.split())


async def test_a_pod_reaches_another(sandbox, pod):
    other = await sandbox.create_pod("other", {})
    await serve(other, "hello")
    source = "import socket, sys; print(socket.create_connection((sys.argv[1], 80)).recv(9))"
    assert await output_of(pod, python(source, other.ip)) == "b'hello'\n"


async def test_a_removed_pod_is_silent(sandbox, pod):
    control = await sandbox.create_pod("control", {})
    await serve(control, "here")
    await serve(pod, "gone")
    await pod.remove()

    connecting = asyncio.create_task(pod.connect(80))
    for _ in range(3):  # A refusal would have arrived before these answers.
        assert await greeting_of(control) == "here"
    assert not connecting.done()
    connecting.cancel()


async def test_removal_closes_open_connections_before_the_silence(pod):
    await serve(pod, "x")
    loop = asyncio.get_running_loop()
    with await pod.connect(80) as sock:
        assert await loop.sock_recv(sock, 1) == b"x"
        await pod.remove()
        assert await loop.sock_recv(sock, 1) == b""


async def test_the_first_syn_to_a_new_pod_is_answered(sandbox):
    for _ in range(30):
        pod = await sandbox.create_pod("web", {})
        with pytest.raises(ConnectionRefusedError):
            await pod.connect(80)
        await pod.remove()

    source = """
        lines = [line.split() for line in open("/proc/net/snmp") if line.startswith("Tcp:")]
        counters = dict(zip(*lines))
        print(counters["ActiveOpens"], counters["RetransSegs"])
    """
    log = Log()
    with socket.socket() as channel:
        await (await sandbox.start_client(python(source), channel, log)).wait()
    assert log.text == "30 0\n"


async def test_connect_gives_a_non_blocking_socket_of_the_pod_network(pod):
    await serve(pod, "x")
    with await pod.connect(80) as sock:
        assert not sock.getblocking()
        assert not sock.get_inheritable()
        assert sock.getpeername() == (pod.ip, 80)


async def test_a_client_has_the_whole_port_range_and_reuses_it(sandbox):
    settings = [f"/proc/sys/net/ipv4/{name}" for name in ("ip_local_port_range", "tcp_tw_reuse")]
    log = Log()
    with socket.socket() as channel:
        await (await sandbox.start_client(["cat", *settings], channel, log)).wait()
    assert log.text.split() == ["1024", "65535", "1"]
