import msgspec
import pytest

from lagproof.diagnose import diagnose
from lagproof.recording import facts as f
from tests.support.facts import PLACES, remedies, request, rollout

REFUSED = request(11, 11, "refused", connected=False)


def safe(*extra, **changes):
    return rollout(*extra, **{"signal": 15, **changes})


def summary(facts):
    return [(x.cause, x.severity, x.lost) for x in diagnose(facts).findings]


def test_a_pod_that_outlasts_its_route_passes_with_no_findings():
    diagnosis = diagnose(safe(turned_away=15.02), strict=True)
    assert (diagnosis.verdict, diagnosis.findings, diagnosis.evidence.tolerated_lag) == (
        "pass",
        [],
        5,
    )


def test_one_loss_fails_and_the_remedy_covers_the_worst_lag_and_the_longest_request():
    diagnosis = diagnose(rollout(REFUSED, request(3, 6, "ok"), grace=5))
    [finding] = diagnosis.findings
    assert (diagnosis.verdict, str(finding.location)) == ("fail", "web.yaml:2")
    assert remedies(finding) == [("prestop-sleep", "web", 4), ("grace-period", 8)]


def test_a_margin_below_the_worst_lag_warns_and_fails_only_when_strict():
    facts = safe(signal=12.5)
    assert summary(facts) == [("stale-route", "warning", 0)]
    assert (diagnose(facts).verdict, diagnose(facts, strict=True).verdict) == ("pass", "fail")


def test_the_tolerated_lag_ends_at_the_first_503_even_if_connections_are_still_taken():
    told_off = request(11, 11.1, "status", status=503)
    assert diagnose(rollout(accepted=20)).evidence.tolerated_lag == 10
    assert diagnose(rollout(told_off, accepted=20)).evidence.tolerated_lag == 1


@pytest.mark.parametrize(
    ("facts", "code"),
    [
        (safe()[:-1], "run-incomplete"),
        (safe(request(4, 4.1, "ok", late=0.6)), "load-fell-behind"),
        (safe(request(4, 4.1, "ok", late=0.2)), "load-fell-behind"),
        (safe(f.Stalled(11, 0.8)), "machine-busy"),
        (safe(request(1.2, 1.3, "status", status=404)), "baseline-failed"),
        (
            safe(f.InconclusiveReason(3, "pod-not-ready", "a pod never became ready", "Look.")),
            "pod-not-ready",
        ),
        (safe(f.Unhealthy(50, "new", "liveness", "HTTP 500")), "container-failed"),
        (safe(f.ContainerExited(12, "old", 1)), "container-failed"),
        (rollout(turned_away=10.06), "route-gap-untested"),
    ],
)
def test_a_run_that_proves_nothing_does_not_pass(facts, code):
    diagnosis = diagnose(facts)
    assert diagnosis.verdict == "inconclusive"
    assert [reason.code for reason in diagnosis.inconclusive] == [code]


def test_a_few_slightly_late_requests_or_a_slow_start_do_no_harm():
    punctual = [request(4, 4.1, "ok")] * 100
    facts = safe(*punctual, request(4, 4.1, "ok", late=0.2), f.Stalled(0.9, 0.8))
    assert diagnose(facts).verdict == "pass"


def test_pools_alone_may_pass_a_pod_that_would_refuse_new_connections_but_are_warned():
    facts = rollout(turned_away=10.06, clients=["keepalive"])
    assert (diagnose(facts).verdict, summary(facts)) == ("pass", [("stale-route", "warning", 0)])


def test_a_shell_that_ignores_the_signal_is_not_told_to_exec_without_a_delay():
    [finding] = diagnose(rollout(f.Killed(14, "old"), accepted=13.99, program="sh")).findings
    assert (finding.cause, finding.severity) == ("signal-ignored", "warning")
    assert remedies(finding) == [("exec-server", "web"), ("prestop-sleep", "web", 4)]


def test_a_server_that_closed_its_listener_but_drained_too_slowly_did_not_ignore_the_signal():
    facts = safe(f.Killed(20, "old"), request(14, 20.01, "closed"))
    assert summary(facts) == [("killed-at-deadline", "error", 1)]


def test_a_failed_hook_is_named_and_its_losses_stay_under_what_ended_them():
    hook = f.HookRan(10.04, "old", "preStop", 10.03, "failed", "exit code 127")
    facts = rollout(hook, REFUSED, pre_stop="exec")
    assert summary(facts) == [("stale-route", "error", 1), ("prestop-failed", "error", 0)]
    assert "exit code 127" in diagnose(facts).findings[1].message


def test_a_missing_readiness_probe_warns_even_if_the_start_was_quick():
    at_once = f.ServedFrom(4, "new", first_tried=4)
    assert summary(safe(at_once, readiness=None)) == [("not-ready", "warning", 0)]
    assert summary(safe(at_once)) == []


def test_a_cold_pod_that_only_the_lag_kept_from_traffic_warns():
    [finding] = diagnose(safe(f.ServedFrom(4.9, "new", first_tried=4))).findings
    assert (finding.cause, finding.lost) == ("not-ready", 0)
    assert "Ready 0.90 s before it could serve" in finding.message


@pytest.mark.parametrize(("kept", "found"), [(True, ["stale-connection"]), (False, [])])
def test_a_pooled_connection_that_is_closed_unannounced_warns_though_nothing_was_lost(kept, found):
    facts = safe(request(14.9, 14.92, "ok", reused=True, kept=kept))
    assert [cause for cause, _, _ in summary(facts)] == found


@pytest.mark.parametrize(("size", "ended", "lost"), [(40, 15.1, 1), (99, 15.1, 0), (40, 14, 0)])
def test_a_body_with_no_length_was_cut_if_it_is_short_and_ended_with_its_server(size, ended, lost):
    answers = request(4, 7, "ok", unframed=99), request(13, ended, "ok", status=200, unframed=size)
    facts = safe(*answers, f.ContainerExited(15.11, "old", 0))
    assert summary(facts) == [("cut-in-flight", "error", 1)] * lost


def test_a_sleep_that_is_too_short_is_never_proposed_again():
    facts = safe(
        request(15.2, 15.2, "refused", connected=False),
        request(20, 20.1, "ok", "new"),
        unrouted=15.5,
        pre_stop="sleep",
        sleep=5,
    )
    assert remedies(diagnose(facts).findings[0]) == [("prestop-sleep", "web", 7)]


def test_a_service_that_publishes_unready_pods_is_blamed_rather_than_hook_and_probe():
    places = msgspec.structs.replace(PLACES, publishes_unready=f.SourceLocation("service.yaml", 9))
    cold = request(6, 6, "refused", "new", connected=False)
    found = diagnose(rollout(REFUSED, cold, locations=places)).findings
    assert [(x.cause, x.location.file) for x in found] == [
        ("stale-route", "service.yaml"),
        ("not-ready", "service.yaml"),
    ]


def test_the_remedy_for_npm_is_to_start_the_server_directly():
    [finding] = diagnose(safe(request(14.9, 15.5, "closed"), program="npm")).findings
    assert remedies(finding) == [("exec-server", "web")]
