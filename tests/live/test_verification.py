"""`verify`'s steps against the embedded API server, with pods that the test moves on."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import pytest
from aiohttp import web

from lagproof import controllers
from lagproof.apiserver import ApiServer
from lagproof.diagnose import diagnose
from lagproof.kube import (
    Client,
    DaemonSet,
    Deployment,
    Forbidden,
    NotFound,
    Pod,
    Secret,
    StatefulSet,
    Status,
    TransportError,
)
from lagproof.live import verification
from lagproof.live.address import Address, Load
from lagproof.live.errors import Refused
from lagproof.live.templates import PodStyle
from lagproof.live.workload import find, require_rollable
from lagproof.load.protocol import Target
from lagproof.recording import facts as f
from lagproof.recording import jsonl
from lagproof.recording.masking import MASK
from lagproof.recording.recorder import Recorder
from lagproof.runtime import Manager, background
from lagproof.testing.faults import FaultProxy
from tests.support import objects, sets
from tests.support.kubelet import _pinned_node
from tests.support.pki import https_server, make_pki

WORKLOADS = {
    Deployment: objects.deployment(2),
    StatefulSet: sets.stateful_set(2),
    DaemonSet: sets.daemon_set(),
}
READY = {
    "phase": "Running",
    "podIP": "10.244.1.1",
    "conditions": [{"type": "Ready", "status": "True"}],
}
DEPLOY = {"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}}


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(verification, "_BATCH", 0.1)
    monkeypatch.setattr(verification, "_TAIL", 0.2)
    monkeypatch.setattr("lagproof.rollout._GROWTH", 60)  # A busy machine is no queue.


@dataclass
class World:
    client: Client
    faults: FaultProxy
    kind: type
    url: str = ""
    status: int = 200
    starts_pods: bool = True
    removes_pods: bool = True
    recorder: Recorder = field(default_factory=Recorder)
    said: asyncio.Queue = field(default_factory=asyncio.Queue)

    async def verify(self, load=None, **options):
        target = Target("GET", "/?key=hunter2", [("Cookie", "hunter2")])
        load = load or Load(Address.parse(self.url), [target], ["fresh"], 50)
        task = verification.VerifyOptions("test", self.kind, "web", "default", load, **options)
        async with self.faults.connect() as client:
            subject = await find(client, self.kind, "web", "default", load.address)
            run = verification.Verification(
                client, task, subject, self.recorder, self.said.put_nowait
            )
            await run.run()

    def facts(self, kind):
        return [fact for fact in self.recorder.facts if isinstance(fact, kind)]

    async def until(self, kind):
        seen = asyncio.Event()
        self.recorder.listen(lambda fact: isinstance(fact, kind) and seen.set())
        await seen.wait()

    async def generation(self):
        return (await self.client.get(self.kind, "web")).metadata.generation

    def codes(self):
        assert diagnose(self.recorder.facts).verdict == "inconclusive"
        assert not self.facts(f.RunFinished)
        codes = (each.code for each in diagnose(self.recorder.facts).inconclusive)
        return [code for code in codes if code != "load-fell-behind"]  # Any busy machine adds that.

    async def answer(self, _request):
        return web.Response(status=self.status)

    async def play_kubelet(self):
        while True:
            for pod in (await self.client.list(Pod)).items:
                name = pod.metadata.name
                try:
                    if pod.metadata.terminating and self.removes_pods:
                        await self.client.delete(Pod, name, grace_period=0)
                    elif not pod.spec.node_name and self.starts_pods:
                        await self.client.bind(pod, _pinned_node(pod) or "a")
                        await self.client.patch(Pod, name, {"status": READY}, subresource="status")
                except NotFound:
                    pass
            await asyncio.sleep(0.02)


@asynccontextmanager
async def world(kind=Deployment):
    manager = Manager()
    controllers.register(
        manager, ["deployment", "replicaset", "statefulset", "daemonset", "endpointslice"]
    )
    async with (
        ApiServer() as server,
        Client(server.url, server.token) as client,
        FaultProxy(client) as faults,
        manager.running(client),
        background() as start,
    ):
        made = World(client, faults, kind)
        start(made.play_kubelet())
        for each in (sets.node("a"), sets.node("b"), objects.service(), WORKLOADS[kind]):
            await client.create(each)
        while not (await client.get(kind, "web")).rolled_out:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        runner = web.ServerRunner(web.Server(made.answer, access_log=None))
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            made.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield made
        finally:
            await runner.cleanup()


@pytest.mark.parametrize("kind", WORKLOADS)
async def test_each_kind_is_restarted_and_followed_to_the_end(kind):
    async with world(kind) as w:
        await w.verify()
        template = (await w.client.get(kind, "web")).spec.template
    assert "kubectl.kubernetes.io/restartedAt" in template["metadata"]["annotations"]
    assert (len(w.facts(f.PodAdded)), len(w.facts(f.AddressRemoved))) == (4, 2)
    assert w.facts(f.RunFinished)
    assert not w.facts(f.InconclusiveReason)
    assert len(w.facts(f.EndpointsChanged)[-1].ready) == 2
    assert b"hunter2" not in jsonl.dump(w.recorder.facts)


async def test_watch_writes_nothing_and_takes_no_scaling_for_a_deploy():
    async with world() as w:
        running = asyncio.create_task(w.verify(watch=True))
        assert "Waiting for a deploy" in await w.said.get()
        await w.client.patch(Deployment, "web", {"spec": {"replicas": 1}})
        await w.until(f.AddressRemoved)
        assert not w.facts(f.RolloutStarted)
        await w.client.patch(Deployment, "web", DEPLOY)
        await running
        assert {request.verb for request in w.faults.requests} <= {"GET", "LIST", "WATCH"}
    assert w.facts(f.RunFinished)


async def test_a_failing_baseline_restarts_nothing():
    async with world() as w:
        w.status = 500
        await w.verify()
        assert await w.generation() == 1
    assert w.codes() == ["baseline-failed"]
    assert diagnose(w.recorder.facts).findings[0].cause == "baseline"


async def test_a_deployment_that_was_paused_after_the_question_is_not_restarted(monkeypatch):
    async def pause_meanwhile(run):
        paused = await w.client.patch(Deployment, "web", {"spec": {"paused": True}})
        await run._until(
            lambda: run._observer.workload.status.observed_generation == paused.metadata.generation
        )
        return True

    monkeypatch.setattr(verification.Verification, "_take_baseline", pause_meanwhile)
    async with world() as w:
        with pytest.raises(Refused, match="is paused"):
            await w.verify(timeout=10)
        assert "restartedAt" not in str((await w.client.get(Deployment, "web")).spec.template)


async def test_a_restart_that_is_never_answered_is_not_kept_quiet(monkeypatch):
    async with world() as w:
        monkeypatch.setattr(Client, "patch", lambda *_, **__: asyncio.Future())
        monkeypatch.setattr(
            verification.Verification, "_take_baseline", lambda _: asyncio.sleep(0, 1)
        )
        await w.verify(timeout=0.2)
    assert w.codes() == ["rollout-stuck"]
    assert "kubectl rollout status" in w.facts(f.InconclusiveReason)[0].remedy


async def test_a_host_header_that_a_tls_error_quotes_is_masked(tmp_path, monkeypatch):
    monkeypatch.setattr("lagproof.live.address.FIRST_ANSWER", 0.5)
    pki = make_pki(tmp_path)
    target = Target("GET", "/tenant-7?t=tenant-7", [("Host", "hunter2.test")])
    async with world() as w, https_server(pki, "named") as server:
        ca = (pki / "ca.crt").read_text()
        await w.verify(Load(Address.parse(server.url), [target], ["fresh"], 50, authorities=ca))
    assert w.codes() == ["never-served"]
    assert MASK in w.facts(f.InconclusiveReason)[0].reason
    assert b"hunter2" not in jsonl.dump(w.recorder.facts)
    assert b"tenant-7" not in jsonl.dump(w.recorder.facts)


@pytest.mark.parametrize("error", [TransportError, lambda text: Forbidden(Status(403, "", text))])
async def test_values_that_the_cluster_quotes_are_masked(monkeypatch, error):
    quoted = ["blue-team", "tok3n", "s3ssion", "a b", "a%20b", "42"]
    headers = [("X-Team", "blue-team"), ("X-Id", "Bearer tok3n"), ("Cookie", "a=b; id=s3ssion")]
    target, create = Target("GET", "/?q=a b&page=42", headers), Client.create

    async def webhook(client, manifest, **options):
        if isinstance(manifest, dict) and manifest["kind"] == Secret.resource.kind:
            raise error(f"denied: <{'> <'.join(quoted)}>")
        return await create(client, manifest, **options)

    async with world() as w:
        monkeypatch.setattr(Client, "create", webhook)
        try:
            await w.verify(Load(Address.parse(w.url), [target], ["fresh"], 50, senders=1))
            [shown] = (each.reason for each in w.facts(f.InconclusiveReason))
        except Refused as refusal:
            shown = str(refusal)
    assert shown.count(f"<{MASK}>") == len(quoted)


async def test_a_given_request_timeout_is_recorded():
    async with world() as w:
        w.status = 500  # It ends the run early.
        target = Target("GET", "/")
        await w.verify(Load(Address.parse(w.url), [target], ["fresh"], 50, request_timeout=11))
    assert w.facts(f.RunStarted)[0].request_timeout == 11


async def test_redirects_alone_prove_nothing():
    async with world() as w:
        w.status = 308
        await w.verify()
        assert await w.generation() == 1
    assert w.codes() == ["only-redirects"]


@pytest.mark.parametrize(
    ("switch", "words"), [("starts_pods", "is not Ready"), ("removes_pods", "still terminating")]
)
async def test_a_stuck_rollout_is_inconclusive(switch, words):
    async with world() as w:
        setattr(w, switch, False)
        await w.verify(timeout=3)
    assert w.codes() == ["rollout-stuck"]
    assert words in w.facts(f.InconclusiveReason)[0].reason


async def test_a_watch_that_missed_a_change_is_inconclusive_even_if_it_comes_back():
    async with world() as w:
        running = asyncio.create_task(w.verify(watch=True))
        await w.said.get()
        await w.faults.silence_watch(Pod)
        [pod, _] = (await w.client.list(Pod)).items
        await w.client.delete(Pod, pod.metadata.name)
        await w.faults.cut_watch(Pod)
        await running
    assert w.codes() == ["api-server-lost"]


async def test_a_watch_that_is_reset_while_idle_resumes():
    async with world() as w:
        running = asyncio.create_task(w.verify(watch=True))
        await w.said.get()
        await w.faults.cut_watch(Pod)
        while sum(r.verb == "WATCH" for r in w.faults.requests) < 5:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await w.client.patch(Deployment, "web", DEPLOY)
        await running
    assert w.facts(f.RunFinished)
    assert len(w.facts(f.AddressRemoved)) == 2


async def test_a_watch_that_falls_silent_is_inconclusive():
    async with world() as w:
        running = asyncio.create_task(w.verify(watch=True, timeout=3))
        await w.said.get()
        await w.faults.silence_watch(Pod)
        await w.client.patch(Deployment, "web", DEPLOY)
        await running
    assert w.codes() == ["rollout-stuck"]


@pytest.mark.parametrize(
    ("kind", "spec", "words"),
    [
        (Deployment, {"paused": True}, "is paused"),
        (Deployment, {"replicas": 0}, "has no pods"),
        (Deployment, {"replicas": 3}, "not fully rolled out"),
        (StatefulSet, {"updateStrategy": {"type": "OnDelete", "rollingUpdate": None}}, "OnDelete"),
    ],
)
async def test_a_workload_that_cannot_roll_is_refused(kind, spec, words):
    async with world(kind) as w:
        address, w.starts_pods = Address.parse("http://web.default.svc"), False
        subject = await find(w.client, kind, "web", "default", address)
        assert subject.addressed
        require_rollable(subject, restart=True)
        await w.client.patch(kind, "web", {"spec": spec})
        with pytest.raises(Refused, match=words):
            require_rollable(await find(w.client, kind, "web", "default", address), restart=True)


async def test_no_service_may_select_the_loads_pods(monkeypatch):
    monkeypatch.setattr(verification, "require", lambda *_: asyncio.sleep(0))
    load = Load(Address.parse("http://web"), [Target("GET", "/", [])], ["fresh"], 1, senders=1)

    def labelled(labels):
        style = PodStyle(override={"metadata": {"labels": labels}})
        return verification.VerifyOptions("test", Deployment, "web", "default", load, style=style)

    async with world() as w:
        assert await verification.prepare(w.client, labelled({"may-call": "web"}))
        with pytest.raises(Refused, match="Service web would send its clients"):
            await verification.prepare(w.client, labelled(objects.WEB))
