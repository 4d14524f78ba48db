"""Rollouts through the Deployment, ReplicaSet and EndpointSlice controllers."""

from collections import Counter

from lagproof.controllers.deployment.revisions import HASH_LABEL
from lagproof.kube import Deployment, EndpointSlice, Pod, ReplicaSet
from tests.support.lockstep import Suite, image, pod_state, status_of
from tests.support.objects import deployment, rolling, service, template


async def observe(api):
    """All that should agree, with generated names, addresses and times left out."""
    [subject] = await api.list(Deployment)
    pods = {each.metadata.uid: each for each in await api.list(Pod)}

    def status(obj):
        found = status_of(obj)
        # Kubernetes shows either, by whether it wrote a status before the first new pod existed.
        if found.get("Progressing") == ("True", "NewReplicaSetCreated"):
            found["Progressing"] = ("True", "ReplicaSetUpdated")
        return found

    def endpoint(each):
        pod = pods.get(each.target_ref.uid)
        right = pod and (each.addresses, each.node_name) == (
            [pod.status.pod_ip],
            pod.spec.node_name,
        )
        return f"{right and image(pod)} {each.conditions}"

    return {
        "deployment": (status(subject), subject.metadata.generation, subject.metadata.annotations),
        "replica sets": {
            image(Pod.from_dict(each.spec.template)): (
                each.spec.replicas,
                each.spec.min_ready_seconds,
                status(each),
                each.metadata.annotations,
                each.spec.selector.match_labels[HASH_LABEL] == each.metadata.name[len("web-") :],
            )
            for each in await api.list(ReplicaSet)
        },
        "pods": Counter((image(each), pod_state(each)) for each in pods.values()),
        "slices": sorted(
            (repr(each.ports), sorted(map(endpoint, each.endpoints)), each.metadata.labels)
            for each in await api.list(EndpointSlice)
        ),
    }


suite = Suite(["deployment", "replicaset", "endpointslice"], observe)


async def begin(play, subject):
    await play.create(service(), subject)
    await finish(play, at_once=None)


async def change(play, **spec):
    await play.patch(Deployment, "web", {"spec": spec})


async def finish(play, at_once=1):
    await play.finish(at_once)
    assert (await play.ours.api.get(Deployment, "web")).rolled_out


async def roll(play, subject):
    await begin(play, subject)
    await change(play, template=template("v2"))
    await finish(play)


@suite.scenario
async def three_replicas(play):
    await roll(play, deployment(3))


@suite.scenario
async def ten_replicas(play):
    await roll(play, deployment(10))


@suite.scenario
async def no_surge(play):
    await roll(play, deployment(3, strategy=rolling(0, "10%")))


@suite.scenario
async def no_history(play):
    await roll(play, deployment(1, strategy=rolling(1, 1), revisionHistoryLimit=0))


@suite.scenario
async def recreate(play):
    await begin(play, deployment(2, strategy={"type": "Recreate"}))
    await change(play, template=template("v2"))
    await play.move("terminating")
    await play.move("ended")
    await play.move("terminating", None)
    await play.move("ended", None)
    await finish(play)


@suite.scenario
async def scaled_midway(play):
    await begin(play, deployment(6, strategy=rolling(2, 1)))
    await change(play, template=template("v2"))
    await play.move("new", None)
    await change(play, replicas=9)
    await play.move("new", None)
    await change(play, replicas=4)
    await finish(play)


@suite.scenario
async def overtaken_then_rolled_back(play):
    await begin(play, deployment(4))
    await change(play, template=template("v2"))
    await play.move("new", None)
    await play.move("started")
    await change(play, template=template("v3"))
    await play.move("new", None)
    await change(play, template=template("v1"))
    await finish(play)


@suite.scenario
async def paused(play):
    await begin(play, deployment(2))
    await change(play, paused=True)
    await change(play, template=template("v2"))
    await change(play, replicas=3)
    await play.move("new", None)
    await play.move("started")
    await change(play, paused=False)
    await finish(play)


@suite.scenario
async def held_by_min_ready_seconds(play):
    await begin(play, deployment(2))
    await change(play, template=template("v2"), minReadySeconds=500)
    await play.move("new", None)
    await play.move("started")
    await change(play, minReadySeconds=0)
    await finish(play)
