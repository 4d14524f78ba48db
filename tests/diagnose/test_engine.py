"""A container engine's forwarder and its delays."""

import msgspec
import pytest

from lagproof.diagnose import diagnose
from lagproof.recording import facts as f
from tests.support.facts import request, rollout


def published(facts):
    return [msgspec.structs.replace(facts[0], published=True), *facts[1:]]


def test_a_close_by_a_forwarder_is_a_refusal_once_the_pod_has_stopped_accepting():
    turned_away, running = request(11, 11.002, "closed"), request(10, 10.05, "closed")
    facts = rollout(turned_away, running)
    assert diagnose(facts).losses == {"cut-in-flight": [running, turned_away]}
    assert diagnose(published(facts)).losses == {
        "stale-route": [turned_away],
        "cut-in-flight": [running],
    }


def test_a_request_that_a_late_signal_cut_is_not_taken_for_a_refusal():
    running, turned_away = request(10.5, 10.8, "closed"), request(11, 11.2, "closed")
    facts = published(rollout(running, turned_away, f.ContainerExited(10.9, "old", 0)))
    assert diagnose(facts).losses == {"cut-in-flight": [running], "stale-route": [turned_away]}


def test_a_body_that_was_cut_is_found_although_the_engine_tells_of_the_exit_late():
    whole, cut = (
        request(at, at + 1, "ok", status=200, unframed=n) for at, n in ((5, 100), (9.1, 40))
    )
    facts = rollout(whole, cut, f.ContainerExited(10.8, "old", 0), signal=10.2)
    assert (diagnose(facts).lost, diagnose(published(facts)).lost) == (0, 1)


@pytest.mark.parametrize(
    ("late", "last_request_ends", "verdict"),
    [(0.2, 12, "pass"), (0.6, 12, "inconclusive"), (0.2, 12.4, "inconclusive"), (0.2, 13, "pass")],
)
def test_a_pass_that_a_late_signal_may_have_caused_is_inconclusive(
    late, last_request_ends, verdict
):
    last = request(11.9, last_request_ends, "ok", status=200)
    diagnosis = diagnose(rollout(last, f.Delayed(12.5, "old", "stop", late), signal=12.5))
    assert (diagnosis.verdict, diagnosis.evidence.tolerated_lag) == (
        verdict,
        pytest.approx(2.5 - late),
    )


@pytest.mark.parametrize(
    ("late", "gap", "verdict"), [(0.1, 0.5, "fail"), (1, 0.5, "inconclusive"), (1, 3, "fail")]
)
def test_a_gap_that_a_late_start_may_have_caused_is_inconclusive(late, gap, verdict):
    lost = [request(at, at, "refused", None, connected=False) for at in (13, 13 + gap)]
    assert diagnose(rollout(*lost, f.Delayed(4, "new", "start", late))).verdict == verdict
