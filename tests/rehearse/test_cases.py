"""Real Kubernetes is the judge."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import cases
from tests.conftest import real_cluster
from tests.rehearse.support import CASES, causes, rehearse

pytestmark = [pytest.mark.real_time, pytest.mark.usefixtures("namespaces")]

RACE = "pool-no-header"  # Chance decides whether a request meets the close of its connection.


@pytest.mark.parametrize("name", [name for name in cases.MEASURED if name != RACE])
def test_a_rehearsal_agrees_with_what_kubernetes_lost(name):
    case = cases.MEASURED[name]
    result = rehearse(f"{name}.yaml", "--lag", cases.NODE_LAG, "--client", case["client"])
    assert cases.agrees(case["lost"], [result], case["cause"]), result["text"]
    assert result["status"] == any(case["lost"])


def test_a_keep_alive_race_is_reported_whether_or_not_a_request_hits_it():
    client = cases.MEASURED[RACE]["client"]
    result = rehearse(f"{RACE}.yaml", "--lag", cases.NODE_LAG, "--client", client)
    assert causes(result) == ["stale-connection"], result["text"]
    assert result["verdict"] == ("fail" if result["lost"] else "pass"), result["text"]
    assert result["lost"] < 0.01 * result["sent"]


@pytest.mark.real_cluster
def test_a_real_node_still_gives_the_stored_verdicts(tmp_path_factory):
    if os.geteuid() or Path("/sys/fs/cgroup/cgroup.controllers").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "a real node needs root and cgroup v1"
        )
    with real_cluster(tmp_path_factory.mktemp("node"), "--node") as kubeconfig:

        def lost(name):
            return cases.roll_for_real(kubeconfig.parent, CASES / f"{name}.yaml")["lost"]

        with ThreadPoolExecutor() as pool:
            for pair in (("graceful", "graceful-prestop"), ("sidecar-plain", "sidecar-native")):
                bare, fixed = pool.map(lost, pair)
                assert bare > 0 == fixed, pair
