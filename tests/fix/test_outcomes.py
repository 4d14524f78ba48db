"""FIXED needs more than a second rehearsal that lost nothing."""

import pytest

from lagproof.cli.commands import run
from lagproof.recording import facts as f
from tests.fix.support import PASSED, STALE, container, pod, run_fix
from tests.rehearse.support import deployment, service, sleeping, write
from tests.support.facts import request, rollout


@pytest.fixture
def app(tmp_path):
    return lambda **fields: write(tmp_path, service(), deployment(**fields))


def stale(count):
    return [*STALE, *[request(10.6, 10.6, "refused", connected=False)] * (count - 1)]


def held_until_sigkill(*lost):
    busy = (request(at, at + 0.5, "ok", status=200, reused=True, kept=True) for at in (15, 21.4))
    return rollout(*busy, f.Killed(22, "old"), *lost, signal=14.0)


def test_the_outcome_is_not_fixed_while_a_measured_gap_remains(app):
    gap = rollout(signal=12.5)  # Nothing is lost, but the pod stops before the worst lag is over.
    fixed = run_fix(app(), STALE, *[gap] * 9)
    assert (fixed.last.verdict, fixed.outcome, fixed.verdict) == ("pass", "not-fixed", "fail")
    assert [each.cause for each in fixed.remaining] == ["stale-route"]
    assert run_fix(app(), STALE, PASSED).outcome == "fixed"


def test_the_outcome_is_not_fixed_while_a_pod_is_killed_with_connections_in_use(app):
    fixed = run_fix(app(), STALE, held_until_sigkill())
    assert (fixed.last.verdict, fixed.outcome) == ("pass", "app-only")
    assert run_fix(app(), STALE, rollout(f.Killed(22, "old"), signal=14.0)).outcome == "fixed"


def test_busy_connections_get_no_longer_grace_period(app):
    path = app(lifecycle=sleeping(4), pod={"terminationGracePeriodSeconds": 12})
    fixed = run_fix(path, held_until_sigkill(request(21.9, 22.01, "reset", reused=True)))
    assert (fixed.outcome, fixed.changes) == ("app-only", [])


def test_the_grace_period_also_covers_the_servers_own_drain_time_out(app, capsys):
    fixed = run_fix(app(command=["gunicorn", "app:app"]), STALE)
    assert (fixed.outcome, pod(fixed)["terminationGracePeriodSeconds"]) == ("fixed", 4 + 30 + 1)
    assert run(["check", "--strict", *fixed.files]) == 0


def test_the_outcome_is_not_fixed_if_check_would_object_to_the_edit(app):
    cold = [*PASSED, request(5.5, 5.5, "refused", "new", connected=False)]
    path = app(readinessProbe=None, lifecycle=sleeping(4))
    fixed = run_fix(path, cold, expected=[404])  # With that, only a TCP probe can be written.
    assert "tcpSocket" in container(fixed)["readinessProbe"]
    assert (fixed.outcome, [each.cause for each in fixed.remaining]) == ("not-fixed", ["not-ready"])
    assert run_fix(path, cold).outcome == "fixed"


def test_what_check_said_before_about_something_else_does_not_count(app):
    assert run_fix(app(readinessProbe={"tcpSocket": {"port": 8080}}), STALE).outcome == "fixed"


def test_a_remedy_is_repeated_only_while_it_helps(app):
    useless = run_fix(app(), *[stale(8)] * 9)
    helping = run_fix(app(), *map(stale, (16, 8, 4, 2, 1)))
    assert (useless.outcome, len(useless.changes)) == ("not-fixed", 1)
    assert (helping.outcome, len(helping.changes)) == ("not-fixed", 3)  # The rounds end, too.


def test_a_gap_that_no_request_hit_is_fixed_although_that_run_was_inconclusive(app):
    fixed = run_fix(app(), rollout(turned_away=10.06))
    assert (fixed.before.verdict, fixed.outcome) == ("inconclusive", "fixed")
