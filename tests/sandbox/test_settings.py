"""A pod's security settings and limits in the `namespaces` sandbox, with and without root."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import textwrap
from pathlib import Path

import pytest

from lagproof.sandbox import EmptyDir, File, Mount, PodSettings, open_sandbox, supervisor_client
from lagproof.sandbox.supervisor.limits import CpuLimit, Sample
from tests.sandbox.support import IDLE, output_of, run, run_in, shell, start

PYTHON = "/usr/bin/python3"  # The tests' own may be in root's home.
UNPRIVILEGED = 54321
MIB = 1 << 20


def python(source, *args):
    return [PYTHON, "-ISuc", textwrap.dedent(source), *map(str, args)]


@pytest.fixture
def folder():
    """Readable by anyone. If the tests run as root, the unprivileged user does not own it."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as path:
        os.chmod(path, 0o755)
        yield Path(path)


@pytest.fixture(params=["root", "unprivileged"])
def kind(request, why_no_namespaces, monkeypatch, folder):
    """The namespaces sandbox, with its supervisor run by each kind of user."""
    if why_no_namespaces:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why_no_namespaces)
    if request.param == "root" and os.geteuid():
        pytest.skip("the tests do not run as root")
    if request.param == "unprivileged" and not os.geteuid():
        shutil.copytree(
            Path(supervisor_client.__file__).parent / "supervisor", folder / "supervisor"
        )
        popen, ids = subprocess.Popen, {"user": UNPRIVILEGED, "group": UNPRIVILEGED}

        def unprivileged(argv, **options):
            return popen([PYTHON, *argv[1:-1], folder], **ids, extra_groups=[], **options)

        monkeypatch.setattr(subprocess, "Popen", unprivileged)
        monkeypatch.setattr("sys.executable", PYTHON)
    return "namespaces"


async def writable(pod, paths, **settings):
    script = 'for path; do (echo >>"$path") 2>&- && echo "$path"; done; true'
    return (await output_of(pod, [*shell(script), "sh", *paths], **settings)).split()


async def test_the_root_is_writable_as_the_user_and_the_manifest_allow(sandbox, folder):
    (folder / "logs").mkdir()
    pod = await sandbox.create_pod("web", {"v": {}})
    name = f"lagproof-test-{os.getpid()}"
    system = [f"{top}/{name}" for top in ("", "/etc", "/var", "/var/log", "/var/run", "/usr")]
    system += ["/etc/passwd", "/etc/hosts"]
    scratch, volume = [f"/tmp/{name}", name, f"logs/{name}"], ["/usr/share/misc/v/file"]
    paths = [*system, *scratch, *volume]
    common = {"cwd": folder, "mounts": [Mount("v", "/usr/share/misc/v")]}
    assert await writable(pod, paths, **common) == paths
    assert await writable(pod, paths, **common, user="0") == paths
    assert await writable(pod, paths, **common, user="1001") == [*scratch, *volume]
    assert await writable(pod, paths, **common, non_root=True) == [*scratch, *volume]
    assert await writable(pod, paths, **common, read_only=True) == volume
    for path in (*system[:-2], *scratch):
        assert not os.access(folder / path, os.F_OK)
    assert await run(pod, ["test", "-e", f"/etc/{name}"]) == (1, "")


async def test_the_command_and_its_hooks_run_as_the_user(pod):
    container, _ = await start(pod, IDLE, user="50000:7")
    script = shell("id -u; id -g; stat -c %u /proc/1; whoami >/dev/null; touch /etc/x 2>&-")
    assert await run_in(container, script) == (1, "50000\n7\n50000\n")


@pytest.mark.parametrize(
    ("settings", "readable"),
    [
        ({}, "all group owner"),
        ({"user": "1:1"}, "all"),
        ({"user": "1", "groups": [7]}, "all group"),
    ],
)
async def test_a_volumes_files_are_readable_by_their_mode_and_group(sandbox, settings, readable):
    modes = {"all": 0o644, "group": 0o440, "owner": 0o400}
    files = {name: File(f"{name} ".encode(), mode, 7) for name, mode in modes.items()}
    pod = await sandbox.create_pod("web", {"v": files})
    _, text = await run(
        pod, shell("cat /v/* 2>&-"), mounts=[Mount("v", "/v", "", True)], **settings
    )
    assert text.strip() == readable


NGINX = b"daemon off; pid /run/nginx.pid; events {} http { server { listen 80; return 204; } }"
PGBOUNCER = b"[pgbouncer]\nlisten_addr=*\nlisten_port=80\nauth_type=any\nunix_socket_dir=/tmp\n"


@pytest.mark.parametrize(
    ("command", "config", "user"),
    [("nginx -c", NGINX, ""), ("nginx -c", NGINX, "0"), ("pgbouncer", PGBOUNCER, "")],
    ids=["nginx", "nginx as root", "pgbouncer"],
)
async def test_servers_that_care_about_root_answer(sandbox, command, config, user):
    if not os.access(program := f"/usr/sbin/{command.split()[0]}", os.X_OK):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    pod = await sandbox.create_pod("web", {"v": {"config": File(config)}})
    argv = f"/usr/sbin/{command} /v/config".split()
    server, log = await start(pod, argv, mounts=[Mount("v", "/v")], user=user)
    client = """
        import socket, time
        while (peer := socket.socket()).connect_ex(("127.0.0.1", 80)):
            time.sleep(0.01)
        peer.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
        print(bool(peer.recv(1)))
    """
    assert await run_in(server, python(client)) == (0, "True\n"), log.text


PROCESSES = shell("cat /proc/[0-9]*/comm; tr -d '\\0' </proc/1/cmdline")


async def test_with_a_shared_pid_namespace_the_server_is_not_pid_1(sandbox):
    pod, other = [await sandbox.create_pod(name, {}, PodSettings(True)) for name in "ab"]
    await start(other, IDLE)
    server, _ = await start(pod, IDLE)
    assert (await output_of(pod, PROCESSES)).split() == ["pause", "sleep", "sh", "/pause"]
    server.signal(signal.SIGTERM)
    assert await server.wait() == 128 + signal.SIGTERM


async def test_with_a_shared_pid_namespace_a_containers_children_end_with_it(sandbox):
    pod = await sandbox.create_pod("web", {}, PodSettings(True))
    neighbour, _ = await start(pod, IDLE)
    child = await output_of(pod, shell("setsid sleep 600 & echo $!"))
    script = f"while test -e /proc/{child.strip()}; do sleep 0.01; done"
    assert await run_in(neighbour, shell(script)) == (0, "")


async def test_killing_the_pause_process_kills_the_pod_which_can_start_again(sandbox):
    pod = await sandbox.create_pod("web", {}, PodSettings(True))
    server, _ = await start(pod, IDLE)
    await run_in(server, shell("kill 1"))
    assert await server.wait() == 137
    assert (await output_of(pod, PROCESSES)).split() == ["pause", "sh", "/pause"]


async def test_host_pid_shows_the_nodes_pods_and_none_of_this_machines_processes(sandbox):
    old, new, elsewhere = [await sandbox.create_pod("web", {}, PodSettings(True, n)) for n in "aab"]
    await start(old, IDLE)
    assert (await output_of(new, PROCESSES)).split() == ["pause", "sleep", "sh", "/pause"]
    assert (await output_of(elsewhere, PROCESSES)).split() == ["pause", "sh", "/pause"]


async def test_an_alias_of_a_loopback_address_reaches_a_forwarded_port(kind):
    aliases = [("127.0.0.1", ["db", "db.local"]), ("127.0.0.2", ["cache"])]
    source = """
        import socket, sys
        for name in ("db.local", "cache"):
            print(socket.create_connection((name, sys.argv[1])).getpeername()[0])
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        async with open_sandbox(kind, forwards=[port]) as sandbox:
            pod = await sandbox.create_pod("web", {}, PodSettings(host_aliases=aliases))
            assert await output_of(pod, python(source, port)) == "127.0.0.1\n127.0.0.2\n"


async def test_a_server_on_the_pods_loopback_is_reached_only_there(pod):
    source = "import socket; s = socket.create_server(('127.0.0.1', 80)); print('up'); s.accept()"
    _, log = await start(pod, python(source))
    await log.shows("up")
    with pytest.raises(ConnectionRefusedError):
        await pod.connect(80)
    (await pod.connect(80, loopback=True)).close()


async def test_an_empty_dir_in_memory_fills_up_and_one_on_disk_is_measured(sandbox):
    limits = {"memory": EmptyDir(True, MIB), "disk": EmptyDir(False, MIB)}
    pod = await sandbox.create_pod(
        "web", {name: {} for name in limits}, PodSettings(empty_dirs=limits)
    )
    for name, code, usage in (("memory", 1, MIB), ("disk", 0, 2 * MIB)):
        result = await run(pod, shell("head -c 2M /dev/zero >/v/a"), mounts=[Mount(name, "/v")])
        assert (result[0], await pod.volume_usage(name)) == (code, usage)


async def test_only_regular_files_within_a_volume_are_read(sandbox):
    pod = await sandbox.create_pod("web", {"v": {}})
    script = shell("cd /v; echo a >file; mkfifo fifo; ln -s /etc/passwd link")
    await output_of(pod, script, mounts=[Mount("v", "/v")])
    found = [await pod.read_file("v", name) for name in ("file", "fifo", "link", "missing")]
    assert found == [b"a\n", None, None, None]


ALLOCATE = "data = b'x' * (int(sys.argv[1]) << 20)"
FORK = "os.fork(); os.fork()"


@pytest.mark.parametrize(
    ("work", "size", "killed"),
    [
        (ALLOCATE, 80, True),
        (f"{FORK}; {ALLOCATE}", 30, True),
        (f"{ALLOCATE}; {FORK}", 30, False),
        ("reserved = mmap.mmap(-1, int(sys.argv[1]) << 20)", 1000, False),
        ("os.system('head -c 80M /dev/zero >/v/a')", 0, True),
    ],
    ids=["one process", "workers together", "shared by fork", "untouched", "volume in memory"],
)
async def test_memory_that_a_node_could_not_reclaim_is_limited(sandbox, work, size, killed):
    pod = await sandbox.create_pod("web", {"v": {}}, PodSettings(empty_dirs={"v": EmptyDir(True)}))
    source = f"import mmap, os, sys, time; {work}; time.sleep({600 if killed else 0.3})"
    container, _ = await start(
        pod, python(source, size), memory=64 * MIB, mounts=[Mount("v", "/v")]
    )
    assert (await container.wait(), container.oom_killed) == (137 if killed else 0, killed)


async def test_a_cpu_limit_holds_a_busy_container_to_its_quota(pod):
    source = """
        import time
        began, used = time.monotonic(), time.process_time()
        while time.process_time() < used + 0.15:
            pass
        print(time.monotonic() - began)
    """
    # A second's worth, less the first period's quota and what a late sample lets through.
    assert float(await output_of(pod, python(source), cpus=0.15)) > 0.6


async def test_an_idle_container_is_not_stopped_and_a_throttled_one_gets_its_signal(pod):
    source = """
        import os, signal, sys
        signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
        signal.signal(signal.SIGCONT, lambda *_: os.write(1, b"continued"))
        print("ready")
        while True:
            sys.argv[1] == "busy" or signal.pause()
    """
    idle, idle_log = await start(pod, python(source, "idle"), cpus=1)
    busy, busy_log = await start(pod, python(source, "busy"), cpus=0.2)
    await asyncio.gather(idle_log.shows("ready"), busy_log.shows("continuedcontinued"))
    for container in (idle, busy):
        container.signal(signal.SIGTERM)
        assert await container.wait() == 7
    assert idle_log.text == "ready\n"


def test_an_overrun_is_repaid_but_stops_no_process_for_more_than_a_period(monkeypatch):
    sent = []
    monkeypatch.setattr(os, "kill", lambda pid, number: sent.append((pid, number)))

    def signals_at(now, cpu, reaped=0.0):
        sent.clear()
        limit.enforce(now, {1: Sample(0, 0, 0, 0, 0), 2: Sample(1, cpu, reaped, 0, 0)})
        return sent

    limit, stop, resume = CpuLimit(0.1, 0, {}), [(2, signal.SIGSTOP)], [(2, signal.SIGCONT)]
    assert signals_at(0.005, cpu=0.005) == []
    assert signals_at(0.025, cpu=0.025) == stop
    assert signals_at(0.101, cpu=0.025) == resume
    assert signals_at(0.102, cpu=0.026) == stop
    assert signals_at(0.201, cpu=0.026) == resume
    assert signals_at(0.202, cpu=0.027) == []
    assert signals_at(0.250, cpu=0.027, reaped=0.01) == stop
    limit.let_run(0.26)
    assert sent[-1:] == resume
    assert signals_at(0.261, cpu=0.028, reaped=0.01) == []
    assert signals_at(0.271, cpu=0.038, reaped=0.01) == stop
