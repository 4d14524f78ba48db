"""A container's view of the files in the `namespaces` sandbox."""

import asyncio
import os
import signal
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from lagproof.sandbox import File, Mount, SandboxError, StartError, open_sandbox
from tests.sandbox.support import IDLE, output_of, python, run, run_in, shell, start

pytestmark = pytest.mark.parametrize("kind", ["namespaces"], indirect=True)

VOLUMES = {
    "config": {"app.ini": File(b"ini\n"), "bin/hook": File(b"#!/bin/sh\necho hook\n", 0o750)},
    "scratch": {},
}


@pytest.fixture
async def pod(sandbox):
    return await sandbox.create_pod("web-0", VOLUMES)


@pytest.fixture
def folder_in():
    """Makes a folder that holds a file, in a place that the test chooses."""
    made = []

    def make(parent):
        made.append(tempfile.TemporaryDirectory(dir=parent))
        (Path(made[-1].name) / "file").write_text("host\n")
        return Path(made[-1].name)

    yield make
    for folder in made:
        folder.cleanup()


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("parent", ["/var/tmp", "/tmp", "/dev/shm"])
async def test_the_hosts_working_folder_is_readable_and_never_changes(
    pod, folder_in, parent, read_only
):
    folder = folder_in(parent)
    script = shell("cat file; echo pod >file; touch new; rm -f file")
    _, text = await run(pod, script, cwd=folder, read_only=read_only)
    assert text.startswith("host\n")
    assert text.count("Read-only file system") == (3 if read_only or parent == "/dev/shm" else 0)
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"file": "host\n"}


async def test_with_a_read_only_root_only_the_kernels_file_systems_are_writable(pod):
    source = """
        import os
        for path in sorted({line.split()[4] for line in open("/proc/self/mountinfo")}):
            if os.path.exists(path) and not os.statvfs(path).f_flag & os.ST_RDONLY:
                print(path)
        print(os.access("/proc/sys/kernel/hostname", os.W_OK))
    """
    text = await output_of(pod, python(source), read_only=True)
    assert text.split() == ["/dev", "/dev/pts", "/dev/shm", "/proc", "False"]


async def test_a_socket_of_the_host_is_reachable_through_the_overlay(kind, folder_in):
    path = str(folder_in("/run/lock") / "socket")
    with socket.create_server(path, family=socket.AF_UNIX):
        async with open_sandbox(kind) as sandbox:
            source = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
            assert await run(await sandbox.create_pod("web", {}), python(source, path)) == (0, "")


async def test_harmless_devices_work_and_no_others_exist(pod):
    script = "echo a >/dev/null; head -c 4 /dev/urandom | wc -c >/dev/stdout; find /dev -type b"
    assert await output_of(pod, shell(script)) == "4\n"
    assert await run(pod, python("import os; os.openpty()")) == (0, "")


@pytest.mark.parametrize("parent", ["/tmp", "/dev/shm"])
async def test_scratch_folders_are_shared_with_exec_and_no_one_else(pod, parent):
    path = f"{parent}/lagproof-test-{os.getpid()}"
    container, log = await start(pod, shell(f"echo mine >{path}; echo ready; sleep 600"))
    await log.shows("ready")
    assert await run_in(container, ["cat", path]) == (0, "mine\n")
    assert await run(pod, ["test", "-e", path]) == (1, "")
    assert await output_of(pod, shell(f"echo other >{path}")) == ""
    assert not os.access(path, os.F_OK)


async def test_the_hosts_tmp_is_readable_and_stays_unchanged(pod, folder_in):
    folder = folder_in("/tmp")
    env = {"FOLDER": str(folder)}
    _, text = await run(pod, shell("cat $FOLDER/file; echo pod >$FOLDER/file"), env=env)
    assert text.startswith("host\n")
    assert (folder / "file").read_text() == "host\n"


async def test_an_empty_dir_at_tmp_hides_neither_the_program_nor_its_folder(pod, folder_in):
    program, cwd, library = (folder_in("/tmp") for _ in range(3))
    (program / "app").write_text("#!/bin/sh\ncat file $LIBPATH/file; echo run >>/tmp/n; cat /tmp/n")
    (program / "app").chmod(0o755)
    env = {"PATH": f"{program}:/usr/bin:/bin", "LIBPATH": str(library)}
    for runs in (1, 2):
        text = await output_of(pod, ["app"], env=env, cwd=cwd, mounts=[Mount("scratch", "/tmp")])
        assert text == "host\nhost\n" + "run\n" * runs


async def test_a_volume_at_tmp_wins_over_the_hosts_entry_of_the_same_name(sandbox, folder_in):
    folder = folder_in("/tmp")
    pod = await sandbox.create_pod("web-1", {"v": {f"{folder.name}/file": File(b"volume")}})
    assert await output_of(pod, ["cat", f"{folder}/file"], mounts=[Mount("v", "/tmp")]) == "volume"


@pytest.mark.parametrize(
    "path",
    ["/media", "/lagproof-test/a/b", "/etc/lagproof-test", "/var/run/lagproof-test", "/tmp/a/b/"],
)
async def test_a_volume_mounts_anywhere_and_the_rest_stays_as_it_was(pod, path):
    container, _ = await start(pod, IDLE, mounts=[Mount("config", path)], read_only=True)
    script = f"cat {path}/app.ini /etc/hostname; {path}/bin/hook; stat -c %a {path}/bin/hook"
    assert await run_in(container, shell(script)) == (0, "ini\nweb-0\nhook\n750\n")
    source = "import os; print([os.access(path, os.W_OK) for path in ('/', '/etc', '/var/run')])"
    assert await run_in(container, python(source)) == (0, "[False, False, False]\n")
    assert not os.access(f"{path}/app.ini", os.F_OK)


async def test_a_sub_path_adds_or_replaces_one_file_beside_the_hosts(pod, folder_in):
    folder = folder_in("/var/tmp")
    (folder / "old").write_text("old\n")
    (folder / "link").symlink_to("file")
    mounts = [Mount("config", f"{folder}/{name}", "app.ini") for name in ("old", "new")]
    text = await output_of(pod, ["cat", "link", "old", "new"], cwd=folder, mounts=mounts)
    assert text == "host\nini\nini\n"
    assert sorted(os.listdir(folder)) == ["file", "link", "old"]


async def test_volumes_nest_in_any_order_and_read_only_holds(pod):
    mounts = [Mount("scratch", "/app/cache", "made"), Mount("config", "/app", read_only=True)]
    code, text = await run(pod, shell("touch /app/cache/a && touch /app/app.ini"), mounts=mounts)
    assert code == 1
    assert "/app/app.ini" in text
    assert await output_of(pod, ["ls", "/v/made"], mounts=[Mount("scratch", "/v")]) == "a\n"


async def test_an_empty_dir_outlives_its_container_and_is_the_pods_own(sandbox, pod):
    mounts = [Mount("scratch", "/data")]
    container, _ = await start(pod, IDLE, mounts=mounts)
    await run_in(container, ["touch", "/data/kept"])
    container.signal(signal.SIGKILL)
    await container.wait()
    assert await output_of(pod, ["ls", "/data"], mounts=mounts) == "kept\n"
    other = await sandbox.create_pod("web-1", VOLUMES)
    assert await output_of(other, ["ls", "/data"], mounts=mounts) == ""


async def test_volumes_are_in_memory_and_not_among_the_hosts_mounts(sandbox):
    content = os.urandom(3 << 20)  # More than the channel holds at once.
    pod = await sandbox.create_pod("web-1", {"secret": {"key": File(content)}})
    container, _ = await start(pod, IDLE, mounts=[Mount("secret", "/secret")])
    result = await run_in(container, shell("stat -f -c %T /secret; wc -c </secret/key"))
    assert result == (0, f"tmpfs\n{len(content)}\n")
    assert pod.ip not in await asyncio.to_thread(Path("/proc/self/mounts").read_text)
    assert pod.ip not in os.listdir("/dev/shm")


@pytest.mark.parametrize(
    ("mount", "message"),
    [
        (Mount("missing", "/data"), "no volume 'missing'"),
        (Mount("config", "/data", "../1"), "leads out of volume"),
        (Mount("config", "/etc", "app.ini"), "at /etc: a folder is there"),
        (Mount("config", sys.executable), "a file is there"),
        (Mount("config", "/"), "hide every file"),
    ],
)
async def test_a_mount_that_cannot_work_says_why(pod, mount, message):
    with pytest.raises(StartError, match=message):
        await start(pod, IDLE, mounts=[mount])


async def test_a_file_cannot_be_placed_outside_its_volume(sandbox, tmp_path):
    with pytest.raises(SandboxError, match="leads out of volume"):
        await sandbox.create_pod("bad", {"v": {f"../../../..{tmp_path}/file": File(b"")}})
    assert not list(tmp_path.iterdir())
    assert await run(await sandbox.create_pod("good", {}), ["true"]) == (0, "")
