"""Run cases as rehearsals and on a real node, and print the results side by side.

    python -m benchmarks.side_by_side                       every case in cases/
    python -m benchmarks.side_by_side my.yaml --client blind --runs 5
    python -m benchmarks.side_by_side --stored              against cases/measured.json; no node
    python -m benchmarks.side_by_side --stored --with='--dataplane nftables'

The real node needs root and `tools/real-cluster install`. A case's command must run with the
programs in /usr, in the case's folder. Exits with 1 if the two disagree.
"""

import argparse
import shlex
import sys
from contextlib import nullcontext
from pathlib import Path

from harness.cases import CASES, MEASURED, NODE_LAG, agrees, roll_for_real
from harness.real_cluster import real_node
from harness.rehearsal import rehearse


def compare(case, node, options):
    known = MEASURED.get(case.stem, {}) if case.parent == CASES else {}
    client = options.client or known.get("client", "fresh")
    load = ["--client", client, "--rate", options.rate]
    more = shlex.split(options.more)
    if node:
        real = [roll_for_real(node, case, *load)["lost"] for _ in range(options.runs)]
    else:
        real = known.get("lost") or sys.exit(f"{case} is not in cases/measured.json")
    ours = [
        rehearse(case.name, "--lag", NODE_LAG, *load, *more, cwd=case.parent)
        for _ in range(options.runs)
    ]
    same = agrees(real, ours, known.get("cause") if client == known.get("client") else None)
    causes = dict.fromkeys(f["cause"] for result in ours for f in result["findings"])
    counts = (f"{r['lost']}?" if r["verdict"] == "inconclusive" else str(r["lost"]) for r in ours)
    cells = [case.stem, client, ", ".join(map(str, real)), ", ".join(counts), ", ".join(causes)]
    print("|", " | ".join([*cells, "yes" if same else "NO"]), "|", flush=True)
    return same


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", type=Path)
    parser.add_argument("--client", choices=["fresh", "keepalive", "blind"])
    parser.add_argument("--rate", default="100")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--stored", action="store_true")
    parser.add_argument("--with", dest="more", default="", help="more options for the rehearsals")
    options = parser.parse_args()
    cases = options.cases or [CASES / f"{name}.yaml" for name in MEASURED]
    print("| Case | Client | Lost on Kubernetes | Lost in rehearsal | Findings | Agree |")
    print("|---|---|---|---|---|---|", flush=True)
    with nullcontext() if options.stored else real_node() as node:
        results = [compare(case.resolve(), node, options) for case in cases]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
