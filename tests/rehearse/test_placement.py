"""Rollouts of pods that cannot share a node."""

import pytest

from lagproof.manifest import ManifestError
from tests.rehearse.support import (
    QUICK,
    codes,
    deployment,
    errors,
    rehearse_each,
    service,
    sleeping,
)

HOST_PORT = [{"containerPort": 8080, "hostPort": 18080}]
TERM = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}}
REQUIRED = {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]}
APART = {"affinity": {"podAntiAffinity": REQUIRED}}
SPREAD = {
    "topologySpreadConstraints": [TERM | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
}


def rolling(replicas, unavailable):
    limits = {"maxSurge": 1, "maxUnavailable": unavailable}
    return {"replicas": replicas, "strategy": {"rollingUpdate": limits}}


@pytest.mark.parametrize(
    ("workload", "chosen", "nodes"),
    [
        (deployment(spec=rolling(3, 0)), {}, 1),
        (deployment(spec=rolling(3, 0), ports=HOST_PORT), {}, 4),
        (deployment(spec=rolling(3, 1), pod=APART), {}, 3),
        (deployment(spec=rolling(3, 1), pod=APART), {"event": "drain"}, 4),
        (deployment(spec=rolling(3, 1), pod=APART), {"nodes": 5}, 5),
        (deployment(spec=rolling(3, 1), pod=SPREAD), {}, 1),
        (deployment(spec=rolling(3, 1), pod=SPREAD), {"event": "drain"}, 4),
    ],
)
async def test_the_default_is_the_fewest_nodes_that_can_finish(plan_for, workload, chosen, nodes):
    assert (await plan_for(service(), workload, **chosen)).size.nodes == nodes


async def test_fewer_nodes_than_such_pods_are_refused(plan_for):
    with pytest.raises(ManifestError, match="--nodes 3"):
        await plan_for(service(), deployment(spec=rolling(3, 1), pod=APART), nodes=2)


async def test_a_container_that_is_not_run_still_takes_its_host_port(plan_for):
    workload = deployment(spec=rolling(2, 1), ports=[{"containerPort": 8080}])
    metrics = {"name": "metrics", "image": "x", "ports": [{"containerPort": 9, "hostPort": 9}]}
    workload["spec"]["template"]["spec"]["containers"].append(metrics)
    assert (await plan_for(service(), workload)).size.nodes == 2


@pytest.mark.real_time
def test_a_new_pod_waits_for_the_old_pods_host_port(tmp_path, namespaces):
    def run(unavailable, sleep, *options):
        spec = rolling(1, unavailable)
        workload = deployment(spec=spec, ports=HOST_PORT, lifecycle=sleeping(sleep))
        return [service(), workload], *QUICK, *options

    results = rehearse_each(
        tmp_path,
        {
            "waits": run(1, 6, "--nodes", "1"),
            "spare-node": run(1, 6, "--nodes", "2"),
            "stuck": run(0, 1, "--nodes", "1", "--start-timeout", "5"),
        },
    )
    assert errors(results["waits"]) == ["no-endpoints"]
    assert results["spare-node"]["verdict"] == "pass"
    assert codes(results["stuck"]) == ["pod-unschedulable"]
