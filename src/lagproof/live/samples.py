"""Converts the probers' times to lagproof's clock, and computes the lags' distributions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from lagproof.kube.meta import Json
from lagproof.live.profile import Lags, SlowNode, Spread

_DRIFT_WINDOW = 30  # Seconds. Over a longer time, clock drift would matter.
_SLOWEST_NODES = 5


class Round(NamedTuple):
    """Responder `old` was replaced by the next. The times are just before each request was sent."""

    old: int
    added: float
    deleted: float


class _State(msgspec.Struct):
    now: float = 0
    reached: dict[int, float] = {}
    left: dict[int, float] = {}


class Samples:
    """One prober's reports.

    Each carries the prober's time, and arrives somewhat later. The report that arrived fastest
    gives the offset between the two clocks, so it does not matter how either is set. The remaining
    error is that report's delivery time, which can only make a lag look longer.
    """

    def __init__(self) -> None:
        self._state = _State()
        self._offsets: list[tuple[float, float]] = []

    def add(self, report: Json, arrived: float) -> None:
        self._state = msgspec.convert(report, _State, str_keys=True, strict=False)
        self._offsets.append((self._state.now, arrived - self._state.now))

    @property
    def has_reported(self) -> bool:
        return bool(self._offsets)

    def reaches_only(self, responder: int) -> bool:
        state = self._state
        return responder in state.reached and all(n in state.left for n in range(responder))

    def reached(self, responder: int) -> float | None:
        return self._local_time(self._state.reached.get(responder))

    def left(self, responder: int) -> float | None:
        return self._local_time(self._state.left.get(responder))

    def removals(self, rounds: Iterable[Round]) -> list[float]:
        return _delays((each.deleted, self.left(each.old)) for each in rounds)

    def additions(self, rounds: Iterable[Round]) -> list[float]:
        return _delays((each.added, self.reached(each.old + 1)) for each in rounds)

    def _local_time(self, prober_time: float | None) -> float | None:
        if prober_time is None:
            return None
        nearby = [offset for at, offset in self._offsets if abs(at - prober_time) <= _DRIFT_WINDOW]
        return prober_time + min(nearby or [offset for _, offset in self._offsets])


def _delays(pairs: Iterable[tuple[float, float | None]]) -> list[float]:
    return [max(effect - cause, 0) for cause, effect in pairs if effect is not None]


def lags(probers: Sequence[Samples], rounds: Sequence[Round]) -> Lags:
    return Lags(
        removal=_spread(lag for each in probers for lag in each.removals(rounds)),
        addition=_spread(lag for each in probers for lag in each.additions(rounds)),
    )


def slowest(nodes: Mapping[str, Samples], rounds: Sequence[Round]) -> list[SlowNode]:
    seen = {node: each.removals(rounds) for node, each in nodes.items()}
    worst = [SlowNode(node, round(max(found), 3)) for node, found in seen.items() if found]
    return sorted(worst, key=lambda each: (-each.max_s, each.node))[:_SLOWEST_NODES]


def _spread(samples: Iterable[float]) -> Spread:
    ordered = sorted(samples)
    ranks = (max(math.ceil(share * len(ordered)), 1) for share in (0, 0.5, 0.9, 1))
    return Spread(len(ordered), *(round(ordered[rank - 1], 3) for rank in ranks))
