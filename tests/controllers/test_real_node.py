"""kubectl and a real kubelet, with our four controllers in place of Kubernetes' own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.real_cluster import REAL_CLUSTER, cluster, process
from tests.support.clusters import LOW_OVERHEAD, require_programs

pytestmark = pytest.mark.real_cluster

FOUR = ["replicaset", "statefulset", "daemonset", "job"]
ROLLING = ["deployment/web", "statefulset/db", "daemonset/agent"]
WORKLOADS = Path(__file__).with_name("workloads.yaml").read_text()


@pytest.fixture
def node(tmp_path_factory):
    require_programs()
    if os.geteuid() or Path("/sys/fs/cgroup/cgroup.controllers").exists():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("a real node needs root and cgroup v1")
    with cluster(
        tmp_path_factory.mktemp("node"),
        "--node",
        # The script leaves this unquoted, but no file has a name that the star would match.
        REAL_CLUSTER_KCM_FLAGS="--controllers=*," + ",".join(f"-{name}" for name in FOUR),
        REAL_CLUSTER_PROXY_MODE="none",
        **LOW_OVERHEAD,
    ) as kubeconfig:
        yield kubeconfig


@pytest.mark.timeout(600)
def test_workloads_run_roll_and_complete(node, tmp_path):
    inside = [REAL_CLUSTER, "exec", node.parent]
    log = tmp_path / "controllers.log"

    def kubectl(*arguments, stdin=None):
        command = [*inside, "kubectl", *arguments]
        done = subprocess.run(command, input=stdin, text=True, capture_output=True)
        assert done.returncode == 0, f"{done.stdout}{done.stderr}\n{log.read_text()}"
        return done.stdout

    def items(*arguments):
        return json.loads(kubectl("get", *arguments, "--output=json"))["items"]

    def versions_once_rolled_out():
        for name in ROLLING:
            kubectl("rollout", "status", name, "--timeout=120s")
        pods = [each["metadata"] for each in items("pods", "--selector=version")]
        labels = [each["labels"] for each in pods if "deletionTimestamp" not in each]
        assert sorted(each["app"] for each in labels) == ["agent", "db", "db", "web", "web"]
        return {each["version"] for each in labels}

    log.touch()
    kubectl("apply", "--filename=-", stdin=WORKLOADS.replace("VERSION", "v1"))
    kubectl("wait", "deployment/web", "--for=jsonpath={.status.observedGeneration}=1")
    assert items("pods") == []

    ours = [sys.executable, "-m", "lagproof", "controllers", f"--controllers={','.join(FOUR)}"]
    with process([*inside, *ours, f"--kubeconfig={node}"], log):  # It ends with the node.
        assert versions_once_rolled_out() == {"v1"}
        kubectl("apply", "--filename=-", stdin=WORKLOADS.replace("VERSION", "v2"))
        assert versions_once_rolled_out() == {"v2"}

        kubectl("wait", "job/sums", "--for=condition=Complete", "--timeout=120s")
        printed = kubectl("logs", "--selector=app=sums").split()
        assert sorted(printed) == ["index=0", "index=1", "index=2"]

    managers = {
        entry["manager"]
        for each in items("replicasets,statefulsets,daemonsets,jobs", "--show-managed-fields")
        for entry in each["metadata"]["managedFields"]
        if entry.get("subresource") == "status"
    }
    assert managers == {"lagproof"}
    assert items("events", "--field-selector=reason=UnsupportedField") == []
    assert "Traceback" not in log.read_text()
