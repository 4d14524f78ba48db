"""Causes on a real cluster, where no request's pod is known."""

import json

import msgspec
import pytest

from lagproof.diagnose import diagnose
from lagproof.recording import facts as f
from lagproof.recording import jsonl
from lagproof.report import json_result
from tests.support.facts import PLACES, setup

READY, DELETED = 10, 10.05
SLEEP = {"pre_stop": "sleep", "sleep": 8}
SIDECAR = (f.OtherContainer("proxy", PLACES.container, None, native=False),)


def request(at, outcome="ok", took=0.02, **more):
    connection = None if outcome in ("refused", "unanswered") else 1
    outcome = "timeout" if outcome == "unanswered" else outcome
    return f.Request(at, at + took, 0, "fresh", 0, outcome, None, connection, **more)


def error(at, status, took=0.02, **more):
    return request(at, "status", took, status=status, **more)


def rollout(*extra, exit_at=None, code=0, **workload):
    """`new` is Ready at 10 s, and `old` is deleted at once. The load goes on until 60 s."""
    exit_at = exit_at or DELETED + workload.get("sleep", 0) + 1
    live = f.Live("prod", "shop", "http://web", 0)
    return [
        msgspec.structs.replace(setup(**workload), live=live),
        f.PodAdded(0, "old", "web-old"),
        f.PodAdded(0, "other", "web-other"),
        f.EndpointsChanged(0, ["old", "other"]),
        f.BaselineStarted(0.5),
        f.RolloutStarted(2),
        f.PodAdded(3, "new", "web-new"),
        f.ReadinessChanged(READY, "new", True),
        f.PodDeleted(DELETED, "old", 30),
        f.EndpointsChanged(DELETED, ["new", "other"]),
        f.ExitSeen(exit_at, "old", code),
        f.AddressRemoved(exit_at, "old"),
        *(request(second + 0.5) for second in range(60)),
        *(request(at) for at in (9.1, 9.2, 9.3)),
        *extra,
        f.RunFinished(60),
    ]


def causes(facts):
    return {finding.cause: finding.lost for finding in diagnose(facts).findings if finding.lost}


KILLED = {"exit_at": 41, "code": 137}


@pytest.mark.parametrize(
    ("lost", "world", "cause"),
    [
        (request(1, "refused"), {}, "baseline"),
        (request(10.2, "refused"), {}, "stale-route"),
        (request(10.2, "unanswered", 5), {}, "stale-route"),
        (request(10.2, "reset", unread=True), {}, "stale-route"),
        (request(9, "reset", 1.2, unread=True), {}, "stale-route"),
        (error(10.2, 502), {}, "stale-route"),
        (error(10.2, 504, 5), {}, "stale-route"),
        (request(18.2, "refused"), SLEEP, "stale-route"),
        (request(10.2, "refused"), SLEEP, "unexplained"),  # The probe had reached the port.
        (request(10.2, "refused"), SLEEP | {"readiness": None}, "not-ready"),
        (request(10.2, "unanswered", 5), SLEEP | {"readiness": None}, "unexplained"),
        (error(10.2, 503), SLEEP | {"readiness": "tcpSocket"}, "not-ready"),
        (error(10.2, 502), SLEEP | {"others": SIDECAR}, "sidecar-stopped-first"),
        (request(15.5, "closed", 2.6), SLEEP, "cut-in-flight"),
        (error(15.5, 502, 2.6), SLEEP, "cut-in-flight"),
        (request(13, "closed", 2), SLEEP, "unexplained"),
        (request(19.5, "closed", 0.001, reused=True, unread=True), SLEEP, "stale-connection"),
        (request(30, "closed", 0.001, reused=True, unread=True), SLEEP, "unexplained"),
        (request(39, "closed", 1.1), KILLED, "killed-at-deadline"),
        (request(20, "closed", 1.1), KILLED, "unexplained"),
        (request(10.2, "refused"), {"readiness": None}, "unexplained"),
        (error(10.2, 404), {}, "unexplained"),
        (request(30, "refused"), {}, "unexplained"),
    ],
)
def test_a_loss_gets_the_one_cause_that_fits(lost, world, cause):
    assert causes(rollout(lost, **world)) == {cause: 1}


def test_a_tie_names_both_causes():
    [finding] = diagnose(rollout(request(10.2, "refused"), readiness=None)).findings
    assert "1 fit stale-route and not-ready alike" in finding.message


def test_a_tie_is_settled_by_a_pod_that_stopped_with_no_loss():
    world = {"readiness": None, "pre_stop": "sleep", "sleep": 1}
    lost = [request(10.2, "refused"), request(11.2, "refused")]
    assert causes(rollout(*lost, **world)) == {"not-ready": 1, "unexplained": 1}
    quiet = [f.PodDeleted(20, "other", 30), f.ExitSeen(22, "other", 0)]
    assert causes(rollout(*lost, *quiet, **world)) == {"not-ready": 2}


def test_a_burst_outlasts_its_pod_and_sizes_the_sleep():
    burst = [request(10.2 + n / 2, "unanswered", 5) for n in range(17)]
    facts = rollout(*burst, request(30, "unanswered", 5))
    assert causes(facts) == {"stale-route": 17, "unexplained": 1}
    assert diagnose(facts).findings[0].remedies[0].seconds == 10


def test_a_new_version_that_never_recovers_is_not_warming_up():
    broken = [error(10.2 + n, 500) for n in range(50)]
    facts = rollout(*broken, readiness=None, pre_stop="sleep", sleep=29)
    assert "not-ready" not in causes(facts)
    assert "still failing" in diagnose(facts).findings[0].message


def test_an_outage_lasts_until_a_request_is_served_again():
    outage = [f.EndpointsChanged(10.1, []), f.EndpointsChanged(20.6, ["new"])]
    lost = [request(at, "refused") for at in (10.2, 15, 21.4, 25)]
    assert causes(rollout(*outage, *lost)) == {"no-endpoints": 3, "unexplained": 1}


def test_overload_needs_both_a_shortage_and_slow_answers():
    short, lost = f.EndpointsChanged(20, ["new"]), request(25.1, "timeout", 5)
    slow = [request(22.2, took=3), request(22.3, took=3)]
    assert causes(rollout(short, lost, *slow)) == {"overload": 1}
    assert causes(rollout(short, lost)) == causes(rollout(lost, *slow)) == {"unexplained": 1}


def test_a_crash_is_the_cause_of_losses_near_it_and_spoils_a_pass():
    crash = f.ExitSeen(11, "other", 137, "OOMKilled")
    [finding] = diagnose(rollout(crash, request(10.2, "refused"))).findings
    assert (finding.cause, "OOMKilled" in finding.message) == ("container-crashed", True)
    assert [diagnose(rollout(*each)).verdict for each in ([], [crash])] == ["pass", "inconclusive"]


@pytest.mark.parametrize("missing", [f.RunFinished, f.PodDeleted, f.Request])
def test_an_incomplete_run_never_passes(missing):
    facts = [fact for fact in rollout() if not isinstance(fact, missing)]
    assert diagnose(facts).verdict == "inconclusive"


@pytest.mark.parametrize(("size", "verdict"), [(100, "pass"), (40, "inconclusive")])
def test_a_short_body_with_no_length_may_have_been_cut(size, verdict):
    facts = rollout(request(5, unframed=100), request(10.2, unframed=size))
    assert diagnose(facts).verdict == verdict


def test_too_few_requests_around_a_pods_stop_prove_nothing():
    thin = [fact for fact in rollout() if not (isinstance(fact, f.Request) and 9 < fact.at < 10)]
    assert [each.code for each in diagnose(thin).inconclusive] == ["too-few-requests"]
    assert diagnose(rollout()).verdict == "pass"


def test_faults_that_lost_nothing_are_warnings():
    hook, close = (
        f.Warned(10.1, "old", "FailedPreStopHook"),
        f.ClosedUnannounced(11, "", "keepalive"),
    )
    found = diagnose(rollout(hook, close, **KILLED)).findings
    assert {(each.cause, each.severity) for each in found} == {
        (cause, "warning") for cause in ("prestop-failed", "stale-connection", "signal-ignored")
    }


def test_held_streams_must_meet_a_stop():
    held = f.Request(1, 1.1, 0, "sse", 0, "ok", None, 7, held=True)
    assert diagnose(rollout(held)).verdict == "inconclusive"
    cut = rollout(held, f.StreamEnded(10.2, "", "sse", 7, 1.1, "no final chunk", orderly=False))
    assert (causes(cut), diagnose(cut).streams.cut) == ({"stream-cut": 1}, 1)


def test_a_saved_run_is_reported_as_inferred():
    facts = jsonl.load(jsonl.dump(rollout(request(10.2, "refused"))), "saved")
    report = json.loads(json_result.to_json(diagnose(facts)))
    assert (report["verdict"], report["tolerated_lag_s"]) == ("fail", None)
    assert [finding["inferred"] for finding in report["findings"]] == [True]
