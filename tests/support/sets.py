"""Small StatefulSets and DaemonSets, ways to run them, and what can be compared of them."""

from lagproof import controllers
from lagproof.controllers.history import REVISION_LABEL
from lagproof.kube import ControllerRevision, DaemonSet, Node, Pod, StatefulSet
from lagproof.runtime import Manager
from tests.support.kubelet import FakeKubelet
from tests.support.lockstep import image, pod_state
from tests.support.objects import workload

DATA = {
    "metadata": {"name": "data", "labels": {"tier": "disk"}},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
}


def stateful_set(replicas, **spec):
    return StatefulSet.from_dict(workload(replicas, {"serviceName": "peers", **spec}))


def daemon_set(**spec):
    manifest = workload(0, spec)
    del manifest["spec"]["replicas"]
    return DaemonSet.from_dict(manifest)


def node(name, labels=None, **spec):
    return Node.from_dict({"metadata": {"name": name, "labels": labels or {}}, "spec": spec})


def taint(effect, key="team"):
    return {"key": key, "effect": effect}


def manager_of(kind, guarded=True):
    manager, names = Manager(), [kind.__name__.lower()]
    controllers.register(manager, names, unguarded=[] if guarded else names)
    return manager


async def create(cluster, kind, **spec):
    """A set of three pods, all made at once."""
    if kind is StatefulSet:
        return await cluster.create(stateful_set(3, podManagementPolicy="Parallel", **spec))
    for name in "abc":
        await cluster.create(node(name))
    return await cluster.create(daemon_set(**spec))


async def finish(cluster):
    """Move pods on until each is ready or gone."""
    kubelet = FakeKubelet(cluster)
    while True:
        await cluster.idle()
        due = [each for each in await cluster.list(Pod) if pod_state(each) != "ready"]
        if not due:
            return
        for each in due:
            if each.metadata.terminating:
                await kubelet.remove(each)
            else:
                await kubelet.set_ready(await kubelet.start(each))


async def revisions(api):
    """Each revision as it can be compared, and the image that each label of a pod stands for."""
    found, images = [], {}
    for each in await api.list(ControllerRevision):
        meta = each.metadata
        version = image(Pod.from_dict(each.data["spec"]["template"]))
        images[meta.labels.get(REVISION_LABEL, meta.name)] = version
        owner = meta.controller and meta.controller.kind
        found.append((each.revision, each.data, sorted(meta.labels), meta.annotations, owner))
    return sorted(found, key=lambda each: each[0]), images


def shape(pod, images):
    """A pod's spec and metadata, less the hash and the token's volume, whose name is random."""
    meta, spec = pod.metadata, pod.to_dict()["spec"]
    for holder, name in [(spec, "volumes"), (spec["containers"][0], "volumeMounts")]:
        holder[name] = [each for each in holder.get(name, []) if "kube-api" not in each["name"]]
    labels = meta.labels | {REVISION_LABEL: images.get(meta.labels.get(REVISION_LABEL))}
    return spec, labels, meta.annotations, meta.generate_name, meta.controller is not None
