"""Which sandbox is chosen, and what the user is told."""

import errno
import os
import subprocess
import sys

import pytest

from lagproof.sandbox import SandboxError, open_sandbox
from lagproof.sandbox.blockers import HostSettings, explain

needs_namespaces = pytest.mark.parametrize("kind", ["namespaces"], indirect=True)

# Plays a differently set up host, inside namespaces of its own.
ON_ANOTHER_HOST = """
import asyncio, os, sys
from lagproof.sandbox import ContainerSpec, SandboxError, open_sandbox
from lagproof.sandbox.supervisor import linux

uid, gid = os.getuid(), os.getgid()
linux.unshare(linux.CLONE_NEWUSER | linux.CLONE_NEWNS, "the test's namespaces")
linux.write_setting("/proc/self/setgroups", "deny")
linux.write_setting("/proc/self/uid_map", f"0 {uid} 1")
linux.write_setting("/proc/self/gid_map", f"0 {gid} 1")
exec(sys.argv[1])

async def main(kind):
    async with open_sandbox(kind) as sandbox:
        print(f"{sandbox.kind}: {sandbox.reason}")
        pod = await sandbox.create_pod("web-0", {})
        spec = ContainerSpec(["sh", "-c", sys.argv[2]], os.environ, "/")
        await (await pod.start(spec, lambda chunk: print(chunk.decode(), end=""))).wait()

asyncio.run(main(None))
try:
    asyncio.run(main("namespaces"))
except SandboxError as error:
    print(error)
"""


def on_another_host(setup, script="echo ran"):
    argv = [sys.executable, "-c", ON_ANOTHER_HOST, setup, script]
    result = subprocess.run(argv, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


@needs_namespaces
async def test_namespaces_are_preferred(kind):
    async with open_sandbox() as sandbox:
        assert (sandbox.kind, sandbox.reason) == (kind, "user namespaces work here")


@needs_namespaces
@pytest.mark.parametrize("limit", ["max_user_namespaces", "max_net_namespaces"])
def test_a_sysctl_that_blocks_namespaces_is_named_with_its_remedy(kind, limit):
    chosen, ran, refusal = on_another_host(f"linux.write_setting('/proc/sys/user/{limit}', '0')")
    assert chosen.startswith(f"process: namespaces are turned off by the sysctl user.{limit}")
    assert ran == "ran"
    assert refusal.startswith("The namespaces sandbox cannot work")
    assert "--sandbox process" in refusal
    assert all(f"sudo sysctl user.{limit}=" in text for text in (chosen, refusal))


@needs_namespaces
def test_a_host_that_forbids_only_a_late_step_is_found_out_at_once(kind):
    # The sandbox's own PID namespace takes the one that is allowed.
    chosen, *_ = on_another_host("linux.write_setting('/proc/sys/user/max_pid_namespaces', '1')")
    assert chosen.startswith("process: a limit on namespaces has been reached")


@needs_namespaces
def test_a_masked_proc_as_in_a_container_leads_to_the_process_sandbox(kind):
    chosen, *_ = on_another_host("linux.mount('tmpfs', '/proc/fs')")
    assert chosen.startswith("process: ")
    assert "/proc" in chosen or "AppArmor" in chosen


@needs_namespaces
def test_tmp_works_where_a_mount_below_it_rules_out_an_overlay(kind, tmp_path):
    setup = f"linux.mount('tmpfs', '{tmp_path}'); open('{tmp_path}/file', 'w').write('host')"
    script = f"cat {tmp_path}/file >/tmp/copy$$; touch {tmp_path}/new 2>&- || cat /tmp/copy$$; echo"
    assert on_another_host(setup, script)[:2] == ["namespaces: user namespaces work here", "host"]


@needs_namespaces
def test_the_root_is_writable_where_the_host_has_mounts_below_etc_run_and_var(kind):
    setup = "linux.attach(linux.clone_tree('/etc/group'), '/etc/group'); "
    setup += "linux.mount('tmpfs', '/run/lock'); linux.mount('tmpfs', '/var/cache')"
    new = [
        f"{top}/lagproof-test" for top in ("/etc", "/run", "/run/lock", "/var/cache", "/var/lib")
    ]
    script = (
        f"for path in /etc/group {' '.join(new)}; do echo >>$path; done; head -c 5 /etc/group; echo"
    )
    assert on_another_host(setup, script)[:2] == ["namespaces: user namespaces work here", "root:"]
    assert not any(map(os.path.exists, new))


async def test_macos_gets_the_process_sandbox(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    async with open_sandbox() as sandbox:
        assert sandbox.kind == "process"
        assert "macOS" in sandbox.reason


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "jail"}, "Choose from container"),
        ({"forwards": [70000]}, "port 70000"),
    ],
)
async def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(SandboxError, match=message):
        async with open_sandbox(**arguments):
            pass


@pytest.mark.parametrize(
    ("code", "host", "reason", "remedy"),
    [
        (errno.EACCES, HostSettings(apparmor_restricts=True), "AppArmor", "apparmor_restrict"),
        (errno.EPERM, HostSettings(unprivileged_clone_off=True), "sysctl", "userns_clone=1"),
        (errno.EPERM, HostSettings(seccomp=True), "seccomp filter", "outside"),
        (
            errno.EPERM,
            HostSettings(seccomp=True, in_container=True, apparmor_restricts=True),
            "container's seccomp profile",
            "seccomp=unconfined",
        ),
        (errno.ENOSYS, HostSettings(kernel=(5, 4)), "too old", "5.12"),
        (errno.EOPNOTSUPP, HostSettings(), "veth driver", "modprobe"),
        (errno.ENOMEM, HostSettings(apparmor_restricts=True), "creating a veth pair", "Linux host"),
    ],
)
def test_the_explanation_fits_the_host_and_the_error(code, host, reason, remedy):
    blocker = explain("creating a veth pair: failed", code, host)
    assert reason in blocker.reason
    assert remedy in blocker.remedy
