"""Programs to run as pods, and ways to watch them."""

import asyncio
import contextlib
import os
import sys
import textwrap

from lagproof.sandbox import ContainerSpec
from lagproof.sandbox.supervisor import process_table

ENV = {"PATH": os.environ["PATH"]}
IDLE = ["sleep", "600"]


def python(source, *args):
    return [sys.executable, "-I", "-S", "-u", "-c", textwrap.dedent(source), *map(str, args)]


def shell(script):
    return ["sh", "-c", script]


# Answers each connection with its first argument, and leaves the client to close first.
SERVER = """
    import os, socket, sys
    listener = socket.create_server(("", int(os.environ.get("PORT", 80))), backlog=1024)
    print("listening")
    while True:
        with listener.accept()[0] as peer:
            peer.sendall(sys.argv[1].encode())
            peer.recv(1)
"""


class Log:
    def __init__(self):
        self.data = bytearray()
        self._grew = asyncio.Event()

    def __call__(self, chunk):
        self.data += chunk
        self._grew.set()

    @property
    def text(self):
        return self.data.decode()

    async def shows(self, text):
        while text not in self.text:
            self._grew.clear()
            await self._grew.wait()


async def start(pod, argv, *, env=ENV, cwd="/", mounts=(), **settings):
    log = Log()
    return await pod.start(ContainerSpec(argv, env, str(cwd), mounts, **settings), log), log


async def run(pod, argv, **options):
    container, log = await start(pod, argv, **options)
    return await container.wait(), log.text


async def output_of(pod, argv, **options):
    code, text = await run(pod, argv, **options)
    assert code == 0, text
    return text


async def run_in(container, argv):
    log = Log()
    process = await container.exec(argv, log)
    return await process.wait(), log.text


async def serve(pod, greeting):
    container, log = await start(pod, python(SERVER, greeting))
    await log.shows("listening")
    return container


async def greeting_of(pod):
    with await pod.connect(80) as sock:
        return (await asyncio.get_running_loop().sock_recv(sock, 100)).decode()


def live_processes():
    entries = process_table.from_proc() if sys.platform == "linux" else process_table.from_ps()
    return [entry for entry in entries if not entry.dead]


def descendants(pid=None):
    """Live ones, parents first."""
    table, found = live_processes(), [pid or os.getpid()]
    for parent in found:
        found.extend(entry.pid for entry in table if entry.parent == parent)
    return found[1:]


def alive(pids):
    return {entry.pid for entry in live_processes()} & set(pids)


async def survivors(pids):
    """Those that do not end. They are not our children, so there is nothing to wait on."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(30):
            while alive(pids):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
    return alive(pids)
