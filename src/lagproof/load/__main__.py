"""The load process. Standard input is a socket to the rehearsal; it ends when that closes."""

import asyncio
import gc
import os
import socket

import msgspec

from lagproof.load.flows import Flows
from lagproof.load.generator import Generator
from lagproof.load.limits import allow_many_sockets
from lagproof.load.protocol import Command, Configure, Reply
from lagproof.recording.facts import Request, StreamEnded

_BATCH = 0.005


class _Replies:
    """Sends the plentiful ones in batches: a write for each would cost both processes more."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._encoder = msgspec.json.Encoder()
        self._waiting: list[Reply] = []

    def add(self, reply: Reply) -> None:
        self._waiting.append(reply)
        if not isinstance(reply, Request | StreamEnded):
            self._flush()
        elif len(self._waiting) == 1:
            asyncio.get_running_loop().call_later(_BATCH, self._flush)

    def _flush(self) -> None:
        self._writer.write(self._encoder.encode_lines(self._waiting))
        self._waiting.clear()


async def serve(channel: socket.socket) -> None:
    _, given, _, _ = socket.recv_fds(channel, 1, 1)
    flows = Flows(socket.socket(fileno=given[0])) if given else None
    reader, writer = await asyncio.open_connection(sock=channel, limit=2**30)
    decoder = msgspec.json.Decoder(Command)
    config = msgspec.json.decode(await reader.readline(), type=Configure)
    async with asyncio.TaskGroup() as tasks:
        load = Generator(config, tasks, _Replies(writer).add, flows)
        async for line in reader:
            load.handle(decoder.decode(line))
        os._exit(0)  # Nobody is left to on_reply of the requests that are still running.


if __name__ == "__main__":
    allow_many_sockets()
    gc.freeze()  # Keeps collections short, and so the schedule tight.
    gc.set_threshold(20_000, 20, 100)
    asyncio.run(serve(socket.socket(fileno=0)))
