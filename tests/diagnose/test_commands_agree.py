"""`check`, `rehearse` and `verify` choose the same server and the same kinds of remedy."""

import json

import msgspec
import pytest

from lagproof import manifest
from lagproof.cluster import embedded_api
from lagproof.diagnose.attribution.by_timing import TimingAttribution
from lagproof.diagnose.check import check
from lagproof.diagnose.evidence import ClusterEvidence, RunEvidence
from lagproof.diagnose.registry import findings_in_run
from lagproof.diagnose.run import Run
from lagproof.live.address import Address
from lagproof.live.workload import find
from lagproof.manifest.relations import Relations
from lagproof.recording import facts as f
from lagproof.rehearse import Options
from lagproof.rehearse.plan import make_plan
from lagproof.rehearse.selection import select
from lagproof.rehearse.submission import submit
from lagproof.workload import servers
from lagproof.workload.model import Workload
from lagproof.workload.roles import all_roles
from tests.rehearse.support import CASES, deployment, service, sleeping, write
from tests.support.facts import request, rollout

MEASURED = json.loads((CASES / "measured.json").read_text())
SLOW = request(3, 8, "ok", "other", status=200)  # As long as `check` assumes a request to be.
LOST = request(11, 11, "refused", connected=False)


async def workloads_seen(path):
    """The workload as each command sees it."""
    documents = manifest.read([str(path)])
    relations = Relations(documents)
    [document] = relations.workloads
    [roles] = all_roles(Workload(document, relations.services(document)))
    selection = select(documents, [str(path)], Options())
    async with embedded_api() as client:
        created = await submit(client, selection)
        plan = make_plan(selection, *created, Options(), "namespaces")
        live = await find(client, type(created[0]), "web", "default", Address.parse("http://web"))
    return roles.server.summary(proxy=roles.proxy_container), plan.describe(), live.describe()


def kinds(finding):
    return [type(remedy).__name__ for remedy in finding.remedies]


def kinds_after_a_run(workload, cause, *, live):
    """The remedies of a run in which this cause showed."""
    extra = [SLOW, f.ContainerExited(10.5, "old", 0)]
    if cause == "signal-ignored" or workload.program == "sh":
        extra = [SLOW, f.Killed(40, "old"), f.AcceptedUntil(39, "old"), f.ExitSeen(41, "old", 137)]
    if workload.hook_waits >= workload.grace:
        extra += [f.HookRan(13, "old", "preStop", 10, "overran"), f.ExitSeen(41, "old", 137)]
        extra += [f.Warned(13, "old", "FailedPreStopHook")]
    if cause == "sidecar-stopped-first":
        extra.append(f.SignalSent(10.01, "old", "SIGTERM", container=workload.proxy_container))
    setup, *facts = rollout(*extra, signal=10.04 + (workload.sleep or 0))
    cluster = f.Live("prod", "default", "http://web", 0) if live else None
    run = Run([msgspec.structs.replace(setup, workload=workload, live=cluster), *facts])
    evidence = RunEvidence(run, {cause: [LOST]}, 0)
    if live:
        evidence = ClusterEvidence(run, {cause: [LOST]}, None, TimingAttribution(run))
    return next(kinds(each) for each in findings_in_run(evidence) if each.cause == cause)


@pytest.mark.parametrize("path", sorted(CASES.glob("*.yaml")), ids=lambda path: path.stem)
async def test_the_commands_agree_on_each_case(path):
    checked, rehearsed, verified = await workloads_seen(path)
    proxy = "nginx" if path.stem.startswith("sidecar") else ""
    for seen in (checked, rehearsed, verified):
        assert (seen.container, seen.proxy_container, seen.server) == ("web", proxy, "python")
    found = check(manifest.read([str(path)]), worst_lag=3).findings
    in_files = {each.cause: kinds(each) for each in found if each.severity != "note"}
    for cause in filter(None, {*in_files, MEASURED.get(path.stem, {}).get("cause")}):
        after_rehearsal = kinds_after_a_run(rehearsed, cause, live=False)
        assert kinds_after_a_run(verified, cause, live=True) == after_rehearsal, cause
        assert in_files.get(cause, after_rehearsal) == after_rehearsal, cause


@pytest.mark.parametrize(
    ("program", "signal"),
    [("haproxy", "SIGUSR1"), ("apache2-foreground", "SIGWINCH"), ("newserver", "SIGHUP")],
)
async def test_the_commands_agree_on_a_server_that_drains_only_on_its_own_signal(
    tmp_path, monkeypatch, program, signal
):
    added = servers.Server("newserver", graceful_signals=["SIGHUP"])  # One entry is all it takes.
    monkeypatch.setattr(servers, "SERVERS", (*servers.SERVERS, added))
    path = write(
        tmp_path, service(), deployment(command=[program], image="debian", lifecycle=sleeping(4))
    )
    _, rehearsed, verified = await workloads_seen(path)
    [finding] = check(manifest.read([str(path)]), worst_lag=3).findings
    assert (kinds(finding), finding.remedies[0].signal) == (["StopSignal"], signal)
    setup, *facts = rollout(f.ContainerExited(14.1, "old", 0), signal=14)
    run = Run([msgspec.structs.replace(setup, workload=rehearsed), *facts])
    [from_run] = findings_in_run(RunEvidence(run, {"cut-in-flight": [LOST]}, 4))
    assert from_run.remedies == finding.remedies
    assert kinds_after_a_run(verified, "cut-in-flight", live=True) == ["StopSignal"]


@pytest.mark.parametrize("image", ["haproxy", "traefik:3", "varnish", "quay.io/x/oauth2-proxy"])
async def test_the_commands_agree_on_which_container_is_a_proxy(tmp_path, image):
    workload = deployment(ports=[{"containerPort": 9000}])
    edge = {"name": "edge", "image": image, "command": ["x"], "ports": [{"containerPort": 8080}]}
    metrics = {"name": "stats", "image": "x", "ports": [{"name": "metrics", "containerPort": 9100}]}
    workload["spec"]["template"]["spec"]["containers"][:0] = [edge, metrics]
    seen = await workloads_seen(write(tmp_path, service(), workload))
    assert [(each.container, each.proxy_container) for each in seen] == [("web", "edge")] * 3
