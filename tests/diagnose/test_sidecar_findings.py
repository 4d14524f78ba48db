from lagproof.diagnose import diagnose
from lagproof.recording import facts as f
from tests.support.facts import PLACES, SIGNAL, request, rollout


def finding(*extra):
    facts = rollout(
        f.HookRan(15, "old", "preStop", SIGNAL, "ok"),
        f.SignalSent(SIGNAL, "old", "SIGTERM", container="edge"),
        request(11, 11.001, "refused", connected=False),
        *extra,
        signal=15,
        accepted=SIGNAL,
        pre_stop="sleep",
        proxy_container="edge",
        others=(f.OtherContainer("edge", PLACES.container, "exec", native=False),),
    )
    return next(each for each in diagnose(facts).findings if each.cause == "sidecar-stopped-first")


def test_a_run_that_ended_before_the_server_did_is_still_explained():
    assert "the server ran on." in finding().message


def test_a_proxy_whose_own_hook_failed_is_said_to_have_one():
    exited = f.ContainerExited(15.1, "old", 0)
    hook = f.HookRan(SIGNAL, "old", "preStop", 10, "failed", "sleep: not found", container="edge")
    assert "hook of `edge` failed (sleep: not found)" in finding(exited, hook).message
    assert "failed" not in finding(exited).message
