"""The schedule of both load generators keeps the rate, and no phase."""

import itertools
import random
from collections import Counter

import pytest

from lagproof.live.in_cluster import load
from lagproof.load import generator

RATE, SECONDS = 50, 2000


def evenly_spaced(entries, rate, start):
    return ((start + n / rate, entry) for n, entry in enumerate(itertools.cycle(entries)))


def requests_of(schedule):
    return list(itertools.islice(schedule(["fresh", "keepalive"], RATE, 0), RATE * SECONDS))


def share_of_races_hit(requests, phase):
    """The race lasts 4 ms, and comes at the same point of every second."""
    hits = sum(phase <= due % 1 < phase + 0.004 for due, kind in requests if kind == "keepalive")
    return hits / SECONDS


@pytest.mark.parametrize("module", [generator, load])
def test_a_race_at_any_phase_is_hit_at_its_true_odds(module, monkeypatch):
    monkeypatch.setattr(module, "random", random.Random(1))
    requests = requests_of(module.schedule)
    shares = [share_of_races_hit(requests, phase) for phase in (0, 0.009, 0.018, 0.031)]
    assert shares == pytest.approx([0.004 * RATE / 2] * 4, abs=0.025)
    assert requests == sorted(requests)
    assert set(Counter((int(due), kind) for due, kind in requests).values()) == {RATE / 2}


def test_control_evenly_spaced_requests_hit_it_always_or_never():
    requests = requests_of(evenly_spaced)
    assert [share_of_races_hit(requests, phase) for phase in (0.009, 0.018)] == [0, 1]
