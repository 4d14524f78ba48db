"""The informer's cost beside its peers', at 5,000 Pods and at 50,000. Exits 1 on a missed target.

python -m venv /tmp/peers && /tmp/peers/bin/pip install -r benchmarks/informer/requirements.txt
python benchmarks/informer/run.py /tmp/peers/bin/python
"""

import argparse
import asyncio
import json
import statistics
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE

from replay import TRICKLE, Replay, make_certificate, serving

SMALL, LARGE, EVENTS = 5_000, 50_000, 10_000
OURS = ["lagproof", "lagproof, streaming"]
CONTEXT = ["lagproof, decoding all", "bare loop"]
PEERS = ["lightkube", "kopf", "official"]
TARGETS = {"sync_s": 1 / 2, "pod_kb": 1 / 3, "event_us": 1 / 3}
FIGURES = [*TARGETS, "lone_us"]
GROWTH, STALL_MS = 1.3, 100


@asynccontextmanager
async def subject(python, name, replay, folder):
    async with serving(replay, folder) as url, asyncio.timeout(600):
        arguments = [name, url, folder / "ca.pem", str(replay.count), str(EVENTS), str(TRICKLE)]
        # An empty environment, so that no library finds a kubeconfig or a proxy.
        process = await asyncio.create_subprocess_exec(
            python,
            Path(__file__).parent / "subjects.py",
            *arguments,
            stdin=PIPE,
            stdout=PIPE,
            env={"HOME": str(folder)},
        )
        try:
            yield process
            process.stdin.close()
            await process.wait()
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()


async def read_result(process):
    if not (line := await process.stdout.readline()):
        sys.exit("a subject ended before it had reported")
    return json.loads(line)


async def cost(python, name, pods, folder):
    replay = Replay(pods, EVENTS)
    async with subject(python, name, replay, folder) as process:
        synced = await read_result(process)
        replay.burst.set()
        burst = await read_result(process)
        replay.trickle.set()
        return synced | burst | await read_result(process)


async def stalls(folder):
    replay, found = Replay(LARGE, 0), {}
    async with subject(sys.executable, "relists", replay, folder) as process:
        await read_result(process)
        for case in ("unchanged", "all changed", "all recreated"):
            if case != "unchanged":
                replay.rewrite(recreate=case == "all recreated")
            process.stdin.write(b"%d\n" % replay.version)
            found[case] = await read_result(process)
    return found


def judge(what, figure, limit):
    print(
        f"{what:<58}{figure:>7.2f}  at most {limit:.2f}  {'met' if figure <= limit else 'MISSED'}"
    )
    return figure <= limit


async def main(peers, rounds, folder):
    make_certificate(folder)
    runs = {(name, SMALL): [] for name in OURS + CONTEXT + PEERS}
    runs |= {(name, LARGE): [] for name in OURS}
    for _ in range(
        rounds
    ):  # Interleaved, so that other load on the machine affects all clients equally.
        for (name, pods), results in runs.items():
            python = peers if name in PEERS else sys.executable
            results.append(await cost(python, name, pods, folder))
    # Other load can only slow a round down, so take the minimum of each figure.
    costs = {
        run: {figure: min(each[figure] for each in results) for figure in FIGURES}
        for run, results in runs.items()
    }
    print(f"{'':<24}{'Pods':>7}" + "".join(f"{figure:>10}" for figure in FIGURES))
    for (name, pods), figures in costs.items():
        print(f"{name:<24}{pods:>7}" + "".join(f"{each:>10.3f}" for each in figures.values()))

    met = []
    for name in OURS:
        for figure, target in TARGETS.items():
            ours, best = costs[name, SMALL][figure], min(costs[p, SMALL][figure] for p in PEERS)
            met.append(judge(f"{name}: {figure}, to the best peer's", ours / best, target))
            # Medians here: a short run finds a quiet spell more easily than a long one.
            small, large = (
                statistics.median(each[figure] for each in runs[name, pods])
                for pods in (SMALL, LARGE)
            )
            large /= LARGE / SMALL if figure == "sync_s" else 1
            met.append(judge(f"{name}: {figure} for each, at {LARGE}", large / small, GROWTH))
    for case, turn in (await stalls(folder)).items():
        what = f"relist, {case}: CPU ms of a turn (wall {turn['wall_ms']:.0f})"
        met.append(judge(what, turn["cpu_ms"], STALL_MS))
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peers", help="the Python that has the peers installed")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not asyncio.run(main(options.peers, options.rounds, Path(scratch))))
