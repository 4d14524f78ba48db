"""Faults, and the set of those that are open."""

import asyncio
import math
from collections.abc import Callable, Hashable
from typing import Any, Self

DEFAULT_TIMEOUT = 30  # Seconds. It bounds a failing test; a passing one never waits for it.


class ChangeNotifier:
    """Like asyncio.Condition, but synchronous code can notify the waiting tasks."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    async def until(self, holds: Callable[[], object]) -> None:
        while not holds():
            await self._event.wait()

    async def expect(self, holds: Callable[[], object], what: str) -> None:
        try:
            async with asyncio.timeout(DEFAULT_TIMEOUT):
                await self.until(holds)
        except TimeoutError:
            raise TimeoutError(f"waited {DEFAULT_TIMEOUT} s for {what}") from None


class Fault:
    """Open from the call that made it until `close`, or the end of its `with` block."""

    def __init__(self, rules: "Rules", name: str, on: Hashable, count: float, value: Any) -> None:
        self.hits = 0  # How many requests or events it has affected.
        self._rules = rules
        self._name = name
        self._on = on
        self._count = count
        self._value = value

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._rules.close(self)

    async def until_hit(self, count: int = 1) -> None:
        await self._rules.changes.expect(lambda: self.hits >= count, f"a hit of {self._name}")


class Rules:
    def __init__(self) -> None:
        self.changes = ChangeNotifier()
        self.counted_hits = 0  # Total hits of the faults that have a `count`.
        self._open: list[Fault] = []

    def open(self, name: str, on: Hashable, value: Any = None, count: float = math.inf) -> Fault:
        if count < 1:
            raise ValueError("count must be at least 1")
        fault = Fault(self, name, on, count, value)
        self._open.append(fault)
        self.changes.notify()
        return fault

    def close(self, fault: Fault) -> None:
        if fault in self._open:
            self._open.remove(fault)
            self.changes.notify()

    @property
    def any_active(self) -> bool:
        return any(fault.hits < fault._count for fault in self._open)

    def is_open(self, fault: Fault) -> bool:
        return fault in self._open

    def find(self, name: str, on: Hashable) -> list[tuple[Fault, Any]]:
        """The matching open faults with hits left, oldest first, each with its setting."""
        return [
            (fault, fault._value)
            for fault in self._open
            if (fault._name, fault._on) == (name, on) and fault.hits < fault._count
        ]

    def hit_targets(self, name: str) -> list[Hashable]:
        """The targets of the open faults of this name that have been hit at least once."""
        return [fault._on for fault in self._open if fault._name == name and fault.hits]

    def record_hit(self, fault: Fault) -> None:
        fault.hits += 1
        if fault._count < math.inf:
            self.counted_hits += 1
        self.changes.notify()
