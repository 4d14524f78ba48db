"""What the comparison with Kubernetes does not reach, for StatefulSets and DaemonSets."""

import pytest

from lagproof.controllers.daemonset import plan as daemonset_plan
from lagproof.controllers.daemonset.controller import Backoff
from lagproof.controllers.history import REVISION_LABEL, new_revision
from lagproof.controllers.statefulset import plan as statefulset_plan
from lagproof.kube import (
    Condition,
    ControllerRevision,
    DaemonSet,
    Event,
    PersistentVolumeClaim,
    Pod,
    StatefulSet,
    now,
)
from tests.support.kubelet import FakeKubelet
from tests.support.objects import WEB, pod, template
from tests.support.sets import DATA, create, daemon_set, finish, manager_of, stateful_set

either_kind = pytest.mark.parametrize("kind", [StatefulSet, DaemonSet])


def pods_like(sketch):
    """By ordinal: `o` is an old pod and `n` a new one, in capitals if it is ready."""
    pods = {}
    for ordinal, letter in enumerate(sketch):
        pods[ordinal] = made = pod(f"web-{ordinal}", {REVISION_LABEL: letter.lower()})
        made.status.phase = "Running"
        made.status.conditions = [Condition("Ready", str(letter.isupper()))]
    return pods


async def until_event(cluster, reason):
    events = await cluster.until(Event, lambda events: any(e.reason == reason for e in events))
    return next(each.message for each in events if each.reason == reason)


@pytest.mark.parametrize(
    ("policy", "limit", "sketch", "deleted"),
    [
        ("OrderedReady", 2, "OOOOO", [4, 3]),
        ("OrderedReady", 2, "OOOnN", []),
        ("Parallel", 2, "OOOnN", [2]),
        ("Parallel", "50%", "OOOOO", [4, 3]),
        ("Parallel", "1%", "OOOOO", [4]),
        ("Parallel", 9, "OOOOO", [4, 3, 2, 1]),
        ("Parallel", 1, "OoOOO", [1]),
        ("Parallel", 1, "oOOOO", []),
        ("Parallel", None, "oOOOO", [4]),
    ],
)
def test_max_unavailable_of_a_stateful_set(policy, limit, sketch, deleted):
    strategy = {"rollingUpdate": {"maxUnavailable": limit, "partition": 1}}
    spec = stateful_set(5, podManagementPolicy=policy, updateStrategy=strategy).spec
    assert statefulset_plan.next_step(spec, pods_like(sketch), "n", now()).delete == deleted


def test_a_very_large_stateful_set_is_created_over_several_reconciles():
    spec = stateful_set(2**31 - 1, podManagementPolicy="Parallel").spec
    assert statefulset_plan.next_step(spec, {}, "n", now()).create == [*range(500)]


def test_what_a_newer_server_may_hold_is_named_and_replaces_no_pod():
    spec = stateful_set(2, updateStrategy={"type": "Recreate"}).spec
    assert statefulset_plan.unsupported(spec) == ["spec.updateStrategy.type"]
    assert statefulset_plan.next_step(spec, pods_like("OO"), "n", now()).delete == []
    tolerations = [{"operator": "Exists"}, {"key": "sla", "operator": "Gt", "value": "9"}]
    found = daemonset_plan.unsupported(daemon_set(template=template(tolerations=tolerations)))
    assert found == ["spec.template.spec.tolerations[1].operator"]


def test_the_back_off_doubles_to_a_limit_and_is_forgotten():
    backoff, clock, waits = Backoff(), 0, []
    for _ in range(12):
        assert backoff.seconds_left("a", clock) == 0
        waits.append(backoff.seconds_left("a", clock))
        clock += waits[-1]
    assert waits == [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 900, 900]
    assert backoff.seconds_left("b", clock - 1) == 0
    assert [backoff.seconds_left("a", clock + 1800) for _ in range(2)] == [0, 1]


async def test_a_daemon_that_fails_again_is_not_replaced_at_once(cluster, monkeypatch):
    monkeypatch.setattr("lagproof.controllers.daemonset.controller._FIRST_DELAY", 500)
    async with cluster.running(manager_of(DaemonSet)):
        await create(cluster, DaemonSet)
        for _ in range(2):
            await cluster.idle()
            [victim] = [
                each for each in await cluster.list(Pod) if daemonset_plan.node_of(each) == "a"
            ]
            await FakeKubelet(cluster).end(victim)
        await cluster.idle()
        assert "node a" in await until_event(cluster, "FailedDaemonPod")
    assert (len(cluster.created(Pod)), len(cluster.deleted(Pod))) == (4, 1)


@either_kind
async def test_refused_creates_are_tried_one_at_a_time_and_reported(cluster, kind):
    async with cluster.running(manager_of(kind)):
        with cluster.refuse("POST", Pod, 403):
            await create(cluster, kind)
            await until_event(cluster, "FailedCreate")
            await cluster.until(kind, lambda sets: sets[0].status.observed_generation == 1)
            tried = [Pod.from_json(each.body) for each in cluster.sent("POST", Pod)]
        await finish(cluster)
    assert len({(each.spec.hostname, daemonset_plan.node_of(each)) for each in tried}) == 1
    assert len(cluster.created(Pod)) == 3


async def test_a_refused_create_does_not_keep_a_finished_pod(cluster):
    await cluster.create(pod("web-2", {"app": "other"}))
    async with cluster.running(manager_of(StatefulSet)):
        await create(cluster, StatefulSet)
        await cluster.idle()
        await FakeKubelet(cluster).end(await cluster.get(Pod, "web-0"))
        await cluster.idle()
        assert [each.metadata.name for each in cluster.created(Pod)] == ["web-0", "web-1", "web-0"]
        await cluster.delete(Pod, "web-2")
        await cluster.idle()
    assert (await cluster.get(Pod, "web-2")).metadata.controller.name == "web"


async def test_a_pod_waits_for_its_old_pvc_to_be_deleted(cluster):
    metadata = {"name": "data-web-0", "finalizers": ["example.com/hold"]}
    old = await cluster.create(PersistentVolumeClaim.from_dict(DATA | {"metadata": metadata}))
    await cluster.delete(PersistentVolumeClaim, "data-web-0")
    async with cluster.running(manager_of(StatefulSet)):
        await cluster.create(stateful_set(1, volumeClaimTemplates=[DATA]))
        assert "data-web-0" in await until_event(cluster, "FailedCreate")
        assert await cluster.list(Pod) == []
        await cluster.patch(PersistentVolumeClaim, "data-web-0", {"metadata": {"finalizers": None}})
        await cluster.idle()
    [new], [made] = await cluster.list(PersistentVolumeClaim), await cluster.list(Pod)
    assert new.metadata.uid != old.metadata.uid
    assert int(new.metadata.resource_version) < int(made.metadata.resource_version)


async def test_pvcs_are_deleted_as_the_retention_policy_says(cluster):
    policy = {"whenScaled": "Delete", "whenDeleted": "Delete"}
    spec = {"volumeClaimTemplates": [DATA], "persistentVolumeClaimRetentionPolicy": policy}
    async with cluster.running(manager_of(StatefulSet)):
        await create(cluster, StatefulSet, **spec)
        await finish(cluster)
        before = await cluster.list(PersistentVolumeClaim)
        await cluster.patch(
            StatefulSet, "web", {"spec": {"replicas": 2, "template": template("v2")}}
        )
        await finish(cluster)
        assert await cluster.until(PersistentVolumeClaim, lambda all: len(all) == 2) == before[:2]
        await cluster.delete(StatefulSet, "web")
        await cluster.until(PersistentVolumeClaim, lambda all: not all)


@either_kind
async def test_a_revision_whose_name_is_taken_gets_another(cluster, kind):
    squatter = new_revision(await create(cluster, kind), 1)
    squatter.data, squatter.metadata.labels = {"spec": "something else"}, dict(WEB)
    await cluster.create(squatter)
    async with cluster.running(manager_of(kind)):
        await finish(cluster)
    subject = await cluster.get(kind, "web")
    assert subject.rolled_out
    assert subject.status.collision_count == 1


@either_kind
async def test_a_revision_from_before_kubernetes_1_34_is_recognised(cluster, kind):
    old = new_revision(await create(cluster, kind), 1)
    old.metadata.name = "web-theirs"
    old.data["spec"]["template"]["metadata"]["creationTimestamp"] = None
    await cluster.create(old)
    async with cluster.running(manager_of(kind)):
        await cluster.idle()
    assert len(cluster.created(Pod)) == 3
    assert cluster.created(ControllerRevision) == []


@pytest.mark.parametrize(
    ("kind", "decisions"), [(StatefulSet, statefulset_plan), (DaemonSet, daemonset_plan)]
)
async def test_what_is_unsupported_becomes_an_event(cluster, kind, decisions, monkeypatch):
    # No server at hand accepts such a field.
    monkeypatch.setattr(decisions, "unsupported", lambda _: ["spec.novelty"])
    async with cluster.running(manager_of(kind)):
        await create(cluster, kind)
        assert "spec.novelty" in await until_event(cluster, "UnsupportedField")


@either_kind
async def test_a_template_may_have_no_labels(cluster, kind):
    selector = {"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]}
    async with cluster.running(manager_of(kind)):
        await create(cluster, kind, selector=selector, template={"spec": template()["spec"]})
        await finish(cluster)
    assert len(cluster.created(Pod)) == 3
