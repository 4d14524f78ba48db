"""Which change each finding leads to."""

from dataclasses import replace

import pytest
from msgspec import structs

from lagproof.diagnose import diagnose
from lagproof.fix import scripts
from lagproof.recording import facts as f
from tests.fix import support
from tests.fix.support import PASSED, STALE, container, objects, pod, run_fix
from tests.rehearse.support import deployment, service, sleeping, write
from tests.support.facts import request, rollout

NO_POD = [*PASSED, request(10.5, 10.5, "refused", None, connected=False)]
COLD = [*PASSED, request(5.5, 5.5, "status", "new", status=503)]
IGNORED = [
    *(each for each in rollout(accepted=39.0) if not isinstance(each, f.SignalSent)),
    f.SignalSent(10.04, "old", "SIGTERM", handled=False),
    f.Killed(40, "old"),
    request(39.9, 40.01, "reset", reused=True),
]
UNANNOUNCED = [*PASSED, request(14.5, 14.5, "closed", reused=True, unread=True)]
SHELL = ["sh", "-c", "cd /app && serve"]
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


@pytest.fixture
def app(tmp_path):
    def make(*others, kind="Deployment", **fields):
        return write(tmp_path, service(), deployment(**fields) | {"kind": kind}, *others)

    return make


def hook(*command):
    return {"preStop": {"exec": {"command": list(command)}}}


def with_hook(result):
    return [*STALE, f.HookRan(10.03, "old", "preStop", 10.01, result)]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
def test_the_sleep_and_the_grace_period_are_those_that_the_finding_names(app, kind):
    slow = request(3, 8.5, "ok", "other", status=200)
    fixed = run_fix(app(kind=kind, pod={"terminationGracePeriodSeconds": 5}), [*STALE, slow])
    spec = pod(fixed, kind)
    assert spec["containers"][0]["lifecycle"] == sleeping(2 + 1 + 1)
    assert spec["terminationGracePeriodSeconds"] == 11
    assert [remedy.seconds for remedy in fixed.before.findings[0].remedies] == [4, 11]
    assert fixed.outcome == "fixed"


def test_a_grace_period_that_suffices_is_left_alone(app):
    assert "terminationGracePeriodSeconds" not in pod(run_fix(app(), STALE))


@pytest.mark.parametrize(
    ("second", "outcome"),
    [
        ([*PASSED, f.Stalled(11, 2)], "inconclusive"),
        ([*PASSED, request(7.5, 7.6, "status", "other", status=500)], "not-fixed"),
        ([*PASSED, request(14.5, 14.5, "closed", reused=True, unread=True)], "app-only"),
    ],
)
def test_no_fix_is_claimed_unless_the_second_rehearsal_passed(app, second, outcome):
    fixed = run_fix(app(), STALE, second)
    assert (fixed.outcome, container(fixed)["lifecycle"]) == (outcome, sleeping(4))


@pytest.mark.parametrize(
    ("first", "outcome"), [(PASSED, "not-needed"), ([*STALE, f.Stalled(11, 2)], "inconclusive")]
)
def test_nothing_is_changed_without_evidence(app, first, outcome):
    fixed = run_fix(app(), first)
    assert (fixed.outcome, fixed.after, fixed.diff) == (outcome, None, "")


def test_a_fault_that_another_hid_is_fixed_in_the_next_round(app):
    fixed = run_fix(app(readinessProbe=None), STALE, COLD)
    assert container(fixed)["lifecycle"] == sleeping(4)
    assert container(fixed)["readinessProbe"]["httpGet"] == {"path": "/", "port": 8080}
    assert fixed.outcome == "fixed"


@pytest.mark.parametrize(
    ("before", "result", "after"),
    [
        (sleeping(1), "ok", sleeping(4)),
        (hook("sleep", "1"), "ok", hook("sleep", "4")),
        (hook("sh", "-c", "sleep 1 && stop"), "ok", hook("sh", "-c", "sleep 4 && stop")),
        (hook("sh", "-c", "nginx -s quit"), "ok", hook("sh", "-c", "sleep 4; nginx -s quit")),
        (hook("/no/sleep", "9"), "failed", sleeping(9)),
        (hook("/bin/deregister"), "failed", None),
        ({"preStop": {"httpGet": {"port": 8080}}}, "ok", None),
    ],
)  # fmt: skip
def test_a_hook_is_lengthened_but_its_work_is_never_dropped(app, before, result, after):
    fixed = run_fix(app(lifecycle=before), with_hook(result))
    assert container(fixed)["lifecycle"] == (after or before)
    assert fixed.outcome == ("fixed" if after else "not-fixed")
    assert after or "wait 4 s" in fixed.steps[0].text


def test_the_grace_period_is_raised_rather_than_the_hook_shortened(app):
    facts = rollout(
        f.HookRan(13, "old", "preStop", 10.01, "overran"),
        f.Killed(15, "old"),
        request(3, 7.5, "ok", "other", status=200),
        request(11, 15.01, "reset"),
        signal=13.0,
    )
    path = app(lifecycle=hook("sleep", "10"), pod={"terminationGracePeriodSeconds": 3})
    fixed = run_fix(path, facts)
    assert container(fixed)["lifecycle"] == hook("sleep", "10")
    assert pod(fixed)["terminationGracePeriodSeconds"] == 16


def test_exec_comes_with_a_delay(app):
    server = container(run_fix(app(command=SHELL), IGNORED))
    assert (server["command"][2], server["lifecycle"]) == ("cd /app && exec serve", sleeping(4))


@pytest.mark.parametrize("obstacle", ["version", "hook"])
def test_exec_is_not_added_if_no_delay_can_be(app, obstacle):
    if obstacle == "version":
        fixed = run_fix(app(command=SHELL), IGNORED, version=(1, 29))
    else:
        fixed = run_fix(app(command=SHELL, lifecycle=hook("/bin/deregister")), IGNORED)
    assert (container(fixed)["command"], fixed.outcome) == (SHELL, "not-fixed")


def test_an_older_cluster_is_told_what_to_do_instead(app):
    fixed = run_fix(app(), STALE, version=(1, 29))
    assert "lifecycle" not in container(fixed)
    assert 'command: [sleep, "4"]' in fixed.steps[0].code
    assert container(run_fix(app(), STALE, version=(1, 30)))["lifecycle"] == sleeping(4)


def test_a_tcp_probe_becomes_an_http_one_and_an_http_one_is_left_to_the_app(app):
    probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 1}
    assert container(run_fix(app(readinessProbe=probe), COLD))["readinessProbe"] == {
        "httpGet": {"path": "/", "port": 8080},
        "periodSeconds": 1,
    }
    assert run_fix(app(), COLD).outcome == "app-only"


@pytest.mark.parametrize(
    ("kind", "before", "field", "after"),
    [
        ("Deployment", {"strategy": {"type": "Recreate"}}, "strategy",
         {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0}}),
        ("Deployment", {"strategy": {"rollingUpdate": {"maxSurge": "0%", "maxUnavailable": 1}}},
         "strategy", {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}),
        ("DaemonSet", {}, "updateStrategy",
         {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}),
        ("StatefulSet", {}, "replicas", 2),
    ],
)  # fmt: skip
def test_each_kind_keeps_a_pod_in_its_own_way(app, kind, before, field, after):
    assert objects(run_fix(app(kind=kind, spec=before), NO_POD))[kind]["spec"][field] == after


def test_recreate_stays_where_a_volume_may_need_it(app):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    fixed = run_fix(app(spec={"strategy": {"type": "Recreate"}}, pod={"volumes": volumes}), NO_POD)
    assert (fixed.outcome, fixed.changes) == ("not-fixed", [])
    assert "PersistentVolumeClaim" in fixed.steps[0].text


@pytest.mark.parametrize(
    "storage",
    [
        {"pod": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}},
        {"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": CLAIM}]}},
    ],
)
def test_no_replica_is_added_to_a_workload_that_keeps_data(app, storage):
    fixed = run_fix(app(kind="StatefulSet", **storage), NO_POD)
    assert (fixed.outcome, fixed.changes) == ("not-fixed", [])
    assert "make sure" in fixed.steps[0].text


def test_a_pdb_that_blocks_every_drain_is_made_to_allow_an_eviction(app):
    spec = {"minAvailable": 2, "selector": {"matchLabels": {"app": "web"}}}
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "b"}}
    facts = [*PASSED, f.DrainBlocked(3, ["b"], f.SourceLocation("app.yaml", 1))]
    fixed = run_fix(app(budget | {"spec": spec}, spec={"replicas": 2}), facts, event="drain")
    after = objects(fixed)["PodDisruptionBudget"]["spec"]
    assert after == {"maxUnavailable": 1, "selector": spec["selector"]}


@pytest.mark.parametrize(
    ("before", "after"),
    [(None, sleeping(6)), (hook("sh", "-c", "sleep 20; nginx -s quit"),) * 2],
)
def test_a_proxy_in_the_pod_is_made_to_outlive_the_server(tmp_path, before, after):
    workload = deployment(ports=[{"containerPort": 8081}])
    proxy = {
        "name": "nginx",
        "image": "x",
        "command": ["nginx"],
        "lifecycle": before,
        "ports": [{"containerPort": 8080}],
    }
    workload["spec"]["template"]["spec"]["containers"].append(proxy)
    fixed = run_fix(write(tmp_path, service(), workload), STALE)
    assert [container(fixed, n)["lifecycle"] for n in (0, 1)] == [sleeping(4), after]


@pytest.mark.parametrize(
    ("script", "edited"),
    [
        ("serve", "exec serve"),
        ("serve --x 'a; b'; true", "exec serve --x 'a; b'; true"),
        ("migrate\nA=1 serve 2>&1  # go; on\n", "migrate\nA=1 exec serve 2>&1  # go; on\n"),
        ("serve \\\n  --port $(PORT)", "exec serve \\\n  --port $(PORT)"),
        ("a && b && serve", "a && b && exec serve"),
        ("./wait-for db && bundle exec puma", "./wait-for db && exec bundle exec puma"),
        ("a && \\\n  A=1 serve", "a && \\\n  A=1 exec serve"),
        ("serve && \\\n  echo bye", None),
        ("cd /app && . ./run.sh", None),
        ("serve; echo bye", None),
        ("serve | tee log", None),
        ("serve & wait", None),
        ("trap bye EXIT; serve", None),
        ("while true; do serve; done", None),
    ],
)
def test_exec_goes_only_where_the_shell_has_nothing_left_to_do(script, edited):
    assert scripts.with_exec(["/bin/sh", "-ec", script]) == (edited and (2, edited))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("uvicorn app:app", " DrainMiddleware(app, delay=4)"),
        ("gunicorn -k uvicorn_worker.UvicornWorker app:app", " DrainMiddleware(app, delay=4)"),
        ("/venv/bin/gunicorn app:app", "WSGIDrainMiddleware(app, delay=4)"),
        ("node server.js", "server.close("),
        ("nginx", "STOPSIGNAL SIGQUIT"),
        ("sh -c gunicorn", "WSGIDrainMiddleware(app, delay=4)"),
        ("python3.12 -m uvicorn app:app", " DrainMiddleware(app, delay=4)"),
        ("./serve --node-name a", "go on serving for 4 s"),
        ("./anode", "go on serving for 4 s"),
    ],
)
def test_each_server_gets_its_own_snippet(app, command, expected):
    [step] = run_fix(app(command=command.split()), UNANNOUNCED).steps
    assert expected in step.code


def test_a_keep_alive_time_out_is_left_to_the_app(app):
    fixed = run_fix(app(), [*PASSED, request(6, 6, "closed", "other", reused=True, unread=True)])
    assert [(step.cause, step.where) for step in fixed.steps] == [("stale-connection", "app")]
    assert fixed.outcome == "app-only"


@pytest.mark.parametrize("facts", [STALE, NO_POD, IGNORED, UNANNOUNCED])
def test_the_wording_of_a_finding_decides_nothing(app, facts, monkeypatch):
    def decisions():
        fixed = run_fix(app(command=SHELL, spec={"strategy": {"type": "Recreate"}}), facts)
        return fixed.outcome, fixed.diff, [(step.cause, step.where) for step in fixed.steps]

    def without_words(facts):
        diagnosis = diagnose(facts)
        diagnosis.findings[:] = [
            replace(f, message="", remedies=[structs.replace(r, text="") for r in f.remedies])
            for f in diagnosis.findings
        ]
        return diagnosis

    with_words = decisions()
    monkeypatch.setattr(support, "diagnose", without_words)
    assert decisions() == with_words


def test_no_surge_is_forced_on_pods_that_hold_a_host_port(app):
    ports = [{"containerPort": 8080, "hostPort": 8080}]
    fixed = run_fix(app(ports=ports, spec={"strategy": {"type": "Recreate"}}), NO_POD)
    assert (fixed.outcome, fixed.changes) == ("not-fixed", [])
