"""`measure` on a real node that admits only restricted pods, as a user with the manual's RBAC."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from harness.measure_on_node import (
    measure_command,
    measure_with_truth,
    node_with_min_sync_period,
    running_in_node,
)
from harness.real_cluster import inside
from tests.proxy.rig import lack
from tests.support.clusters import require_programs

pytestmark = [pytest.mark.real_cluster, pytest.mark.real_time]

ROOT = Path(__file__).parents[2]
MIN_SYNC_PERIOD, INGRESS_LAG = 1, 0.4
RESTRICTED = {
    "apiVersion": "pod-security.admission.config.k8s.io/v1",
    "kind": "PodSecurityConfiguration",
    "defaults": {"enforce": "restricted"},
}
ADMISSION = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "AdmissionConfiguration",
    "plugins": [{"name": "PodSecurity", "configuration": RESTRICTED}],
}


@pytest.mark.timeout(400)
def test_it_agrees_with_the_kernel_and_leaves_nothing(tmp_path):
    require_programs()
    if os.geteuid() or Path("/sys/fs/cgroup/cgroup.controllers").exists():
        lack("root with cgroup v1, which a real node needs,")

    def kubectl(*arguments, text=None):
        return subprocess.check_output(inside(node, "kubectl", *arguments), input=text, text=True)

    (admission := tmp_path / "admission.json").write_text(json.dumps(ADMISSION))
    with node_with_min_sync_period(
        MIN_SYNC_PERIOD, api_flags=f"--admission-control-config-file={admission}"
    ) as node:
        config = yaml.safe_load((node / "kubeconfig").read_text())
        config["users"][0]["user"] = {"token": kubectl("create", "token", "default").strip()}
        (node / "user").write_text(yaml.safe_dump(config))
        command = measure_command(node, "--profile", "-", kubeconfig="user")
        refused = subprocess.run(command, capture_output=True, text=True)
        assert refused.returncode == 2
        assert "list nodes cluster-wide" in refused.stderr

        manual = (ROOT / "docs" / "measure.md").read_text()
        kubectl("create", "-f", "-", text=re.search(r"(apiVersion: rbac.*?)```", manual, re.S)[1])
        binding = ["--clusterrole=lagproof-measure", "--serviceaccount=default:default"]
        kubectl("create", "clusterrolebinding", "measure", *binding)
        ingress = [sys.executable, Path(__file__).with_name("late_ingress.py"), 8000, INGRESS_LAG]
        with running_in_node(node, "ingress.log", *ingress):
            options = ["--rounds", "3", "--timeout", "60", "--url", "http://127.0.0.1:8000/"]
            profile, rounds = measure_with_truth(node, *options, kubeconfig="user")
        assert len(rounds) == 3
        # Wider than the benchmark's bound, and mostly on the late side, for a busy machine's sake.
        assert all(-0.15 < measured - true < 0.5 for measured, true in rounds), rounds
        assert profile["service"]["removal"]["max_s"] > MIN_SYNC_PERIOD - 0.3
        assert INGRESS_LAG - 0.15 < profile["ingress"]["removal"]["min_s"] < INGRESS_LAG + 0.5

        command += ["--namespace", "default", "--rounds", "3"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as run:
            assert any(line.startswith("Round 1") for line in run.stderr)
            os.killpg(run.pid, signal.SIGINT)
            assert run.stderr.read().strip() == "Interrupted."
        kinds = "pods,services,daemonsets,jobs,configmaps"
        ours = ["get", kinds, "-A", "-l", "app.kubernetes.io/managed-by=lagproof", "-o", "name"]
        deadline = time.monotonic() + 50  # Sooner than the lease, which would also remove them.
        while left := kubectl(*ours):
            assert time.monotonic() < deadline, left
            time.sleep(0.5)
