"""The cases in cases/, and what real Kubernetes lost on each."""

import json
import statistics
import subprocess
import sys

from harness import ROOT
from harness.real_cluster import inside

CASES = ROOT / "cases"
MEASURED = json.loads((CASES / "measured.json").read_text())
SETTINGS = CASES / "settings"
NODE_LAG = "0.1"  # Seconds from a pod's change until kube-proxy on the real node knows of it.


def roll_for_real(node, case, *options):
    command = inside(node, sys.executable, "-m", "harness.real_rollout", case, *options)
    return json.loads(subprocess.check_output(command, cwd=ROOT))


def agrees(real, ours, cause):
    """The same verdict each time, the listed cause, nothing unexplained, a median within 2x."""
    theirs = statistics.median(real)
    median = statistics.median(result["lost"] for result in ours)
    for result in ours:
        causes = [finding["cause"] for finding in result["findings"]]
        if result["verdict"] != ("fail" if theirs else "pass") or "unexplained" in causes:
            return False
        if cause and causes[:1] != [cause]:
            return False
    return theirs / 2 <= median <= theirs * 2
