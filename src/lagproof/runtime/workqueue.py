"""A deduplicating, rate-limited queue of keys, like client-go's workqueue."""

import asyncio
import bisect
import time
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

# client-go's limits: each key backs off by itself, and all retries share one budget.
_FIRST_RETRY = 0.005  # Seconds.
_LONGEST_RETRY = 1000.0  # Seconds.
_RETRIES_PER_SECOND = 10
_RETRY_BURST = 100

BUCKETS = tuple(float(f"1e{exponent}") for exponent in range(-8, 4))  # Seconds; upstream's.


@dataclass
class Durations:
    counts: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    total: float = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect.bisect_left(BUCKETS, seconds)] += 1
        self.total += seconds


@dataclass
class QueueStats:
    """Plain numbers, so that counting costs next to nothing and needs no metrics library."""

    adds: int = 0
    retries: int = 0
    waited: Durations = field(default_factory=Durations)
    worked: Durations = field(default_factory=Durations)


class WorkQueue(Generic[K]):
    """One worker has a key at a time; a key added meanwhile is handed out once more after."""

    def __init__(self) -> None:
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        # Each maps a key to the time when it got there. A key is never in both `_ready` and
        # `_taken`.
        self._wanted: dict[K, float] = {}
        self._taken: dict[K, float] = {}
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._backoff: dict[K, float] = {}
        self._budget_full_at = float("-inf")
        self.stats = QueueStats()

    @property
    def depth(self) -> int:
        """How many keys are due. Delayed keys do not count."""
        return len(self._wanted)

    def in_work(self) -> list[float]:
        """For how many seconds each taken key has been held."""
        return [time.monotonic() - since for since in list(self._taken.values())]

    @property
    def idle(self) -> bool:
        """Whether no key is due or being processed. Delayed keys do not count."""
        return not self._wanted and not self._taken

    async def join(self) -> None:
        """Wait until idle."""
        while not self.idle:
            await self._ready.join()

    def add(self, key: K) -> None:
        if key not in self._wanted:
            self._wanted[key] = time.monotonic()
            self.stats.adds += 1
            if key not in self._taken:
                self._ready.put_nowait(key)

    def add_after(self, key: K, delay: float) -> None:
        """Add the key in `delay` seconds. Of several delays, only the first to end is kept."""
        if delay <= 0:
            self.add(key)
            return
        loop = asyncio.get_running_loop()
        due = loop.time() + delay
        if timer := self._timers.get(key):
            if timer.when() <= due:
                return
            timer.cancel()
        self._timers[key] = loop.call_at(due, self._fire, key)

    def retry(self, key: K) -> None:
        """Add the key after a delay that doubles with each retry, until `forget`."""
        self.stats.retries += 1
        backoff = self._backoff.get(key, _FIRST_RETRY)
        self._backoff[key] = min(2 * backoff, _LONGEST_RETRY)
        now = asyncio.get_running_loop().time()
        self._budget_full_at = max(self._budget_full_at, now) + 1 / _RETRIES_PER_SECOND
        overdraft = self._budget_full_at - now - _RETRY_BURST / _RETRIES_PER_SECOND
        self.add_after(key, max(backoff, overdraft))

    def forget(self, key: K) -> None:
        """Reset the key's back-off."""
        self._backoff.pop(key, None)

    def cancel_delay(self, key: K) -> None:
        """Drop the key's pending `add_after` or `retry`, if it has one."""
        if timer := self._timers.pop(key, None):
            timer.cancel()

    def cancel_delays(self) -> None:
        """Drop every delayed key, so that no timer outlives the queue's use."""
        while self._timers:
            self._timers.popitem()[1].cancel()

    @asynccontextmanager
    async def take(self) -> AsyncIterator[K]:
        """Wait for a key, and hold it for the length of the block."""
        key = await self._ready.get()
        self._taken[key] = time.monotonic()
        self.stats.waited.observe(self._taken[key] - self._wanted.pop(key))
        try:
            yield key
        finally:
            self.stats.worked.observe(time.monotonic() - self._taken.pop(key))
            if key in self._wanted:
                self._ready.put_nowait(key)
            self._ready.task_done()

    def _fire(self, key: K) -> None:
        del self._timers[key]
        self.add(key)
