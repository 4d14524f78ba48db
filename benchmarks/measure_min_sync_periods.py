"""Run `lagproof measure` on a real node at several values of minSyncPeriod, beside the true lag.

    python -m benchmarks.measure_min_sync_periods [SECONDS...] [--mode nftables]

The true lag is found without lagproof: the API server's audit log says when a deletion came, and
`nft monitor` when the rules changed. The real node needs root and `tools/real-cluster install`.
Exits with 1 if a round is off by more than 150 ms, or a result is over 0.5 s from minSyncPeriod.
"""

import argparse
import sys

from harness.measure_on_node import measure_with_truth, node_with_min_sync_period

AGREEMENT = 0.15  # Seconds.


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("periods", nargs="*", type=int, metavar="SECONDS", default=[0, 1, 5])
    parser.add_argument("--mode", choices=["iptables", "nftables"], default="iptables")
    options = parser.parse_args()
    print(
        "| minSyncPeriod | Slowest, measured | Slowest, in the kernel | Error of a round | Sleep |"
    )
    print("|---|---|---|---|---|", flush=True)
    good = True
    for min_sync_period in options.periods:
        with node_with_min_sync_period(min_sync_period, options.mode) as node:
            profile, rounds = measure_with_truth(node, mode=options.mode)
        errors = [measured - true for measured, true in rounds]
        slowest = profile["service"]["removal"]["max_s"]
        good &= max(map(abs, errors)) <= AGREEMENT and abs(slowest - min_sync_period) < 0.5
        print(
            f"| {min_sync_period} s | {slowest:.2f} s | {max(true for _, true in rounds):.2f} s "
            f"| {min(errors) * 1000:+.0f} to {max(errors) * 1000:+.0f} ms "
            f"| {profile['recommended_sleep_s']} s |",
            flush=True,
        )
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
