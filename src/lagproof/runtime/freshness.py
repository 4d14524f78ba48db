"""Tracks when a cache was last proved current, and who is waiting for the next proof."""

import asyncio
import math
from collections.abc import Callable
from typing import NamedTuple

from lagproof.runtime.timing import Interruptible, now


class CheckStart(NamedTuple):
    """Taken before a consistent read. A cache that matches the read was current at this time."""

    time: float
    asked: int  # How many calls of `catch_up` came before it.


class Freshness:
    def __init__(self) -> None:
        self.idle = Interruptible()  # A call of `catch_up` interrupts waits made through this.
        self._proved_at = -math.inf
        self._clock: Callable[[], float] | None = None
        self._asked = 0
        self._answered = 0
        self._proof = asyncio.Event()

    def staleness(self) -> float:
        # The loop's clock is kept, so that another thread can ask too.
        return self._clock() - self._proved_at if self._clock else math.inf

    @property
    def wanted(self) -> bool:
        return self._answered < self._asked

    def moment(self) -> CheckStart:
        return CheckStart(now(), self._asked)

    def prove(self, moment: CheckStart) -> None:
        self._answered = max(self._answered, moment.asked)
        self.mark_fresh(moment)

    def mark_fresh(self, moment: CheckStart) -> None:
        """Record that a probe watch saw no events. That resets staleness, but not `catch_up`."""
        self._clock = asyncio.get_running_loop().time
        self._proved_at = max(self._proved_at, moment.time)
        self._proof.set()
        self._proof = asyncio.Event()

    def revoke(self) -> None:
        self._proved_at = -math.inf

    def ask(self) -> int:
        """Request a proof that starts after this call. Returns a ticket to wait for."""
        if not self.wanted:
            self.idle.interrupt()
        self._asked += 1
        return self._asked

    async def answer(self, ticket: int) -> None:
        while self._answered < ticket:
            await self.next_proof()

    async def next_proof(self) -> None:
        await self._proof.wait()
