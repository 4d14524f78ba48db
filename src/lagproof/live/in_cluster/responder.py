"""Answers every request with its own number, and goes on doing so after its pod is deleted."""

from __future__ import annotations

import asyncio
import os
import signal
import time
from typing import Any

from . import run
from .prober import AGENT, ask, signature

_IDLE = 2  # Seconds.
_PEER = "lagproof-responder"


class _Responder:
    def __init__(self, body: bytes) -> None:
        head = "HTTP/1.1 200 OK\r\nCache-Control: no-store\r\nConnection: close\r\n"
        self._answer = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
        self._last_probe = float("-inf")

    @property
    def idle(self) -> bool:
        return time.monotonic() - self._last_probe > _IDLE

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # The client closes first, with a reset, to free the conntrack entry.
        limit = asyncio.get_running_loop().call_later(_IDLE, writer.close)
        try:
            request = await reader.readuntil(b"\r\n\r\n")
            if AGENT.encode() in request:
                self._last_probe = time.monotonic()
            elif _PEER.encode() in request and self.idle:
                return
            writer.write(self._answer)
            await reader.read(1)
        except (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            pass
        finally:
            limit.cancel()
            writer.close()


async def _serve(settings: dict[str, Any]) -> None:
    responder = _Responder(signature(settings["run"], int(os.environ["RESPONDER"])))
    deleted = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, deleted.set)
    await asyncio.start_server(responder.answer, *settings["listen"], backlog=1024)
    await deleted.wait()
    # An exit would change the EndpointSlice, and disturb a later round. So a deleted responder runs
    # until the probers are gone, which it learns by asking the responder that the Service now leads
    # to.
    while True:
        await asyncio.sleep(0.5)
        if responder.idle and await ask(settings, _PEER) is None:
            return


if __name__ == "__main__":
    run(lambda settings: asyncio.run(_serve(settings)))
