from lagproof.kube import PersistentVolumeClaim, Pod, StatefulSet
from tests.support.lockstep import Suite, pod_state, status_of
from tests.support.objects import pod, template
from tests.support.sets import DATA, revisions, shape, stateful_set


def name(each):
    return each.metadata.name


async def observe(api):
    history, images = await revisions(api)
    pods = await api.list(Pod)

    def status(subject):
        found = status_of(subject)
        return found | {key: images.get(value) for key, value in found.items() if "Rev" in key}

    def claim(each):
        meta = each.metadata
        owners = [(owner.kind, owner.name, owner.controller) for owner in meta.owner_references]
        return meta.labels, owners, each.to_dict()["spec"]

    return {
        "status": [status(each) for each in await api.list(StatefulSet)],
        "revisions": history,
        "pods": {name(each): (each.spec.containers[0].image, pod_state(each)) for each in pods},
        "shapes": {name(each): shape(each, images) for each in pods},
        "claims": {name(each): claim(each) for each in await api.list(PersistentVolumeClaim)},
    }


suite = Suite(["statefulset"], observe)


async def change(play, **spec):
    await play.patch(StatefulSet, "web", {"spec": spec})


async def finish(play):
    async def advance(side, each):
        if each.metadata.terminating:
            await side.kubelet.remove(each)
        else:
            await side.kubelet.start(each)
            await side.kubelet.set_ready(each)

    def due(each):  # A finished pod is the controller's to move.
        return pod_state(each) in ("new", "started", "terminating")

    while await play.pods(advance, None, None, where=due, key=name):
        pass


async def running(play, replicas, **spec):
    await play.create(stateful_set(replicas, **spec))
    await finish(play)


async def set_ready(play, ordinal, ready):
    async def act(side, each):
        await side.kubelet.set_ready(each, ready)

    await play.pods(act, where=lambda each: name(each) == f"web-{ordinal}")


def images(play):
    return [version for version, _ in play.state["pods"].values()]


@suite.scenario
async def up_and_down_in_order(play):
    await play.create(stateful_set(3))
    await play.finish(key=name)
    await change(play, replicas=1)
    await play.finish(key=name)
    assert [*play.state["pods"]] == ["web-0"]


@suite.scenario
async def parallel(play):
    await play.create(stateful_set(4, podManagementPolicy="Parallel"))
    assert len(play.state["pods"]) == 4
    await finish(play)
    await set_ready(play, 0, False)
    await change(play, replicas=2, template=template("v2"))
    await play.finish(key=name)
    assert images(play) == ["v2", "v2"]


@suite.scenario
async def rolled_and_rolled_back(play):
    await running(play, 2)
    await change(play, template=template("v2"))
    await finish(play)
    await change(play, template=template("v1"))
    await finish(play)
    assert [each[0] for each in play.state["revisions"]] == [2, 3]


@suite.scenario
async def partition_above_a_start(play):
    strategy = {"rollingUpdate": {"partition": 2}}
    await running(play, 3, updateStrategy=strategy, ordinals={"start": 5})
    await change(play, template=template("v2"))
    await finish(play)
    await play.delete(Pod, "web-6")
    await finish(play)
    assert images(play) == ["v1", "v1", "v2"]
    await change(play, ordinals={"start": 6})
    await finish(play)


@suite.scenario
async def rolling_with_no_parameters(play):
    await running(play, 3, updateStrategy={"type": "RollingUpdate"})
    await change(play, template=template("v2"))
    await play.delete(Pod, "web-0")
    await finish(play)
    assert images(play) == ["v2"] * 3


@suite.scenario
async def on_delete_with_no_history(play):
    await running(play, 2, updateStrategy={"type": "OnDelete"}, revisionHistoryLimit=0)
    await change(play, template=template("v2"))
    await change(play, template=template("v3"))
    await play.delete(Pod, "web-0")
    await finish(play)
    assert images(play) == ["v3", "v1"]


@suite.scenario
async def finished_pods_come_back(play):
    await running(play, 2)
    await play.move("ready", to="end", key=name)
    await finish(play)
    await play.move("ready", None, to="succeed", key=name)
    await finish(play)


@suite.scenario
async def scaling_down_waits_for_the_unready(play):
    await running(play, 4)
    await set_ready(play, 2, False)
    await set_ready(play, 3, False)
    await change(play, replicas=1)
    await play.hold()
    await set_ready(play, 2, True)
    assert play.state["pods"]["web-3"] == ("v1", "terminating")
    await finish(play)


@suite.scenario
async def held_by_min_ready_seconds(play):
    await running(play, 2, minReadySeconds=500)
    await play.hold()
    assert len(play.state["pods"]) == 1
    await change(play, minReadySeconds=1)
    await play.compare(until=lambda state: len(state["pods"]) == 2)


@suite.scenario
async def claims_and_their_retention(play):
    volumes = [{"name": "scratch", "emptyDir": {}}, {"name": "data", "emptyDir": {}}]
    await running(play, 3, volumeClaimTemplates=[DATA], template=template(volumes=volumes))
    for deleted, scaled, replicas in [("Delete", "Retain", 2), ("Delete", "Delete", 1)]:
        policy = {"whenDeleted": deleted, "whenScaled": scaled}
        await change(play, persistentVolumeClaimRetentionPolicy=policy)
        await change(play, replicas=replicas)
        await finish(play)
    await change(play, persistentVolumeClaimRetentionPolicy={"whenDeleted": "Retain"})
    owners = [each[1] for each in play.state["claims"].values()]
    assert owners == [[], [("Pod", "web-1", True)], [("StatefulSet", "web", True)]]
    await change(play, replicas=2)  # The PVC of web-1 is not yet garbage-collected.
    assert [*play.state["pods"]] == ["web-0"]


@suite.scenario
async def adoption_and_release(play):
    await play.create(pod("web-0"), pod("web-x"))
    await finish(play)
    await running(play, 2, updateStrategy={"type": "OnDelete"})
    await play.patch(Pod, "web-1", {"metadata": {"labels": {"app": "debug"}}})
    assert [each[-1] for each in play.state["shapes"].values()] == [True, False, False]
