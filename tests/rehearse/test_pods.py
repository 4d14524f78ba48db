"""A run does not end while a probe is on its way to killing a pod."""

import pytest

from lagproof.recording import facts as f
from lagproof.rehearse.pods import PodTracker

READY = [f.PodAdded(0, "a", "web-a"), f.ContainerStarted(1, "a"), f.ReadinessChanged(2, "a", True)]
FAILS = f.Probed(3, "a", "liveness", False, "HTTP 404")
KILLED = [FAILS, f.Unhealthy(33, "a", "liveness", "HTTP 404"), f.ContainerExited(35, "a", 0)]


def tracker(*facts):
    pods = PodTracker("")
    for fact in (*READY, *facts):
        pods.note(fact)
    return pods


@pytest.mark.parametrize(
    ("facts", "unsettled"),
    [
        ([], False),
        ([FAILS], True),
        ([FAILS, f.Probed(13, "a", "liveness", True)], False),
        ([FAILS, f.Probed(4, "a", "liveness", True, container="sidecar")], True),
        ([f.Probed(3, "a", "liveness", False, "no such port", errored=True)], False),
        ([f.Probed(3, "a", "readiness", False, "HTTP 503")], True),
        ([FAILS, f.PodDeleted(4, "a", 30)], False),
        (KILLED, True),
        ([*KILLED, f.ContainerStarted(36, "a")], False),
    ],
)
def test_the_run_goes_on_while_a_probe_or_restart_is_unsettled(facts, unsettled):
    assert tracker(*facts).unsettled == unsettled


def test_a_probe_that_still_fails_when_the_time_is_up_is_named():
    assert [tracker(*facts).why_stuck(99).code for facts in ([FAILS], [])] == [
        "probe-failing",
        "rollout-stuck",
    ]
