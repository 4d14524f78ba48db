"""The rehearsal's end of the line to its load process."""

import asyncio
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress

import msgspec

from lagproof.kubelet.output import Tail
from lagproof.load.protocol import Command, Configure, Reply
from lagproof.runtime import background
from lagproof.sandbox import Sandbox


class LoadDied(Exception):
    """The message is its exit code and its last words."""


@asynccontextmanager
async def load_process(
    sandbox: Sandbox,
    config: Configure,
    on_reply: Callable[[Reply], None],
    flows: socket.socket | None = None,
) -> AsyncIterator[Callable[[Command], None]]:
    """Gives the function that sends an order. If the process dies, the block is interrupted."""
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
        with suppress(ConnectionError, msgspec.DecodeError):  # Its death may cut a line.
            async for line in reader:
                on_reply(decoder.decode(line))
        code = await process.wait()
        raise LoadDied(f"exit code {code}. {output.text(str, lines=1)}".strip(". \n"))

    with closing(writer):
        async with background() as start:
            start(listen())
            writer.write(msgspec.json.encode(config) + b"\n")
            yield lambda order: writer.write(msgspec.json.encode(order) + b"\n")
