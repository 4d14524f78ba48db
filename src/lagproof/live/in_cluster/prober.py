"""Opens connections to the Service at a steady rate, and notes which responder answers.

Every time is on this node's own clock. Only lagproof relates it to another.
"""

from __future__ import annotations

import asyncio
import random
import re
import socket
import struct
import time
from collections import deque
from typing import Any

from . import report, run

AGENT = "lagproof-prober"
_PATIENCE = 2  # Seconds: enough for a lost packet to be sent again.
# While two responders are in the rules, chance hides one from a probe half of the time. So it may
# still have been there a few probes after its last answer, but hardly after twenty.
DOUBT = 3
PROOF = 20


def signature(run_name: str, number: int) -> bytes:
    return f"{run_name} {number}\n".encode()


def signer(run_name: str, answer: bytes) -> int | None:
    """The number of the responder of this run that gave the answer, if one did."""
    found = re.search(re.escape(run_name.encode()) + rb" (\d{1,4})\n", answer)
    return int(found[1]) if found else None


async def ask(address: tuple[str, int], run_name: str, agent: str = AGENT) -> int | None:
    request = f"GET / HTTP/1.1\r\nHost: lagproof\r\nUser-Agent: {agent}\r\n\r\n".encode()
    try:
        return signer(run_name, await asyncio.wait_for(_exchange(address, request), _PATIENCE))
    except (OSError, asyncio.TimeoutError):  # noqa: UP041 (two classes before Python 3.11)
        return None


async def _exchange(address: tuple[str, int], request: bytes) -> bytes:
    loop = asyncio.get_running_loop()
    with socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET) as connection:
        connection.setblocking(False)
        # A reset frees the nodes' connection tracking in seconds; a close would take minutes.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        await loop.sock_connect(connection, address)
        await loop.sock_sendall(connection, request)
        return await loop.sock_recv(connection, 1024)


class Tracker:
    """When each responder was first reached, and when the route to it was gone. Errs late."""

    def __init__(self, proof: int = PROOF) -> None:
        self.reached: dict[int, float] = {}
        self.left: dict[int, float] = {}
        self._proof = proof
        self._misses: dict[int, list[float]] = {}  # For those that have not left.

    def note(self, at: float, responder: int | None) -> bool:
        """Takes in a probe, in the order of their times. Returns whether it changed anything."""
        if responder is None:  # It may have been on its way to any of them.
            self._misses = {number: [] for number in self._misses}
            return False
        changed = responder not in self._misses
        self.reached.setdefault(responder, at)
        self.left.pop(responder, None)
        for number, misses in list(self._misses.items()):
            misses.append(at)
            if number != responder and len(misses) == self._proof:
                self.left[number] = self._misses.pop(number)[DOUBT - 1]
                changed = True
        self._misses[responder] = []
        return changed

    def state(self, now: float) -> dict[str, Any]:
        return {"now": now, "reached": dict(self.reached), "left": dict(self.left)}


async def _probe(settings: dict[str, Any]) -> None:
    """The rules choose as a connection opens, so that is its time, however slow the answer."""
    tracker, address = Tracker(), (settings["host"], settings["port"])
    pending: deque[tuple[float, asyncio.Task[int | None]]] = deque()
    report_due = 0.0
    while True:
        changed = False
        while pending and pending[0][1].done():
            at, probe = pending.popleft()
            changed |= tracker.note(at, probe.result())
        if changed or time.monotonic() >= report_due:
            report(tracker.state(time.monotonic()))
            # At uneven times, so that some meet the shortest wait of a log that is polled.
            report_due = time.monotonic() + random.uniform(0.5, 1.5)
        pending.append((time.monotonic(), asyncio.create_task(ask(address, settings["run"]))))
        await asyncio.sleep(1 / settings["rate"])


if __name__ == "__main__":
    run(lambda settings: asyncio.run(_probe(settings)))
