"""Run `lagproof verify` on cases on a real node, and print a table beside cases/measured.json.

    python -m benchmarks.verify_cases                   every case, from outside and in the cluster
    python -m benchmarks.verify_cases graceful recreate --from outside

The real node needs root and `tools/real-cluster install`. Exits with 1 if a verdict is not the
case's, or if more than one main cause in six is not.
"""

import argparse
import sys
import time
from contextlib import nullcontext
from pathlib import Path

from harness.cases import MEASURED
from harness.real_cluster import real_node
from harness.verify_on_node import deployed, verify

SETTLING = 3  # Seconds. Some cases are Ready before they serve, and a baseline must be clean.


def run_case(node, case, source, rate, keep):
    options = ["--client", MEASURED[case]["client"], "--rate", rate]
    if keep:
        options += ["--record", keep.resolve() / f"{case}-{source}.jsonl"]
    with deployed(node, case) as (namespace, url):
        time.sleep(SETTLING)
        return verify(node, namespace, url, *options, in_cluster=source == "cluster")


def cell(result):
    causes = (f["cause"] + (f" {f['lost']}" if f["lost"] else "") for f in result["findings"])
    reasons = (each["reason"] for each in result["inconclusive"])
    return f"{result['verdict']}: {', '.join([*causes, *reasons])}".strip(": ")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", default=list(MEASURED))
    parser.add_argument("--from", dest="source", choices=["outside", "cluster"])
    parser.add_argument("--rate", default="100")
    parser.add_argument("--node", help="the folder of a real node that is already up")
    parser.add_argument("--keep", type=Path, help="a folder for the recordings")
    options = parser.parse_args()
    sources = [options.source] if options.source else ["outside", "cluster"]
    verdicts, causes = [], []
    print("| Case | Expected |", " | ".join(f"From {source}" for source in sources), "|")
    print("|---|---|" + "---|" * len(sources), flush=True)
    with nullcontext(options.node) if options.node else real_node() as node:
        for case in options.cases:
            known = MEASURED[case]
            verdict = "fail" if any(known["lost"]) else "pass"
            results = [run_case(node, case, s, options.rate, options.keep) for s in sources]
            for result in results:
                verdicts.append(result["verdict"] == verdict)
                if verdict == "fail":
                    causes.append([f["cause"] for f in result["findings"][:1]] == [known["cause"]])
            expected = f"{verdict}: {known['cause'] or ''}".strip(": ")
            print("|", " | ".join([case, expected, *map(cell, results)]), "|", flush=True)
    print(f"\nVerdicts: {sum(verdicts)} of {len(verdicts)}.", end=" ")
    print(f"Main causes: {sum(causes)} of {len(causes)}.")
    return 0 if all(verdicts) and 6 * sum(causes) >= 5 * len(causes) else 1


if __name__ == "__main__":
    sys.exit(main())
