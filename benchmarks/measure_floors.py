"""Run `lagproof measure` on a real node at several sync floors, beside the kernel's own account.

    python -m benchmarks.measure_floors [FLOOR...] [--mode nftables]

The judge shares no code with lagproof: the API server's audit log says when a deletion came, and
`nft monitor` when the rules changed. The real node needs root and `tools/real-cluster install`.
Exits with 1 if a round is off by more than 150 ms, or a result is not within 0.5 s of its floor.
"""

import argparse
import sys

from harness.measure_on_node import judged, node_with_floor

AGREEMENT = 0.15  # Seconds.


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("floors", nargs="*", type=int, metavar="FLOOR", default=[0, 1, 5])
    parser.add_argument("--mode", choices=["iptables", "nftables"], default="iptables")
    options = parser.parse_args()
    print("| Floor | Slowest, measured | Slowest, in the kernel | Error of a round | Sleep |")
    print("|---|---|---|---|---|", flush=True)
    good = True
    for floor in options.floors:
        with node_with_floor(floor, options.mode) as node:
            profile, rounds = judged(node, mode=options.mode)
        errors = [measured - true for measured, true in rounds]
        slowest = profile["service"]["removal"]["max_s"]
        good &= max(map(abs, errors)) <= AGREEMENT and abs(slowest - floor) < 0.5
        print(
            f"| {floor} s | {slowest:.2f} s | {max(true for _, true in rounds):.2f} s "
            f"| {min(errors) * 1000:+.0f} to {max(errors) * 1000:+.0f} ms "
            f"| {profile['recommended_sleep_s']} s |",
            flush=True,
        )
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
