"""`verify` on a real node: a case that loses requests, and the same one fixed."""

import os
import time
from pathlib import Path

import pytest

from harness.real_cluster import cluster
from harness.verify_on_node import deployed, kubectl, verify
from tests.support.clusters import require_programs

pytestmark = [pytest.mark.real_cluster, pytest.mark.real_time]


@pytest.mark.timeout(400)
def test_a_failing_case_from_inside_and_a_passing_one_from_outside(tmp_path_factory):
    require_programs()
    if os.geteuid() or Path("/sys/fs/cgroup/cgroup.controllers").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "a real node needs root and cgroup v1"
        )

    def roll(case, in_cluster):
        with deployed(node, case) as (namespace, url):
            options = ["--client", "fresh", "--rate", "30", "--header", "X-Team: shop"]
            report = verify(node, namespace, url, *options, in_cluster=in_cluster)
            ours = ["get", "jobs,configmaps,secrets", "-l", "app.kubernetes.io/managed-by=lagproof"]
            while kubectl(node, namespace, *ours, "-o", "name"):
                time.sleep(0.2)
            return report

    node = tmp_path_factory.mktemp("node")
    with cluster(node, "--node"):  # In turn: two rollouts at once could hold the load up.
        failing, passing = map(roll, ["graceful", "graceful-prestop"], [True, False])
    assert failing["verdict"] == "fail", failing["inconclusive"]
    assert (failing["findings"][0]["cause"], failing["findings"][0]["inferred"]) == (
        "stale-route",
        True,
    )
    assert (passing["verdict"], passing["findings"]) == ("pass", []), passing["inconclusive"]
