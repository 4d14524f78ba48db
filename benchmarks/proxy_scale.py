"""What one endpoint's change costs `lagproof proxy`, beside kube-proxy's nftables mode.

    python -m benchmarks.proxy_scale [--changes 20]

Needs root and `tools/real-cluster install`. Exits with 1 if a target is missed.
"""

import argparse
import asyncio
import ipaddress
import itertools
import socket
import statistics
import sys

from harness.proxy_lab import PROXIES, SYNCS, nft, run_isolated

SIZES, ENDPOINTS, DEFAULT_PERIOD = (100, 1000), 10, 30
CHECKS = "lagproof_proxy_checks_total"
ADDRESSES = (str(ipaddress.ip_address("10.244.0.1") + n) for n in itertools.count())


async def changes(lab, name, services, count):
    """Gives the median time to the kernel, and the mean CPU.

    Each adds an endpoint to one Service. No other has as many, which is lagproof's worst case.
    """
    async with lab.proxy(name, min_sync_period=0) as proxy:
        await asyncio.sleep(2)  # A start may bring a second sync.
        times, syncs, cpu = [], await proxy.metric(SYNCS), proxy.cpu()
        addresses = list(services["s0"])
        for _ in range(count):
            addresses.append(next(ADDRESSES))
            sent = await lab.set_endpoints("s0", addresses)
            account = b""
            while socket.inet_aton(addresses[-1]) not in account:
                committed, account = await proxy.transaction()
            times.append(committed - sent)
            await asyncio.sleep(0.1 + times[-1] / 2)  # For the rest of that sync.
        cpu = proxy.cpu() - cpu
        await lab.set_endpoints("s0", services["s0"])
        if await proxy.metric(SYNCS) - syncs < count - 1:
            sys.exit(f"{name}'s syncs ran into each other: the machine is too busy")
        return statistics.median(times), cpu / count


async def check(lab, *, disturbed):
    """The CPU of a check, with all else that the idle process does in a second."""
    async with lab.proxy("lagproof", min_sync_period=0, period=1) as proxy:
        checks, cpu = await proxy.metric(CHECKS), proxy.cpu()
        for _ in range(24):
            if disturbed:  # So that each check has to read the whole table.
                await nft("add table ip other; delete table ip other")
            await asyncio.sleep(0.25)
        cpu = proxy.cpu() - cpu
        return cpu / (await proxy.metric(CHECKS) - checks)


async def main(lab):
    services, took, cpu = {}, {}, {}
    print("| Services | Proxy | To the kernel, ms | CPU, ms |\n|---|---|---|---|")
    for size in SIZES:
        for number in range(len(services), size):
            services[f"s{number}"] = list(itertools.islice(ADDRESSES, ENDPOINTS))
            await lab.add_service(f"s{number}", services[f"s{number}"])
        for name in PROXIES:
            at = name, size
            took[at], cpu[at] = await changes(lab, name, services, options.changes)
            print(f"| {size} | {name} | {took[at] * 1e3:.1f} | {cpu[at] * 1e3:.1f} |", flush=True)
    quiet, disturbed = [await check(lab, disturbed=each) for each in (False, True)]
    print(f"\nA check: {quiet * 1e3:.0f} ms, or {disturbed * 1e3:.0f} ms if it reads the table\n")
    small, large = (("lagproof", size) for size in SIZES)
    targets = [
        ("time, over kube-proxy's", took[large] / took["kube-proxy", SIZES[1]], 1.5),
        ("time, over that with 100 Services", took[large] / took[small], 2),
        ("CPU, over that with 100 Services", cpu[large] / cpu[small], 2),
        ("% of a core for checks that read the table", 100 * disturbed / DEFAULT_PERIOD, 2),
    ]
    for label, value, limit in targets:
        print(f"{value:6.2f} (at most {limit}) {label}{'' if value <= limit else ': MISSED'}")
    return any(value > limit for _, value, limit in targets)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--changes", type=int, default=20, choices=range(1, 101), metavar="N")
    options = parser.parse_args()
    sys.exit(run_isolated(main))
