"""Run `rehearse --fix` on each case that loses requests on real Kubernetes, and print a table.

    python -m benchmarks.fix_cases                   all of them
    python -m benchmarks.fix_cases abrupt recreate --with='--lag 2'

Exits with 1 unless each was fixed, or left to the app for a cause that no manifest can fix.
"""

import argparse
import shlex
import sys
import tempfile

from harness.cases import CASES, MEASURED, NODE_LAG
from harness.rehearsal import rehearse

ONLY_THE_APP = {"stale-connection"}


def fix(name, options):
    case, client = f"{name}.yaml", MEASURED[name]["client"]
    options = ["--lag", NODE_LAG, "--client", client, *options]
    with tempfile.TemporaryDirectory() as folder:
        return rehearse(case, "--fix", folder, *options, cwd=CASES)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="CASE")
    parser.add_argument("--with", dest="options", type=shlex.split, default=[])
    arguments = parser.parse_args()
    print("| Case | Lost before | Changes | Lost after | Outcome |\n|---|--:|---|--:|---|")
    wrong = []
    for name in arguments.names or [name for name, case in MEASURED.items() if any(case["lost"])]:
        result = fix(name, arguments.options)
        done = result["fix"]
        after = result["lost"] if done["changes"] else ""
        row = (name, done["before"]["lost"], " ".join(done["changes"]), after, done["outcome"])
        print(f"| {' | '.join(map(str, row))} |", flush=True)
        if done["outcome"] != ("app-only" if MEASURED[name]["cause"] in ONLY_THE_APP else "fixed"):
            wrong.append(name)
    return f"Not as expected: {', '.join(wrong)}" if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
