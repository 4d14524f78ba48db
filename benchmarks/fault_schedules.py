"""Play many random fault schedules to the runtime, and count the writes that it should not make.

    python -m benchmarks.fault_schedules [--schedules 10000] [--first-seed 0] [--unguarded]
                                         [--kubeconfig FILE]

FILE is one that `tools/real-cluster up DIR --api-only` wrote. Run it from the repository's root.
It exits with 1 if any schedule fails.
"""

import argparse
import asyncio
import gc
import logging
import sys
from collections import Counter
from functools import partial
from pathlib import Path

from harness.api import read_kubeconfig
from harness.fault_schedules import Outcome, play_all

BATCH = 200


def summary(outcomes: list[Outcome]) -> str:
    stops = sum((each.stops for each in outcomes), Counter())
    return (
        f"{len(outcomes)} schedules, {sum(each.faults for each in outcomes)} faults "
        f"({', '.join(f'{count} {what}' for what, count in sorted(stops.items()))}): "
        f"{sum(not each.correct for each in outcomes)} failed, "
        f"{sum(max(each.surplus_creates, 0) for each in outcomes)} surplus creates, "
        f"{sum(max(each.surplus_deletes, 0) for each in outcomes)} surplus deletes, "
        f"{sum(not each.converged for each in outcomes)} did not converge"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description="Play random fault schedules to the runtime.")
    parser.add_argument("--schedules", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--unguarded", action="store_true", help="read_your_writes=False")
    parser.add_argument("--kubeconfig", type=Path, help="use this real server")
    options = parser.parse_args()
    logging.disable(logging.ERROR)  # Every injected fault would be logged.
    gc.set_threshold(50_000)  # Dozens of servers come and go, and collections would dominate.

    seeds = range(options.first_seed, options.first_seed + options.schedules)
    real = read_kubeconfig(options.kubeconfig) if options.kubeconfig else None
    play = partial(play_all, guarded=not options.unguarded, real=real)
    outcomes: list[Outcome] = []
    for start in range(0, len(seeds), BATCH):
        batch = asyncio.run(play(seeds[start : start + BATCH]))
        outcomes += batch
        for each in batch:
            if not (each.correct or options.unguarded):
                print(each)
        print(summary(outcomes), flush=True)
    return 0 if all(each.correct for each in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
