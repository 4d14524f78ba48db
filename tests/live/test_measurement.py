"""A measurement on many nodes, and all that can go wrong with one.

The API server is the embedded one. The kubelets, slices and probers' logs are played by the test.
"""

import asyncio
import json
import resource
import time

import msgspec
import pytest

from lagproof.cli.commands import run
from lagproof.cluster.wiring import embedded_api
from lagproof.controllers.placement import may_start
from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.kube import (
    ConfigMap,
    DaemonSet,
    EndpointSlice,
    Forbidden,
    Listing,
    Namespace,
    Node,
    Pod,
    Status,
    TransportError,
)
from lagproof.live import programs
from lagproof.live.access import Destination
from lagproof.live.errors import Refused
from lagproof.live.measurement import measure
from lagproof.live.owned_resources import ROLE
from lagproof.live.probe_resources import ROUTED, MeasureOptions, ProbeResources, sample
from lagproof.live.profile_text import to_text
from lagproof.live.templates import CONTAINER, PodStyle
from lagproof.runtime import Informer

NODES = ["a", "b", "c", "d"]
RUNNING = {"running": {}}


class FakeNodes:
    """`lags` holds what each node's prober will say of each deletion."""

    def __init__(self, client):
        self.client = client
        self.lags = dict.fromkeys(NODES, 0.0)
        self.states = {}  # By node, or by "responder".
        self.stuck, self.vanishing = set(), set()
        self.added, self.deleted = {}, {}
        self.work = asyncio.Queue()

    async def measure(self, timeout=30, style=None):
        options = MeasureOptions(style=style or PodStyle(), rounds=3, timeout=timeout)
        pods, daemons = Informer(self.client, Pod), Informer(self.client, DaemonSet)
        pods.subscribe(lambda change: self.work.put_nowait((self.on_pod, change.new)))
        daemons.subscribe(lambda change: self.work.put_nowait((self.on_daemon_set, change.new)))
        async with pods.running(), daemons.running():
            acting = asyncio.create_task(self.act())
            try:
                return await measure(
                    self.client, ProbeResources("run", options, NODES, 9), "test", print
                )
            finally:
                acting.cancel()

    async def act(self):
        while True:
            step, subject = await self.work.get()
            if subject:
                await step(subject)

    async def on_daemon_set(self, daemons):
        self.template = template = daemons.spec.template
        program = await self.client.get(ConfigMap, "run-prober", namespace="run")
        self.settings = json.loads(program.data["settings.json"])
        for node in NODES:
            pod = {"apiVersion": "v1", "kind": "Pod", "spec": template["spec"] | {"nodeName": node}}
            pod["metadata"] = template["metadata"] | {"name": node}
            await self.client.create(pod, namespace="run")

    async def on_pod(self, pod):
        meta, role = pod.metadata, pod.metadata.labels[ROLE]
        if not pod.status.container_statuses:
            if not pod.spec.node_name:
                await self.client.bind(pod, "a")
            state = self.states.get(meta.name if role == "prober" else role, RUNNING)
            status = {
                "containerStatuses": [{"name": CONTAINER, "state": state}],
                "conditions": [{"type": "Ready", "status": str(state == RUNNING)}],
            }
            patch = {"status": status}
            await self.client.patch(Pod, meta.name, patch, namespace="run", subresource="status")
        elif ROUTED.items() <= meta.labels.items():
            number = int(meta.name.rpartition("-")[2])
            if meta.deletion_timestamp:
                self.deleted.setdefault(number, time.monotonic())
            elif number not in self.added:
                self.added[number] = time.monotonic()
                listing = {
                    "apiVersion": "discovery.k8s.io/v1",
                    "kind": EndpointSlice.resource.kind,
                    "metadata": {"name": meta.name, "labels": meta.labels | {ROLE: "service"}},
                    "addressType": "IPv4",
                    "endpoints": [{"addresses": ["10.0.0.1"], "targetRef": {"name": meta.name}}],
                }
                await self.client.create(listing, namespace="run")

    async def reports(self, _client, pod):
        node = pod.spec.node_name
        clock = 1000 * NODES.index(node)
        while not (node in self.vanishing and len(self.deleted) > 1):
            now, lag = time.monotonic(), self.lags[node]
            left = {str(n): clock + at + lag for n, at in self.deleted.items() if at + lag <= now}
            reached = {str(n): clock + at for n, at in self.added.items()}
            yield {
                "now": clock + now,
                "reached": reached,
                "left": {} if node in self.stuck else left,
            }
            await asyncio.sleep(0.02)
        raise Inconclusive("helper-pod-failed", "it is gone", "Run again.")

    async def is_clean(self):
        spaces = (await self.client.list(Namespace)).items
        return all(s.metadata.deletion_timestamp for s in spaces if s.metadata.name == "run")


@pytest.fixture
async def cluster(monkeypatch):
    async with embedded_api() as client:
        made = FakeNodes(client)
        monkeypatch.setattr(programs, "reports", made.reports)
        yield made
        assert await made.is_clean()


async def test_the_slowest_node_decides_and_a_failed_one_is_named(cluster):
    cluster.lags["c"] = 0.3
    cluster.states["d"] = {"waiting": {"reason": "ImagePullBackOff"}}
    profile = await cluster.measure()
    assert (profile.nodes, profile.service.removal.samples) == (3, 9)
    assert profile.slowest_nodes[0].node == "c"
    assert profile.service.removal.max_s >= 0.3
    assert profile.recommended_sleep_s >= profile.service.removal.max_s + 1
    assert "d: pod d cannot run (ImagePullBackOff)" in to_text(profile)
    # The third round leaves the proxies idle for as long as the second took.
    assert cluster.added[3] - cluster.deleted[1] >= 0.6


async def test_what_a_prober_saw_before_it_vanished_counts(cluster):
    cluster.lags["b"], cluster.vanishing = 0.3, {"b"}
    profile = await cluster.measure()
    assert (profile.unmeasured, profile.slowest_nodes[0].node) == ({"b": "it is gone"}, "b")


async def test_a_node_that_never_follows_gives_no_result(cluster):
    cluster.stuck = {"b"}
    with pytest.raises(Inconclusive, match="the prober on b did not follow a deletion within 3 s"):
        await cluster.measure(timeout=3)


async def test_losing_half_of_the_probers_gives_no_result(cluster):
    cluster.vanishing = {"a", "b"}
    with pytest.raises(Inconclusive, match="2 of 4 probers failed"):
        await cluster.measure()


async def test_an_image_that_cannot_be_pulled_gives_no_result(cluster):
    cluster.states["responder"] = {"waiting": {"reason": "ImagePullBackOff"}}
    with pytest.raises(Inconclusive, match=r"responder-\d cannot run.*--image"):
        await cluster.measure()


async def test_a_lost_connection_gives_no_result(cluster, monkeypatch):
    delete = cluster.client.delete

    async def failing(kind, *arguments, **more):
        if kind is Pod:
            raise TransportError("no answer")
        return await delete(kind, *arguments, **more)

    monkeypatch.setattr(cluster.client, "delete", failing)
    with pytest.raises(Inconclusive, match="no answer"):
        await cluster.measure()


async def test_it_waits_for_a_new_namespaces_service_account(cluster, monkeypatch):
    create, refusals = (
        cluster.client.create,
        [Status(403, message='serviceaccount "default" not found')],
    )

    async def early(manifest, **more):
        if manifest["kind"] == "Pod" and refusals:
            raise Forbidden(refusals.pop())
        return await create(manifest, **more)

    monkeypatch.setattr(cluster.client, "create", early)
    assert (await cluster.measure()).nodes == 4
    assert not refusals


async def test_the_probers_are_told_the_services_name(cluster):
    await cluster.measure()
    assert cluster.settings["service"] == "lagproof-measure.run.svc"


@pytest.mark.parametrize(("group", "fixed"), [("security.openshift.io", False), ("a.test", True)])
async def test_pods_name_a_user_id_except_on_openshift(cluster, group, fixed):
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": group,
        "scope": "Cluster",
        "names": {"kind": "SecurityContextConstraints", "plural": "securitycontextconstraints"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    name = f"securitycontextconstraints.{group}"
    await cluster.client.create(crd | {"metadata": {"name": name}, "spec": spec})
    await cluster.measure()
    context = cluster.template["spec"]["securityContext"]
    assert ("runAsUser" in context, "runAsGroup" in context) == (fixed, fixed)
    assert context["runAsNonRoot"]


def node(name, ready="True", pool="web", **spec):
    labels = {"kubernetes.io/os": "linux", "pool": pool}
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    return Node.from_dict(
        {"metadata": {"name": name, "labels": labels}, "spec": spec, "status": status}
    )


async def test_the_users_affinity_does_not_widen_the_sample(cluster):
    term = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    await cluster.measure(
        style=PodStyle(override={"spec": {"affinity": {"nodeAffinity": required}}})
    )
    spec = Pod.from_dict(cluster.template).spec
    assert [name for name in [*NODES, "e"] if may_start(spec, node(name))] == NODES


class Nodes(list):
    async def pages(self, _kind):
        for start in range(0, len(self), 500):
            yield Listing(
                Node, "1", [msgspec.json.encode(each) for each in self[start : start + 500]]
            )


async def test_a_large_cluster_is_sampled_at_a_bounded_rate():
    cluster = Nodes(node(f"node-{number}") for number in range(5000))
    for most in (1, 25, 1000):
        nodes, count = await sample(cluster, PodStyle(), most)
        assert (len(set(nodes)), count) == (most, 5000)
        assert ProbeResources("run", MeasureOptions(style=PodStyle()), nodes, count).rate == min(
            100, 1000 / most
        )
    assert max(int(name[5:]) for name in nodes) > 4000


async def test_there_are_sockets_enough_for_a_thousand_logs(tmp_path, monkeypatch):
    config = {
        "clusters": [{"name": "c", "cluster": {"server": "http://api.invalid"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
    }
    (file := tmp_path / "config").write_text(json.dumps(config))
    limits = [(256, 4096)]
    monkeypatch.setattr(resource, "getrlimit", lambda _: limits[-1])
    monkeypatch.setattr(resource, "setrlimit", lambda _, limit: limits.append(limit))
    async with Destination("c", str(file)).connect():
        assert limits[-1] == (4096, 4096)


async def test_only_nodes_that_can_run_a_prober_are_sampled():
    tainted = node("tainted", pool="gpu", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    cluster = Nodes(
        [node("fit"), node("down", "Unknown"), node("shut", unschedulable=True), tainted]
    )
    assert await sample(cluster, PodStyle(), 9) == (["fit"], 4)
    spec = {"nodeSelector": {"pool": "gpu"}}
    with pytest.raises(Refused, match="none of the 4 nodes"):
        await sample(cluster, PodStyle(override={"spec": spec}), 9)
    spec["tolerations"] = [{"operator": "Exists"}]
    assert await sample(cluster, PodStyle(override={"spec": spec}), 9) == (["tainted"], 4)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Missing option '--context'"),
        (["--context", "x", "--url", "web.invalid"], "http://HOST/PATH"),
        (["--context", "x", "--url", "http://web.invalid:port"], "http://HOST/PATH"),
        (["--context", "x", "--namespace", "../x"], "lower-case letters"),
        (["--context", "x", "--profile", "no/such/folder.json"], "cannot write there"),
        (["--context", "x"], "absent"),
    ],
)
def test_bad_usage(tmp_path, monkeypatch, capsys, arguments, words):
    monkeypatch.chdir(tmp_path)
    assert run(["measure", "--kubeconfig", "absent", *arguments]) == 2
    assert words in capsys.readouterr().err
