"""A ReplicaSet by itself: counting, the order of deletion, adoption and release."""

from collections import Counter
from datetime import timedelta

from lagproof.kube import ConfigMap, Event, Namespace, Pod, ReplicaSet, now
from tests.support.lockstep import Suite, image, pod_state, status_of
from tests.support.objects import WEB, pod, replica_set, template

COST = "controller.kubernetes.io/pod-deletion-cost"


def describe(each):
    meta = each.metadata
    owners = [(o.kind, o.name, o.controller, o.block_owner_deletion) for o in meta.owner_references]
    held = sorted(meta.labels.items()), sorted(meta.annotations.items()), meta.finalizers
    return repr((meta.generate_name or meta.name, image(each), pod_state(each), owners, held))


async def observe(api):
    return {
        "status": {each.metadata.name: status_of(each) for each in await api.list(ReplicaSet)},
        "pods": Counter(map(describe, await api.list(Pod))),
        "events": {
            (each.type, each.reason)
            for each in await api.list(Event, fields="involvedObject.kind=ReplicaSet")
        },
    }


suite = Suite(["replicaset"], observe)


async def scale(play, replicas):
    await play.patch(ReplicaSet, "web", {"spec": {"replicas": replicas}})


def status(play):
    return play.state["status"]["web"]


async def deleted_in_order(play, owner=None, **pods):
    """Adopt pods that are in the given states, and scale down: they must go in this order."""
    began = now()

    async def stand(side, name, node="a", phase="Running", ready_for=3000, restarts=0, cost=None):
        made = pod(name, **({"nodeName": play.node(node)} if node else {}))
        made.metadata.annotations = {COST: cost} if cost else {}
        await side.api.create(made)
        container = {"name": "web", "restartCount": restarts}
        await side.kubelet.report(made, {"phase": phase, "containerStatuses": [container]})
        if ready_for:
            await side.kubelet.set_ready(made, since=began - timedelta(seconds=ready_for))

    async def begin(side):
        for name, state in pods.items():
            await stand(side, name, **state)
        subject = replica_set(len(pods))
        if owner:
            subject.metadata.owner_references = [(await side.api.create(owner)).as_controller()]
        await side.api.create(subject)

    await play.both("begin", begin)
    for gone in range(1, len(pods)):
        await scale(play, len(pods) - gone)
        left = {
            p.metadata.name for p in await play.ours.api.list(Pod) if pod_state(p) != "terminating"
        }
        assert left == set(list(pods)[gone:])


@suite.scenario
async def grows_and_shrinks(play):
    whole = template()
    whole["metadata"] |= {"annotations": {"note": "kept"}, "name": "ignored"}
    await play.create(replica_set(3, template=whole))
    await play.finish(at_once=2)
    await scale(play, 20)
    await scale(play, 2)
    await play.finish()
    assert status(play)["availableReplicas"] == 2
    await scale(play, 0)


@suite.scenario
async def replaces_terminating_and_ended_pods(play):
    await play.create(replica_set(3))
    await play.finish(at_once=None)
    await play.pods(lambda side, each: side.api.delete(Pod, each.metadata.name), "ready")
    await play.move("ready", to="end")
    await play.move("ready", to="succeed")
    assert (status(play)["replicas"], play.state["pods"].total()) == (3, 6)


@suite.scenario
async def deletes_by_standing(play):
    await deleted_in_order(
        play,
        unscheduled={"node": None, "phase": "Pending", "ready_for": None, "cost": "9"},
        pending={"phase": "Pending", "ready_for": None, "cost": "8"},
        unknown={"phase": "Unknown", "ready_for": None, "cost": "7"},
        unready={"ready_for": None, "cost": "6"},
        cheap={"cost": "-1"},
        recent={"ready_for": 10},
        restarted={"restarts": 2},
        steady={},
        dear={"cost": "1", "ready_for": 10},
    )


@suite.scenario
async def deletes_from_a_crowded_node(play):
    await deleted_in_order(
        play,
        ConfigMap.from_dict({"metadata": {"name": "parent"}}),
        crowded={"restarts": 1},
        alone={"node": "b", "ready_for": 10},
        other={},
    )


@suite.scenario
async def adopts_and_releases(play):
    await play.create(pod("early"), pod("foreign", labels={"app": "other"}), replica_set(2))
    await play.finish(at_once=None, where=lambda each: each.metadata.labels == WEB)
    await play.patch(Pod, "early", {"metadata": {"labels": {"app": "debug"}}})
    assert play.state["pods"].total() == 4
    await play.patch(Pod, "early", {"metadata": {"labels": WEB}})
    assert play.state["pods"].total() == 3


@suite.scenario
async def leaves_the_pods_of_a_rival(play):
    rival = replica_set(1)
    rival.metadata.name = "rival"
    await play.create(rival)
    await play.create(replica_set(2))
    await scale(play, 0)
    assert play.state["pods"].total() == 1


@suite.scenario
async def a_new_template_reaches_only_new_pods(play):
    await play.create(replica_set(2))
    newer = template("v2")
    newer["metadata"]["labels"]["tier"] = "front"
    await play.patch(ReplicaSet, "web", {"spec": {"template": newer, "replicas": 3}})
    assert (status(play)["replicas"], status(play)["fullyLabeledReplicas"]) == (3, 1)


@suite.scenario
async def available_after_min_ready_seconds(play):
    await play.create(replica_set(2, minReadySeconds=600))
    await play.move("new", None)
    await play.move("started")
    since = now() - timedelta(seconds=597)
    await play.pods(lambda side, each: side.kubelet.set_ready(each, since=since), "started")
    await play.compare(until=lambda state: state["status"]["web"].get("availableReplicas") == 1)


@suite.scenario
async def reports_refused_pods_until_they_are_admitted(play):
    def enforce(level):
        return {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}}

    async def admit(side):
        await side.api.patch(Namespace, play.namespace, enforce("privileged"))
        await side.api.patch(ReplicaSet, "web", {"spec": {"replicas": 6}})  # Ends the back-off.

    await play.patch(Namespace, play.namespace, enforce("restricted"))
    await play.hold()  # Admission reads namespaces from a cache.
    await play.create(replica_set(5))
    assert status(play)["ReplicaFailure"] == ("True", "FailedCreate")
    await play.both("admit", admit)
    await play.compare(until=lambda state: "ReplicaFailure" not in state["status"]["web"])
    assert status(play)["replicas"] == 6


@suite.scenario
async def a_deleted_set_only_counts(play):
    subject = replica_set(2)
    subject.metadata.finalizers = ["example.com/held"]
    await play.create(subject)
    await play.delete(ReplicaSet, "web")
    await play.pods(lambda side, each: side.api.delete(Pod, each.metadata.name))
    await play.create(pod("orphan"))
    assert status(play)["replicas"] == 1
