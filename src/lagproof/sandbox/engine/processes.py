"""A running container, and the commands in it. Each is followed by a client attached to it."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from ..base import Delays, Output, Process, SandboxError, StartError
from ..output import OutputPipe
from ..remote import checked
from ..supervisor import process_table
from .client import Engine, EngineError

_POLL = 0.1
_LAST_WORDS = 1000


class Attached:
    """The client passes on its process's output, and exits with its code."""

    def __init__(self, engine: Engine, words: Sequence[str], output: Output) -> None:
        self._output = output
        self._client: asyncio.subprocess.Process | None = None
        self.last_words = b""
        self.ended = asyncio.create_task(self._follow(engine, words))
        self.ended.add_done_callback(lambda task: task.cancelled() or task.exception())

    def signal(self, number: int) -> None:
        """No engine can signal what `exec` started. A kill only stops the wait for it."""
        if number == signal.SIGKILL and self._client and self._client.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._client.pid, number)

    async def wait(self) -> int:
        code = await asyncio.shield(self.ended)
        return code if code >= 0 else 128 - code

    async def _follow(self, engine: Engine, words: Sequence[str]) -> int:
        pipe = OutputPipe(self._write)
        with contextlib.closing(pipe):
            try:
                self._client = await engine.attach(
                    *words, stdout=pipe.write_end, stderr=subprocess.STDOUT
                )
            finally:
                os.close(pipe.write_end)
            try:
                return await self._client.wait()
            finally:
                self.signal(signal.SIGKILL)

    def _write(self, chunk: bytes) -> None:
        self.last_words = (self.last_words + chunk)[-_LAST_WORDS:]
        self._output(chunk)


def visible_pid(inspected: Any) -> int | None:
    """A container's main process, if it is on this machine and in our view."""
    pid: int = inspected["State"]["Pid"]
    for name in ("cgroup", "mountinfo"):  # Without root, it may have no cgroup of its own.
        with contextlib.suppress(OSError):
            if inspected["Id"].encode() in Path(f"/proc/{pid}/{name}").read_bytes():
                return pid
    return None


class EngineContainer:
    def __init__(self, engine: Engine, name: str, output: Output, delays: Delays) -> None:
        """Starts a container that has been created."""
        self.delays = delays
        self._engine = engine
        self._name = name
        self._main = Attached(engine, ("start", "--attach", name), output)
        self._main.ended.add_done_callback(lambda _: self._on_end())
        self._pid: int | None = None
        self._pidfd: int | None = None
        self._died_at: float | None = None
        self._signalled_at: float | None = None  # While the engine is at it.
        self._stopping_since: float | None = None  # If the engine has had to signal it.
        self._execs: list[Attached] = []

    @property
    def is_over(self) -> bool:
        return self._main.ended.done()

    async def started(self) -> None:
        """Raises `StartError`."""
        while True:
            await asyncio.wait([self._main.ended], timeout=_POLL)
            was_over = self.is_over
            inspected = await self._engine.inspect("container", self._name)
            if not inspected["State"]["StartedAt"].startswith("0001"):
                self._watch(visible_pid(inspected))
                return
            if was_over:
                await self._main.wait()  # It may have failed to start at all.
                raise StartError(self._main.last_words.decode(errors="replace").strip())

    def signal(self, number: int) -> None:
        if self.is_over or self._died_at or self._engine.closed:
            return
        if sys.platform == "linux" and self._pidfd is not None:
            # The engine would do just this, some tenths of a second later.
            with contextlib.suppress(PermissionError):
                with contextlib.suppress(ProcessLookupError):
                    signal.pidfd_send_signal(self._pidfd, number)
                return
        self._stopping_since = self._stopping_since or time.time()
        if number != signal.SIGKILL:
            self._signalled_at = time.monotonic()
        name = next((each.name for each in signal.Signals if each == number), str(number))
        name = str(number) if name.startswith("SIGRT") else name
        self._engine.begin("kill", "--signal", name, self._name).add_done_callback(self._on_signal)

    async def wait(self) -> int:
        code = await self._main.wait()
        if self._main.ended.result() < 0 and not self._engine.closed:
            raise SandboxError(f"Something killed the {self._engine.traits.name} client.")
        if self._stopping_since and not self.delays.exit:
            await self._ask_when_it_exited(self._stopping_since)
        return code

    async def exec(self, argv: Sequence[str], output: Output) -> Process:
        if self.is_over or self._died_at:
            raise StartError("the container has exited")
        process = Attached(self._engine, ("exec", self._name, *checked(argv)), output)
        self._execs = [*(each for each in self._execs if not each.ended.done()), process]
        return process

    async def handles(self, number: int) -> bool | None:
        return None if self._pid is None else process_table.handles(self._pid, number)

    async def end(self) -> None:
        """Kill it, and wait for its clients."""
        if not self.is_over and not self._engine.closed:
            with contextlib.suppress(EngineError):
                await self._engine.call("rm", "--force", "--volumes", self._name)
        clients = [self._main, *self._execs]
        _, stuck = await asyncio.wait([each.ended for each in clients], timeout=1)
        for each in clients:
            each.signal(signal.SIGKILL)
        if stuck:
            await asyncio.wait(stuck)

    async def _ask_when_it_exited(self, earliest: float) -> None:
        with contextlib.suppress(SandboxError, ValueError):
            state = (await self._engine.inspect("container", self._name))["State"]
            exited = datetime.fromisoformat(state["FinishedAt"]).timestamp()
            if earliest < exited < time.time():  # Or else the engine's clock is not ours.
                self.delays.exit = time.time() - exited

    def _watch(self, pid: int | None) -> None:
        if sys.platform == "linux" and pid and not self.is_over:
            with contextlib.suppress(OSError):
                self._pid, self._pidfd = pid, os.pidfd_open(pid)
                asyncio.get_running_loop().add_reader(self._pidfd, self._on_death)

    def _on_signal(self, _: object = None) -> None:
        if self._signalled_at:
            self.delays.signal, self._signalled_at = time.monotonic() - self._signalled_at, None

    def _on_death(self) -> None:
        self._on_signal()
        self._died_at = time.monotonic()
        self._unwatch()

    def _on_end(self) -> None:
        self._on_signal()
        if self._died_at:
            self.delays.exit = time.monotonic() - self._died_at
        self._unwatch()

    def _unwatch(self) -> None:
        if self._pidfd is not None:
            asyncio.get_running_loop().remove_reader(self._pidfd)
            os.close(self._pidfd)
        self._pid = self._pidfd = None
