"""Which nodes a pod fits, given the pods that are there."""

import pytest

from lagproof.kube import Node, Pod
from lagproof.kubelet.scheduler import why_unfit

HOSTNAME = "kubernetes.io/hostname"
TERM = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}
PORT = {"containers": [{"name": "web", "ports": [{"containerPort": 80, "hostPort": 80}]}]}
NO_HOST_PORT = {"containers": [{"name": "web", "ports": [{"containerPort": 80}]}]}


def apart(**term):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": [TERM | term]}
    return {"affinity": {"podAntiAffinity": required}}


def spread(**more):
    constraint = {**TERM, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **more}
    return {"topologySpreadConstraints": [constraint]}


def pod(spec, node="", revision="new", terminating=False):
    meta = {"name": "p", "namespace": "default", "labels": {"app": "web", "revision": revision}}
    if terminating:
        meta["deletionTimestamp"] = "2025-01-01T00:00:00Z"
    return Pod.from_dict({"metadata": meta, "spec": {**spec, "nodeName": node}})


def open_nodes(spec, others, cordoned=""):
    nodes = [
        Node.from_dict({"metadata": {"name": name}, "spec": {"unschedulable": name == cordoned}})
        for name in "ab"
    ]
    return "".join(n.metadata.name for n in nodes if not why_unfit(pod(spec), n, nodes, others))


@pytest.mark.parametrize(
    ("spec", "beside_running", "beside_terminating"),
    [
        (NO_HOST_PORT, "ab", "ab"),
        (PORT, "b", "b"),
        (NO_HOST_PORT | {"hostNetwork": True}, "b", "b"),
        (apart(), "b", "b"),
        (apart(matchLabelKeys=["revision"]), "ab", "ab"),
        (apart(mismatchLabelKeys=["revision"]), "b", "b"),
        (apart(namespaces=["other"]), "ab", "ab"),
        (apart(labelSelector={"matchLabels": {"app": "db"}}), "ab", "ab"),
        (spread(), "b", "ab"),
        (spread(maxSkew=2), "ab", "ab"),
        (spread(matchLabelKeys=["revision"]), "ab", "ab"),
        (spread(whenUnsatisfiable="ScheduleAnyway"), "ab", "ab"),
    ],
)
def test_an_old_pod_keeps_a_new_one_off_its_node(spec, beside_running, beside_terminating):
    assert open_nodes(spec, [pod(spec, "a", "old")]) == beside_running
    assert open_nodes(spec, [pod(spec, "a", "old", terminating=True)]) == beside_terminating


def test_a_cordoned_node_counts_as_an_empty_domain_unless_taints_are_honoured():
    for spec, expected in ((spread(), ""), (spread(nodeTaintsPolicy="Honor"), "b")):
        assert open_nodes(spec, [pod(spec, "b")], cordoned="a") == expected


def test_too_few_domains_count_as_an_empty_one():
    for spec, expected in ((spread(minDomains=3), ""), (spread(minDomains=2), "ab")):
        assert open_nodes(spec, [pod(spec, "a"), pod(spec, "b")]) == expected
