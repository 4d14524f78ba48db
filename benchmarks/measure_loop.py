"""The whole loop on a real node with a minSyncPeriod of 5 s: measure, rehearse, fix and verify.

    python -m benchmarks.measure_loop

The workload is cases/graceful-prestop.yaml, which sleeps 3 s. The real node needs root and
`tools/real-cluster install`. Exits with 1 unless it fails in rehearsal and on the node, and the
copy from `--fix` passes on both.
"""

import subprocess
import sys
import time

import yaml

from harness.cases import CASES
from harness.measure_on_node import measure_command, node_with_min_sync_period
from harness.rehearsal import rehearse
from harness.verify_on_node import deployed, verify

MIN_SYNC_PERIOD = 5
LOAD = ["--client", "fresh", "--rate", "50"]  # Routes steer only new connections.
CASE = CASES / "graceful-prestop.yaml"


def rehearse_with_profile(case, profile, *options):
    return rehearse(case, "--lag-profile", profile, *LOAD, *options, cwd=CASES)


def on_the_node(node, case):
    # `deployed` takes a case's name, and an absolute path stands for itself.
    with deployed(node, case.with_suffix("")) as (namespace, url):
        time.sleep(2 * MIN_SYNC_PERIOD)  # For the last pod's rule, and one minSyncPeriod more.
        return verify(node, namespace, url, *LOAD)


def sleep_of(case):
    [workload] = [d for d in yaml.safe_load_all(case.read_text()) if d["kind"] == "Deployment"]
    [container] = workload["spec"]["template"]["spec"]["containers"]
    return container["lifecycle"]["preStop"]["sleep"]["seconds"]


def cell(result):
    causes = "".join(f", {each['cause']}" for each in result["findings"] if each["lost"])
    reasons = "".join(f", {each['reason']}" for each in result["inconclusive"])
    return f"{result['verdict']}: {result['lost']} of {result['sent']} lost{causes}{reasons}"


def main():
    with node_with_min_sync_period(MIN_SYNC_PERIOD) as node:
        profile, fixed = node.parent / "lag.json", node.parent / "fixed" / CASE.name
        subprocess.run(measure_command(node, "--profile", profile), check=True, stdout=sys.stderr)
        rehearse_with_profile(CASE, profile, "--fix", fixed.parent)
        (fixed.parent / "server.py").write_bytes((CASE.parent / "server.py").read_bytes())
        print("| preStop sleep | Rehearsed with the profile | On the node |\n|---|---|---|")
        verdicts = []
        for case in (CASE, fixed):
            results = [rehearse_with_profile(case, profile), on_the_node(node, case)]
            verdicts += [result["verdict"] for result in results]
            print(f"| {sleep_of(case)} s | {' | '.join(map(cell, results))} |", flush=True)
    return 0 if verdicts == ["fail", "fail", "pass", "pass"] else 1


if __name__ == "__main__":
    sys.exit(main())
