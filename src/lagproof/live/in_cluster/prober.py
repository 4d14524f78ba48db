"""Opens connections to the Service at a steady rate, and notes which responder answers.

All times are on this node's monotonic clock. lagproof converts them to its own.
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
_MAX_ANSWER = 16384
_TIMEOUT = 2  # Seconds: enough for a lost packet to be sent again.
# While the rules hold two responders, each probe misses a given one half of the time. So a route is
# taken to have lasted for a few probes after its last answer, and is confirmed gone after twenty
# misses in a row.
MARGIN_PROBES = 3
MISSES_TO_CONFIRM = 20


def signature(run_name: str, number: int) -> bytes:
    return f"{run_name} {number}\n".encode()


def responder_of(run_name: str, answer: bytes) -> int | None:
    """Which of this run's responders gave the answer, or None if something else did."""
    found = re.search(re.escape(run_name.encode()) + rb" (\d{1,4})\n", answer)
    return int(found[1]) if found else None


async def ask(settings: dict[str, Any], agent: str = AGENT) -> int | None:
    """Which responder answers a new connection to the Service, if any does."""
    try:
        return await asyncio.wait_for(_exchange(settings, agent), _TIMEOUT)
    except (OSError, asyncio.TimeoutError):  # noqa: UP041 (two classes before Python 3.11)
        return None


async def _exchange(settings: dict[str, Any], agent: str) -> int | None:
    loop, address = asyncio.get_running_loop(), (settings["host"], settings["port"])
    # A service mesh routes by the Host header, not by the address.
    headers = f"Host: {settings['service']}\r\nUser-Agent: {agent}\r\nConnection: close\r\n"
    with socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET) as connection:
        connection.setblocking(False)
        # A reset frees the conntrack entry in seconds; after a close it would stay for minutes.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        await loop.sock_connect(connection, address)
        await loop.sock_sendall(connection, f"GET / HTTP/1.1\r\n{headers}\r\n".encode())
        answer = b""
        # A mesh's proxy may send the headers and the body separately.
        while len(answer) < _MAX_ANSWER and (data := await loop.sock_recv(connection, _MAX_ANSWER)):
            answer += data
            if (responder := responder_of(settings["run"], answer)) is not None:
                return responder
        return None


class Tracker:
    """When each responder was first reached, and when its route was gone (if in doubt, later)."""

    def __init__(self, misses_to_confirm: int = MISSES_TO_CONFIRM) -> None:
        self.reached: dict[int, float] = {}
        self.left: dict[int, float] = {}
        self._misses_to_confirm = misses_to_confirm
        # Probe times since each routed responder's last answer.
        self._misses: dict[int, list[float]] = {}

    def note(self, at: float, responder: int | None) -> bool:
        """Records a probe's result, in time order. Returns whether `reached` or `left` changed."""
        if responder is None:  # The failed probe may have gone to any responder.
            self._misses = {number: [] for number in self._misses}
            return False
        changed = responder not in self._misses
        self.reached.setdefault(responder, at)
        self.left.pop(responder, None)
        for number, misses in list(self._misses.items()):
            misses.append(at)
            if number != responder and len(misses) == self._misses_to_confirm:
                self.left[number] = self._misses.pop(number)[MARGIN_PROBES - 1]
                changed = True
        self._misses[responder] = []
        return changed

    def state(self, now: float) -> dict[str, Any]:
        return {"now": now, "reached": dict(self.reached), "left": dict(self.left)}


async def _probe(settings: dict[str, Any]) -> None:
    """A probe is timed when it connects, since that is when the rules choose the pod."""
    tracker = Tracker()
    pending: deque[tuple[float, asyncio.Task[int | None]]] = deque()
    report_due = 0.0
    while True:
        changed = False
        while pending and pending[0][1].done():
            at, probe = pending.popleft()
            changed |= tracker.note(at, probe.result())
        if changed or time.monotonic() >= report_due:
            report(tracker.state(time.monotonic()))
            # The kubelet may poll the log. At random intervals, some report is written just before
            # a poll.
            report_due = time.monotonic() + random.uniform(0.5, 1.5)
        pending.append((time.monotonic(), asyncio.create_task(ask(settings))))
        await asyncio.sleep(1 / settings["rate"])


if __name__ == "__main__":
    run(lambda settings: asyncio.run(_probe(settings)))
