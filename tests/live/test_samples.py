"""From probes to a profile, on generated data whose true lags are known."""

import json
import random

import pytest

from lagproof.live import samples
from lagproof.live.in_cluster.prober import MARGIN_PROBES, MISSES_TO_CONFIRM, Tracker
from lagproof.live.samples import Round, Samples

RATE = 40
ROUNDS = [Round(old, added=2 + 4 * old, deleted=2.1 + 4 * old) for old in range(3)]
END = 14


def probe(rng, lag, *, clock=0.0, drift=0.0):
    """The reports of a node whose rules follow each change `lag` late, each with its true time."""
    tracker, reports, due = Tracker(), [], 0
    for step in range(END * RATE):
        at = step / RATE
        newest = sum(at >= each.added + lag for each in ROUNDS)
        oldest = sum(at >= each.deleted + lag for each in ROUNDS)
        shown = clock + at * (1 + drift)
        if tracker.note(shown, rng.choice((oldest, newest))) or at >= due:
            reports.append((at, json.loads(json.dumps(tracker.state(shown)))))
            due = at + 1
    return reports


def samples_of(reports, delay):
    prober = Samples()
    for at, report in reports:
        prober.add(report, at + delay())
    return prober


def test_a_thousand_probers_with_wrong_clocks_and_slow_logs_merge_to_the_true_lags():
    rng = random.Random(1)
    true = {f"node-{number}": rng.uniform(0.2, 1.2) for number in range(997)}
    true |= {"slow": 2.0, "slower": 2.5, "slowest": 3.0}
    nodes = {
        node: samples_of(
            probe(rng, lag, clock=rng.uniform(0, 1e7), drift=rng.uniform(-1e-4, 1e-4)),
            delay=lambda: 0.005 + rng.choice((0, 0.3)) * rng.random(),
        )
        for node, lag in true.items()
    }
    errors = [lag - true[node] for node, each in nodes.items() for lag in each.removals(ROUNDS)]
    assert len(errors) == 3000
    assert max(map(abs, errors)) < 0.15
    assert sum(errors) > 0
    merged = samples.lags(list(nodes.values()), ROUNDS)
    for spread in merged.removal, merged.addition:
        assert spread.samples == 3000
        figures = [spread.min_s, spread.median_s, spread.p90_s, spread.max_s]
        assert figures == pytest.approx([0.2, 0.7, 1.1, 3.0], abs=0.15)
    slowest = samples.slowest(nodes, ROUNDS)
    assert [each.node for each in slowest[:3]] == ["slowest", "slower", "slow"]
    assert slowest[0].max_s == merged.removal.max_s


def test_a_clock_that_is_an_hour_off_changes_nothing_though_its_readings_are():
    right, wrong = (probe(random.Random(2), 1, clock=clock) for clock in (0, 3600))
    assert wrong[-1][1]["left"]["0"] - ROUNDS[0].deleted > 3600
    lags = [samples_of(each, delay=lambda: 0.01).removals(ROUNDS) for each in (right, wrong)]
    assert lags[1] == pytest.approx(lags[0])


def test_a_log_that_is_always_slow_lengthens_the_lag():
    lags = samples_of(probe(random.Random(3), 1), delay=lambda: 0.5).removals(ROUNDS)
    assert lags == pytest.approx([1.5] * 3, abs=0.1)


def tracked(*answers):
    tracker = Tracker()
    for at, responder in enumerate(answers):
        tracker.note(at, responder)
    return tracker


def test_a_route_is_gone_only_after_many_other_answers():
    assert tracked(0, *[1] * (MISSES_TO_CONFIRM - 1)).left == {}
    assert tracked(0, *[1] * MISSES_TO_CONFIRM).left == {0: MARGIN_PROBES}


def test_a_late_answer_shows_that_the_route_was_not_gone():
    assert tracked(0, *[1] * MISSES_TO_CONFIRM, 0).left == {}
    assert tracked(0, *[1] * MISSES_TO_CONFIRM, 0, *[1] * MISSES_TO_CONFIRM).left == {
        0: MISSES_TO_CONFIRM + 1 + MARGIN_PROBES
    }


def test_failed_probes_may_have_gone_to_the_deleted_pod():
    assert tracked(0, *[1, None] * MISSES_TO_CONFIRM).left == {}
    assert tracked(0, *[1, None] * 5, *[1] * MISSES_TO_CONFIRM).left == {0: 10 + MARGIN_PROBES}


def test_a_prober_that_restarted_never_counts_as_done():
    restarted = samples_of([(0, tracked(*[2] * 50).state(50))], delay=lambda: 0)
    whole = samples_of([(0, tracked(0, 1, *[2] * 50).state(52))], delay=lambda: 0)
    assert (restarted.reaches_only(2), whole.reaches_only(2)) == (False, True)
