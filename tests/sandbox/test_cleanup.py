"""However a container, lagproof or the supervisor ends, nothing is left and nothing hangs."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import pytest

from lagproof.sandbox import SandboxError, open_sandbox
from lagproof.sandbox.supervisor import process_table
from tests.sandbox.support import IDLE, alive, descendants, python, start, survivors

# Leaves a child in its group, one in another group and, where it can be caught, a daemon.
BREEDER = """
    import os, subprocess, sys, time
    subprocess.Popen(["sleep", "600"])
    subprocess.Popen(["sleep", "600"], process_group=0)
    if sys.platform == "linux":
        subprocess.run(["sh", "-c", "sleep 600 &"], start_new_session=True)
    print("ready")
    time.sleep(600)
"""

LAGPROOF = """
import asyncio, os, sys
from lagproof.sandbox import ContainerSpec, File, Mount, open_sandbox

async def main():
    async with open_sandbox(sys.argv[1]) as sandbox:
        pod = await sandbox.create_pod("web-0", {"secret": {"token": File(b"hunter2")}})
        spec = ContainerSpec(sys.argv[2:], os.environ, "/", [Mount("secret", "/secret")])
        container = await pod.start(spec, lambda chunk: os.write(1, chunk))
        await container.wait()

asyncio.run(main())
"""


async def test_all_that_a_container_started_is_dead_when_wait_returns(sandbox, pod):
    neighbour, _ = await start(await sandbox.create_pod("other", {}), IDLE)
    others = set(descendants())
    container, log = await start(pod, python(BREEDER))
    await log.shows("ready")
    family = [pid for pid in descendants() if pid not in others]
    if sandbox.kind == "process":
        del family[0]  # Its supervisor.
    assert len(family) >= 3

    container.signal(signal.SIGKILL)
    await container.wait()
    assert not alive(family)
    assert await (await neighbour.exec(["true"], print)).wait() == 0


@pytest.mark.parametrize(
    ("kill", "number"),
    [(os.kill, signal.SIGKILL), (os.killpg, signal.SIGKILL), (os.killpg, signal.SIGINT)],
    ids=["sigkill", "sigkill-of-group", "ctrl-c"],
)
async def test_nothing_outlives_lagproof(kind, kill, number, tmp_path):
    lagproof = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", LAGPROOF, kind, *python(BREEDER)),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # `pytest &` ignores it.
    )
    try:
        assert await lagproof.stdout.readline() == b"ready\n"
        family = descendants(lagproof.pid)
        assert len(family) >= 4
    finally:
        kill(lagproof.pid, number)
        await lagproof.communicate()
    assert not await survivors(family)
    assert not list(tmp_path.iterdir())


async def test_cancellation_at_any_step_leaves_no_process_or_descriptor(kind):
    async def use(started):
        async with open_sandbox(kind, forwards=[5432]) as sandbox:
            pod = await sandbox.create_pod("web-0", {})
            container, _ = await start(pod, IDLE)
            started.set()
            await container.wait()

    class CancelledAt:
        """Drives a coroutine, and cancels its task as it suspends for the nth time."""

        def __init__(self, coroutine, step):
            self.coroutine, self.step = coroutine, step

        def __await__(self):
            resume, value = self.coroutine.send, None
            while True:
                awaited = resume(value)
                self.step -= 1
                if self.step == 0:
                    asyncio.current_task().cancel()
                try:
                    resume, value = self.coroutine.send, (yield awaited)
                except BaseException as error:
                    resume, value = self.coroutine.throw, error

    processes, fds = set(descendants()), len(os.listdir("/dev/fd"))
    started, step = asyncio.Event(), 0
    while not started.is_set():
        step += 1
        with pytest.raises(asyncio.CancelledError):
            await asyncio.ensure_future(CancelledAt(use(started), step))
        assert set(descendants()) <= processes
        assert len(os.listdir("/dev/fd")) <= fds
    assert step > 1


async def test_a_cancelled_start_kills_its_command(pod):
    await start(pod, IDLE)
    before = set(descendants())
    starting = asyncio.create_task(start(pod, IDLE))
    await asyncio.sleep(0)  # The request is on its way.
    starting.cancel()
    later, _ = await start(pod, ["true"])  # Requests are served in order.
    await later.wait()
    assert not await survivors(set(descendants()) - before)


@pytest.mark.parametrize("victim", [0, -1], ids=["outermost", "innermost"])
async def test_the_supervisors_death_fails_waiting_calls_and_ends_the_pods(kind, victim):
    before = set(descendants())
    async with open_sandbox(kind) as sandbox:
        pod = await sandbox.create_pod("web-0", {})
        container, _ = await start(pod, IDLE)
        *supervisors, _ = family = [pid for pid in descendants() if pid not in before]

        os.kill(supervisors[-1], signal.SIGSTOP)  # Holds the call unanswered.
        calls = [asyncio.create_task(c) for c in (container.wait(), container.exec(IDLE, print))]
        await asyncio.sleep(0)
        os.kill(supervisors[victim], signal.SIGKILL)

        for call in calls:
            with pytest.raises(SandboxError, match="supervisor died"):
                await call
        assert not await survivors(family)
        container.signal(signal.SIGTERM)
        await pod.remove()


@pytest.mark.skipif(not Path("/bin/ps").exists(), reason="ps is not installed")
async def test_ps_is_enough_to_find_a_family_where_there_is_no_proc():
    leader = await asyncio.create_subprocess_exec(
        *python(BREEDER.replace('sys.platform == "linux"', "False")),
        stdout=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        await leader.stdout.readline()
        children = descendants(leader.pid)
        process_table.kill_family(leader.pid, process_table.from_ps)
        assert len(children) == 2
        assert alive([leader.pid, *children]) == {leader.pid}
    finally:
        leader.kill()
        await leader.communicate()
