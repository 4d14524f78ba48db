import pytest
from hypothesis import given
from hypothesis import strategies as st

from lagproof.diagnose import diagnose
from lagproof.recording import facts as f
from tests.support.facts import request, rollout

KILL = f.Killed(20, "old")
NOBODY_READY = f.EndpointsChanged(10.02, [])
ONE_POD_LEFT = f.RulesSynced(30, ["other"])
CRASH = f.ContainerExited(6.01, "new", 1)

STORIES = {
    "refused by a stopped pod": ("stale-route", request(11, 11, "refused", connected=False)),
    "unanswered by a removed one": ("stale-route", request(11, 12, "timeout", connected=False)),
    "reset in the listener's queue": ("stale-route", request(9.9, 11, "reset", unread=True)),
    "stalled in that queue": ("stale-route", request(11, 16, "timeout")),
    "queued until the kill": ("stale-route", request(17, 20.01, "reset", unread=True), KILL),
    "told 503 by a closing server": ("stale-route", request(11, 11.1, "status", status=503)),
    "written to the pool of a late ingress": (
        "stale-route",
        request(11, 11.2, "closed", reused=True, unread=True, view=f.INGRESS),
        f.RulesSynced(0.6, ["old", "other"], f.INGRESS),
        f.RulesSynced(12, ["other"], f.INGRESS),
    ),
    "written to a closed pool connection": (
        "stale-connection",
        request(11, 11.2, "closed", reused=True, unread=True),
    ),
    "crossing the close": ("stale-connection", request(11, 11.001, "closed", reused=True)),
    "written after a keep-alive limit": (
        "stale-connection",
        request(4, 4, "closed", reused=True, unread=True),
    ),
    "dropped while running": ("cut-in-flight", request(10, 10.05, "closed")),
    "dropped just after it was read": (
        "cut-in-flight",
        request(10.038, 10.041, "closed", reused=True),
    ),
    "answered 500 at the server's limit": ("cut-in-flight", request(9, 13, "status", status=500)),
    "running at the kill": ("killed-at-deadline", request(18, 20.01, "closed"), KILL),
    "pooled and running at the kill": (
        "killed-at-deadline",
        request(19.999, 20.001, "closed", reused=True),
        KILL,
    ),
    "refused by a new pod": ("not-ready", request(6, 6, "refused", "new", connected=False)),
    "told 503 by a cold pod": ("not-ready", request(6, 6.1, "status", "new", status=503)),
    "rejected by the rules": ("no-endpoints", request(11, 11, "refused", None, connected=False)),
    "misrouted with nowhere better": (
        "no-endpoints",
        request(11, 11, "refused", connected=False),
        NOBODY_READY,
    ),
    "left in the queue with nowhere better": (
        "no-endpoints",
        request(10.03, 10.1, "reset", unread=True),
        NOBODY_READY,
    ),
    "timed out on the last pod": ("overload", request(31, 36, "timeout", "other"), ONE_POD_LEFT),
    "queued for lack of pods until the stop": (
        "overload",
        request(8, 10.1, "reset", unread=True),
        f.RulesSynced(7.5, ["old"]),
    ),
    "queued as long with all pods there": ("stale-route", request(8, 10.1, "reset", unread=True)),
    "timed out with all pods there": ("unexplained", request(31, 36, "timeout", "other")),
    "failed on a warm new pod": ("unexplained", request(8, 8.1, "status", "new", status=500)),
    "failed on a pod left alone": ("unexplained", request(4, 4.1, "closed")),
    "told 404 by a stopping pod": ("unexplained", request(10, 10.1, "status", status=404)),
    "cut by a crash": ("container-crashed", request(5.9, 6, "closed", "new"), CRASH),
    "failed before the rollout": ("baseline", request(1.5, 1.6, "status", status=500)),
}


def causes(facts):
    return [finding.cause for finding in diagnose(facts).findings if finding.lost]


@pytest.mark.parametrize("story", STORIES)
def test_a_lost_request_gets_its_cause(story):
    cause, *facts = STORIES[story]
    assert causes(rollout(*facts)) == [cause]


@pytest.mark.parametrize(("action", "cause"), [("exec", "stale-route"), ("sleep", "unexplained")])
def test_a_hook_can_stop_the_server_before_the_signal_but_a_sleep_cannot(action, cause):
    hook = f.HookRan(15, "old", "preStop", began=10.04, result="ok")
    refused = request(11, 11, "refused", connected=False)
    assert causes(rollout(hook, refused, signal=15, accepted=10.5, pre_stop=action)) == [cause]


requests = st.builds(
    lambda at, took, **more: request(at, at + took, **more),
    at=st.floats(0, 40),
    took=st.floats(0, 6),
    outcome=st.sampled_from(["ok", "status", "refused", "timeout", "closed", "reset"]),
    pod=st.sampled_from(["old", "other", "new", None]),
    connected=st.booleans(),
    reused=st.booleans(),
    unread=st.booleans(),
    status=st.sampled_from([None, 404, 500, 503]),
)


@given(st.lists(requests, max_size=20), st.lists(st.sampled_from([KILL, CRASH, ONE_POD_LEFT])))
def test_each_loss_is_counted_once_and_none_passes(sent, incidents):
    diagnosis = diagnose(rollout(*sent, *incidents))
    lost = sum(each.lost for each in sent)
    assert sum(finding.lost for finding in diagnosis.findings) == diagnosis.lost == lost
    assert not (lost and diagnosis.verdict == "pass")
