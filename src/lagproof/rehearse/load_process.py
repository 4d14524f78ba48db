"""Starts the load process, and exchanges commands and replies with it."""

import asyncio
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress

import msgspec

from lagproof.kubelet.output import Tail
from lagproof.load.protocol import Command, Configure, Reply, SendBeforeSignal
from lagproof.runtime import background
from lagproof.sandbox import Sandbox


class LoadDied(Exception):
    """The message is its exit code and the last line of its output."""


class RequestsBeforeSignal:
    """Holds a pod's stop signals back until the load has started requests on that pod."""

    def __init__(self, send: Callable[[Command], None], timeout: float = 0.05) -> None:
        self._send, self._timeout = send, timeout
        self._waiting: dict[str, asyncio.Event] = {}

    async def wait(self, pod: str) -> None:
        # Containers that stop together share one wait, so that they are signalled together.
        if pod not in self._waiting:
            self._waiting[pod] = asyncio.Event()
            self._send(SendBeforeSignal(pod))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._waiting[pod].wait(), self._timeout)

    def release(self, pod: str) -> None:
        self._waiting.pop(pod).set()


@asynccontextmanager
async def load_process(
    sandbox: Sandbox,
    config: Configure,
    on_reply: Callable[[Reply], None],
    flows: socket.socket | None = None,
) -> AsyncIterator[Callable[[Command], None]]:
    """Gives the function that sends a command. If the process dies, the block is interrupted."""
    ours, theirs = socket.socketpair()
    output = Tail()
    with theirs:
        socket.send_fds(ours, [b"\n"], [flows.fileno()] if flows else [])
        reader, writer = await asyncio.open_connection(sock=ours)
        # -P: a file in the user's folder must not stand in for one of our modules.
        argv = [sys.executable, "-P", "-m", "lagproof.load"]
        process = await sandbox.start_client(argv, theirs, output.write)

    async def listen() -> None:
        decoder = msgspec.json.Decoder(Reply)
        # If the load process dies, its last line may be cut short.
        with suppress(ConnectionError, msgspec.DecodeError):
            async for line in reader:
                on_reply(decoder.decode(line))
        code = await process.wait()
        raise LoadDied(f"exit code {code}. {output.text(str, lines=1)}".strip(". \n"))

    with closing(writer):
        async with background() as start:
            start(listen())
            writer.write(msgspec.json.encode(config) + b"\n")
            yield lambda command: writer.write(msgspec.json.encode(command) + b"\n")
