"""`lagproof proxy` in kube-proxy's stead, between real pods."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.real_cluster import REAL_CLUSTER
from tests.conftest import real_cluster
from tests.proxy.rig import lack

pytestmark = [pytest.mark.real_cluster, pytest.mark.real_time]


def test_it_carries_a_rollout_and_repairs_interference(tmp_path_factory, monkeypatch):
    if os.geteuid() or Path("/sys/fs/cgroup/cgroup.controllers").exists():
        lack("root with cgroup v1, which a real node needs,")
    monkeypatch.setenv("REAL_CLUSTER_PROXY_MODE", "none")
    with real_cluster(tmp_path_factory.mktemp("node"), "--node") as kubeconfig:
        inside = [REAL_CLUSTER, "exec", kubeconfig.parent, sys.executable, "-m"]
        output = subprocess.check_output(
            [*inside, "tests.proxy.on_node"], cwd=REAL_CLUSTER.parents[1]
        )
    seen = json.loads(output)
    assert seen["before"] != "ok"
    assert seen["rollout"]["sent"] > 300
    assert seen["rollout"]["lost"] == 0
    assert seen["deletions timed"] >= 3
    assert seen["changes timed"] >= 3
    assert seen["from a pod"] == {"to itself": True, "to no endpoint": "refused"}
    for command, repair in seen["repairs"].items():
        assert repair == {"broken": True, "by the next check": True, "then": "ok"}, command
    assert len(seen["repairs"]) == 4
    assert seen["exit"] == {"status": 0, "tables": []}
