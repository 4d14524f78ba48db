"""Kubernetes updates nodes in no fixed order, so rolls compare pods without their nodes."""

from collections import Counter

from lagproof.controllers.daemonset.plan import node_of
from lagproof.kube import DaemonSet, Node, Pod
from tests.support.lockstep import Suite, image, pod_state, status_of
from tests.support.objects import pod, rolling, template
from tests.support.sets import daemon_set, node, revisions, shape, taint


async def observe(api):
    history, images = await revisions(api)
    pods = await api.list(Pod)
    settled = (
        len({image(each) for each in pods}) == 1 and len({pod_state(each) for each in pods}) == 1
    )
    return {
        "status": [status_of(each) for each in await api.list(DaemonSet)],
        "revisions": history,
        "pods": Counter((image(each), pod_state(each)) for each in pods),
        "nodes": "".join(sorted(node_of(each)[-1] for each in pods)) if settled else None,
        "shapes": [shape(each, images) for each in sorted(pods, key=node_of) if settled],
    }


suite = Suite(["daemonset"], observe)


def confined(play, version="v1", **spec):
    return template(version, nodeSelector=play.own_nodes, **spec)


async def finish(play):
    async def start(side, each):
        await side.kubelet.start(each)
        await side.kubelet.set_ready(each)

    while await play.pods(start, "new", None) or await play.move("terminating", None, to="remove"):
        pass


async def running(play, nodes, **spec):
    for name in nodes:
        await play.add_node(name)
    await play.create(daemon_set(**{"template": confined(play), **spec}))
    await finish(play)


async def roll(play, version):
    await play.patch(DaemonSet, "web", {"spec": {"template": confined(play, version)}})


async def with_new_node(play, name, act):
    """Kubernetes 1.34 acts on a node's deletion or new `NoSchedule` only in a later reconcile."""

    async def act_and_add(side):
        await act(side.api)
        await side.api.create(node(play.node(name), play.own_nodes))

    await play.both(f"a change, and node {name}", act_and_add)


def tainting(play, name, effect):
    return lambda api: api.patch(Node, play.node(name), {"spec": {"taints": [taint(effect)]}})


@suite.scenario
async def nodes_come_and_go(play):
    await running(play, "ab")
    await play.add_node("c")
    await with_new_node(play, "d", lambda api: api.delete(Node, play.node("c")))
    await play.patch(Node, play.node("a"), {"metadata": {"labels": {"scenario": "none"}}})
    await finish(play)
    assert play.state["nodes"] == "bd"


@suite.scenario
async def required_affinity(play):
    zone = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["east"]}]}
    big = {"matchExpressions": [{"key": "cores", "operator": "Gt", "values": ["8"]}]}
    affinity = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zone, big]},
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": zone}],
    }
    await play.add_node("a", {"zone": "east"})
    await play.add_node("b", {"cores": "16"})
    await play.add_node("c", {"cores": "8"})
    await running(play, "", template=confined(play, affinity={"nodeAffinity": affinity}))
    assert play.state["nodes"] == "ab"


@suite.scenario
async def taints_and_tolerations(play):
    unreachable = taint("NoExecute", "node.kubernetes.io/unreachable")
    brief = unreachable | {"operator": "Exists", "tolerationSeconds": 5}
    await play.add_node("a", taints=[taint("NoSchedule")])
    await play.add_node("b", taints=[unreachable, taint("PreferNoSchedule")])
    await running(play, "c", template=confined(play, tolerations=[brief], hostNetwork=True))
    await with_new_node(play, "d", tainting(play, "c", "NoSchedule"))
    await finish(play)
    await play.patch(Node, play.node("d"), {"spec": {"taints": [taint("NoExecute")]}})
    await finish(play)
    assert play.state["nodes"] == "bc"
    assert play.state["status"][0]["numberMisscheduled"] == 1


@suite.scenario
async def rolled_and_rolled_back(play):
    await running(play, "ab")
    await roll(play, "v2")
    await play.finish()
    await roll(play, "v1")
    await finish(play)
    assert [each[0] for each in play.state["revisions"]] == [2, 3]


@suite.scenario
async def a_percentage_unavailable(play):
    await running(play, "abcde", updateStrategy=rolling(0, "25%"), revisionHistoryLimit=0)
    await roll(play, "v2")
    assert play.state["pods"]["v1", "terminating"] == 2
    await finish(play)
    assert len(play.state["revisions"]) == 1


@suite.scenario
async def unready_pods_go_first(play):
    await running(play, "abc")
    await play.pods(lambda side, each: side.kubelet.set_ready(each, False), "ready", 2)
    await roll(play, "v2")
    assert play.state["pods"] == {("v1", "terminating"): 2, ("v1", "ready"): 1}
    await finish(play)


@suite.scenario
async def surge(play):
    await running(play, "abc", updateStrategy=rolling("50%", 0))
    await roll(play, "v2")
    assert play.state["pods"] == {("v1", "ready"): 3, ("v2", "new"): 2}
    await finish(play)
    assert play.state["pods"] == {("v2", "ready"): 3}


@suite.scenario
async def surge_past_an_unready_pod_and_a_taint(play):
    await running(play, "ac", updateStrategy=rolling(1, 0))
    await with_new_node(play, "b", tainting(play, "c", "NoSchedule"))
    await finish(play)
    await play.pods(lambda side, each: side.kubelet.set_ready(each, False), key=node_of)
    await roll(play, "v2")
    await finish(play)
    assert play.state["nodes"] == "ab"


@suite.scenario
async def on_delete(play):
    await running(play, "ab", updateStrategy={"type": "OnDelete"})
    await roll(play, "v2")
    await play.move("ready", to="remove")
    await finish(play)
    assert play.state["pods"] == {("v1", "ready"): 1, ("v2", "ready"): 1}


@suite.scenario
async def held_by_min_ready_seconds(play):
    await running(play, "ab", minReadySeconds=500)
    assert play.state["status"][0]["numberUnavailable"] == 2
    await roll(play, "v2")
    assert play.state["pods"] == {("v1", "terminating"): 2}
    await finish(play)


@suite.scenario
async def finished_pods_come_back(play):
    await running(play, "ab")
    await play.move("ready", to="end", key=node_of)
    await play.move("ready", to="succeed", key=node_of)
    await finish(play)
    assert play.state["pods"] == {("v1", "ready"): 2}


@suite.scenario
async def adoption_and_a_duplicate(play):
    await play.add_node("a")
    await play.create(pod("first", nodeName=play.node("a")))
    await play.create(pod("second", nodeName=play.node("a"), image="duplicate"))
    await play.create(daemon_set(template=confined(play), updateStrategy={"type": "OnDelete"}))
    assert play.state["pods"] == {("v1", "new"): 1, ("duplicate", "terminating"): 1}
