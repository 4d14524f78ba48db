"""Timing helpers: back-off, interruptible waits, and long loops that yield to the event loop."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from itertools import islice
from typing import TypeVar

S = TypeVar("S")

_FIRST_PAUSE = 0.4  # Seconds.
_LONGEST_PAUSE = 30.0  # Seconds.
_SLICE = 0.005  # Seconds of work between turns of the event loop.
_BATCH = 16  # Steps between looks at the clock.


def now() -> float:
    return asyncio.get_running_loop().time()


class Backoff:
    """Exponential back-off with jitter. The first delay is zero, since watches close routinely."""

    def __init__(self) -> None:
        self._pause = 0.0

    def reset(self) -> None:
        self._pause = 0.0

    def next(self) -> float:
        pause = self._pause
        self._pause = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        return pause * random.uniform(1, 2)


class Interruptible:
    """Lets one task end a block that another is waiting in."""

    def __init__(self) -> None:
        self._timeout: asyncio.Timeout | None = None

    @asynccontextmanager
    async def block(self, seconds: float | None = None) -> AsyncIterator[None]:
        """A block that ends without an error on `interrupt`, or after `seconds`."""
        timeout = asyncio.timeout(seconds)
        try:
            async with timeout:
                self._timeout = timeout
                yield
        except TimeoutError:
            if not timeout.expired():
                raise
        finally:
            self._timeout = None

    async def sleep(self, seconds: float) -> None:
        async with self.block():
            await asyncio.sleep(seconds)

    def interrupt(self) -> None:
        if self._timeout is not None and not self._timeout.expired():
            self._timeout.reschedule(0)


async def in_slices(steps: Iterable[S], take: Callable[[S], object]) -> None:
    """Call `take` on every step, yielding to the event loop every few milliseconds."""
    remaining = iter(steps)
    pause_at = time.perf_counter() + _SLICE
    while batch := list(islice(remaining, _BATCH)):
        for step in batch:
            take(step)
        if len(batch) == _BATCH and time.perf_counter() >= pause_at:
            await asyncio.sleep(0)
            pause_at = time.perf_counter() + _SLICE
