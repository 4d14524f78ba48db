"""Starts a supervisor process, sends it requests, and makes sure that it ends."""

import asyncio
import contextlib
import errno
import itertools
import os
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Sequence
from typing import Any, Literal

from .base import Output, SandboxError
from .output import OutputPipe
from .supervisor import process_table, wire

_KILLED = 128 + signal.SIGKILL
_EXIT_TIMEOUT = 10.0
_STDERR_KEPT = 2000  # Bytes of the supervisor's stderr to keep: the end of a traceback.

_BOOTSTRAP = "import sys; sys.path.append(sys.argv[1]); from supervisor.{} import main; main()"


class RefusedError(Exception):
    """The supervisor could not carry out one request, and goes on running."""

    def __init__(self, message: str, code: int | None) -> None:
        super().__init__(message)
        self.errno = code


class SupervisorClient:
    def __init__(self, program: Literal["init", "session"]) -> None:
        # Not a coroutine, so a cancellation cannot leave a started process without an owner.
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count(1)
        self._calls: dict[int, asyncio.Future[tuple[wire.Message, list[int]]]] = {}
        self._watched: dict[int, tuple[asyncio.Future[int | None], OutputPipe]] = {}
        self._pipes: list[OutputPipe] = []  # A pipe outlives its process if children still write.
        self._outbox: deque[tuple[memoryview, list[int]]] = deque()
        self._stderr_tail = b""
        self.oom_killed: set[int] = set()  # Process ids, as `watch` gives them.
        self._closing = False
        self._broken = False
        self._ended: asyncio.Future[None] = self._loop.create_future()
        try:
            self._launch(program)
        except OSError as error:
            raise SandboxError(f"Cannot start the sandbox's supervisor: {error}") from error
        self._receiver = wire.Receiver(self._channel)
        self._channel.setblocking(False)
        self._loop.add_reader(self._channel.fileno(), self._read)

    @property
    def ended(self) -> bool:
        """Whether the supervisor and every process that it started have exited."""
        return self._ended.done()

    def failure(self) -> SandboxError:
        if not self._broken:
            return SandboxError("The sandbox has been closed.")
        words = self._stderr_tail.decode(errors="replace").strip()
        return SandboxError(
            "The sandbox's supervisor died, and its pods with it"
            + (f":\n{words}" if words else ". Something killed it, or memory ran out.")
        )

    async def call(self, op: str, fds: Sequence[int] = (), **args: object) -> Any:
        """Send a request, and return the reply's value or socket.

        Raises `RefusedError` and `SandboxError`.
        """
        if self._closing:
            raise self.failure()
        number = next(self._numbers)
        self._post({"op": op, "call": number, **args}, fds)
        future = self._calls[number] = self._loop.create_future()
        try:
            reply, received = await future
        except asyncio.CancelledError:
            if future.done() and not future.cancelled() and not future.exception():
                wire.close_all(future.result()[1])
            raise
        if "error" in reply:
            raise RefusedError(reply["error"], reply["errno"])
        if wire.LOST in received:
            raise RefusedError(os.strerror(errno.EMFILE), errno.EMFILE)
        return socket.socket(fileno=received[0]) if received else reply["value"]

    def notify(self, op: str, **args: object) -> None:
        """Send a request that has no reply. Requests are carried out in order."""
        if not self._closing:
            self._post({"op": op, **args}, ())

    def watch(self, output: Output) -> tuple[int, int, asyncio.Future[int | None]]:
        """Prepare for a new process: return its id, its output descriptor and its future exit code.

        The caller closes the descriptor. The code is None if the supervisor dies first.
        """
        if self._closing:
            raise self.failure()
        number, pipe, code = next(self._numbers), OutputPipe(output), self._loop.create_future()
        self._pipes = [*(old for old in self._pipes if not old.closed), pipe]
        self._watched[number] = code, pipe
        return number, pipe.write_end, code

    def forget(self, process: int) -> None:
        self._watched.pop(process, None)

    def shut(self) -> None:
        """Close the channel, at which the supervisor kills its processes and exits by itself."""
        if self._closing:
            return
        self._closing = True
        self._loop.remove_reader(self._channel.fileno())
        self._loop.remove_writer(self._channel.fileno())
        with contextlib.suppress(OSError):  # A fork of this process may hold a copy.
            self._channel.shutdown(socket.SHUT_RDWR)
        self._channel.close()
        while self._outbox:
            wire.close_all(self._outbox.popleft()[1])
        self._loop.run_in_executor(None, self._reap).add_done_callback(self._on_reaped)

    async def close(self) -> None:
        self.shut()
        await asyncio.shield(self._ended)

    def _launch(self, program: str) -> None:
        options = ["-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}"]
        if sys.dont_write_bytecode:
            options.append("-B")
        here = os.path.dirname(os.path.abspath(__file__))
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as undo:
            self._channel, far_end = socket.socketpair()
            undo.enter_context(self._channel)
            theirs.enter_context(far_end)
            self._stderr = OutputPipe(self._on_stderr)
            undo.callback(self._stderr.close)
            theirs.callback(os.close, self._stderr.write_end)
            self._process = subprocess.Popen(
                [sys.executable, *options, "-c", _BOOTSTRAP.format(program), here],
                stdin=far_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=self._stderr.write_end,
                cwd="/",
                start_new_session=True,  # Out of reach of Ctrl-C, and of a kill of our group.
            )
            undo.pop_all()

    def _on_stderr(self, data: bytes) -> None:
        self._stderr_tail = (self._stderr_tail + data)[-_STDERR_KEPT:]

    def _post(self, message: wire.Message, fds: Sequence[int]) -> None:
        data = memoryview(wire.encode(message, len(fds)))
        self._outbox.append((data, [os.dup(fd) for fd in fds]))
        if len(self._outbox) == 1:
            self._write()

    def _write(self) -> None:
        while self._outbox:
            data, fds = self._outbox[0]
            try:
                sent = wire.send_some(self._channel, data, fds)
            except BlockingIOError:
                self._loop.add_writer(self._channel.fileno(), self._write)
                return
            except OSError:
                self._break()
                return
            wire.close_all(fds)
            if sent < len(data):
                self._outbox[0] = data[sent:], []
            else:
                self._outbox.popleft()
        self._loop.remove_writer(self._channel.fileno())

    def _read(self) -> None:
        try:
            messages = self._receiver.receive()
        except BlockingIOError:
            return
        except (EOFError, OSError):
            self._break()
            return
        for message, fds in messages:
            if "exited" in message:
                self._exited(message["exited"], message["code"])
            elif "oom" in message:
                self.oom_killed.add(message["oom"])
            elif (future := self._calls.pop(message["reply"])).cancelled():
                wire.close_all(fds)
            else:
                future.set_result((message, fds))

    def _exited(self, process: int, code: int | None) -> None:
        if process in self._watched:
            future, pipe = self._watched.pop(process)
            pipe.flush()
            future.set_result(code)

    def _break(self) -> None:
        self._broken = True
        self.shut()

    def _reap(self) -> None:
        if not self._broken:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_TIMEOUT)
                return
        # A supervisor that is dead or stuck cannot clean up for itself.
        process_table.kill_family(self._process.pid)
        self._process.kill()
        self._process.wait()

    def _on_reaped(self, reaping: asyncio.Future[None]) -> None:
        for pipe in (self._stderr, *self._pipes):
            pipe.close()
        for process in list(self._watched):
            self._exited(process, None if self._broken else _KILLED)
        for future in self._calls.values():
            if not future.done():
                future.set_exception(self.failure())
        self._calls.clear()
        self._ended.set_result(None)
        reaping.result()
