"""What minSyncPeriod saves, and what it costs.

    python examples/min-sync-period/compare.py [PLOT.svg]

Removes 100 endpoints over 4 s, under `lagproof proxy` and under kube-proxy's nftables mode, at
minSyncPeriod 0, 1 and 5 s. Needs root and `tools/real-cluster install`.
"""

import argparse
import asyncio
import re
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from harness.proxy_lab import PROXIES, SYNCS, run_isolated

PERIODS, REMOVED, SECONDS = (0, 1, 5), 100, 4
ADDRESSES = [f"10.244.0.{n}" for n in range(1, REMOVED + 2)]  # One stays.
MEASURES = ("Syncs", "CPU, ms", "Worst staleness, ms")
COLOURS = dict(zip(PROXIES, ("#0072b2", "#e69f00"), strict=True))
# Both proxies pick with `numgen random mod N`, so a new rule tells how many endpoints are left.
MODULUS = re.compile(rb"numgen\0.*?\x08\0\x02\0(....)", re.DOTALL)


async def measure(lab, name, period):
    await lab.set_endpoints("web", ADDRESSES)
    async with lab.proxy(name, min_sync_period=period) as proxy:
        await asyncio.sleep(2 * period + 0.5)  # Let the period after the first sync pass.
        sent, gone = [], []

        async def remove():
            began = time.monotonic()
            for number in range(1, REMOVED + 1):
                sent.append(await lab.set_endpoints("web", ADDRESSES[number:]))
                await asyncio.sleep(began + number * SECONDS / REMOVED - time.monotonic())

        async def watch():
            while len(gone) < REMOVED:
                committed, account = await proxy.transaction()
                if found := MODULUS.findall(account):  # The rule that was deleted is there too.
                    left = min(map(int.from_bytes, found))
                    gone.extend([committed] * (len(ADDRESSES) - left - len(gone)))

        syncs, cpu = await proxy.metric(SYNCS), proxy.cpu()
        await asyncio.wait_for(asyncio.gather(remove(), watch()), 60)
        await asyncio.sleep(0.5)  # The last sync is counted when it ends.
        cpu = proxy.cpu() - cpu
        worst = max(end - start for start, end in zip(sent, gone, strict=True))
        syncs = await proxy.metric(SYNCS) - syncs
        # A slow API server stretches the input, and so adds syncs.
        return [round(syncs), round(cpu * 1000), round(worst * 1000), round(sent[-1] - sent[0], 1)]


def plot(results):
    def text(x, y, words, more=""):
        return f'<text x="{x}" y="{y:.0f}" {more}>{words}</text>'

    def box(x, y, width, height, fill):
        return f'<rect x="{x}" y="{y:.0f}" width="{width}" height="{height:.0f}" fill="{fill}"/>'

    parts = [box(0, 0, 900, 290, "white")]
    for panel, title in enumerate(MEASURES):
        left, top = 20 + 300 * panel, max(values[panel] for values in results.values())
        parts.append(text(left + 130, 24, title, 'font-weight="bold" font-size="14"'))
        parts.append(box(left, 220, 260, 1, "#666"))
        for group, period in enumerate(PERIODS):
            middle = left + 44 + 86 * group
            parts.append(text(middle, 238, f"period {period} s"))
            for x, name in zip((middle - 35, middle + 1), PROXIES, strict=True):
                value = results[period, name][panel]
                height = max(round(165 * value / top), 1)
                parts.append(box(x, 220 - height, 34, height, COLOURS[name]))
                parts.append(text(x + 17, 215 - height, value))
    for x, name in zip((350, 460), PROXIES, strict=True):
        parts += [
            box(x, 260, 12, 12, COLOURS[name]),
            text(x + 18, 270, name, 'text-anchor="start"'),
        ]
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 290" font-size="12"'
    return "\n".join([f'{head} font-family="sans-serif" text-anchor="middle">', *parts, "</svg>\n"])


async def main(lab):
    await lab.add_service("web", ADDRESSES)
    results = {}
    print("| minSyncPeriod | Proxy |", " | ".join(MEASURES), "| Input, s |\n" + "|---" * 6 + "|")
    for period in PERIODS:
        for name in PROXIES:
            results[period, name] = values = await measure(lab, name, period)
            print(f"| {period} s | {name} |", " | ".join(map(str, values)), "|", flush=True)
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("plot", nargs="?", type=Path, default=Path("compare.svg"))
    parser.parse_args().plot.write_text(plot(run_isolated(main)))
