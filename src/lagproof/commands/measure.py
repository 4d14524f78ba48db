"""`lagproof measure`: measures a real cluster's route lag, and saves it as a profile."""

import shlex
import sys

from lagproof.commands import outputs
from lagproof.commands.real_cluster import RealCluster, warn
from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.diagnose.verdict import Verdict
from lagproof.live.measurement import measure
from lagproof.live.probe_resources import MeasureOptions, plan
from lagproof.live.profile_text import to_text
from lagproof.report.text import printable


def run(cluster: RealCluster, options: MeasureOptions, profile_file: str) -> Verdict:
    outputs.check({"--profile": profile_file}, cluster.input_files)
    resources = cluster.run(lambda client: plan(client, options))
    to_file = profile_file != "-"
    cluster.confirm([*resources.steps(), *([f"write {profile_file}"] if to_file else [])])
    try:
        profile = cluster.run(lambda client: measure(client, resources, cluster.context, warn))
    except Inconclusive as error:
        warn(f"\nINCONCLUSIVE  {error.reason}.\n  {error.remedy} No profile was saved.")
        return "inconclusive"
    print(printable(f"\n{to_text(profile)}"), file=sys.stdout if to_file else sys.stderr)
    outputs.write_each([(profile_file, profile.to_json)])
    if to_file:
        print(printable(f"Next: lagproof rehearse PATH --lag-profile {shlex.quote(profile_file)}"))
    return "pass"
