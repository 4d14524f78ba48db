"""Measure what DrainMiddleware costs a bare uvicorn app. The target is under 3% of its throughput.

Four servers share one core and are saturated by wrk at the same time, so that whatever else the
machine does meets them all alike. Throughput is requests for each second of a server's CPU time.
Two are bare, and their difference is the noise. One has a middleware that only forwards messages.
Needs Linux and wrk. Further arguments go to uvicorn, such as --no-access-log or --http h11.
"""

import argparse
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

TARGET = 0.03
CORES = sorted(os.sched_getaffinity(0))


@contextmanager
def serve(app, arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", f"hello:{app}", "--port", str(port), *arguments]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=Path(__file__).parent, **quiet) as server:
        try:
            os.sched_setaffinity(server.pid, CORES[:1])
            while not accepts(port):
                if server.poll() is not None:
                    sys.exit(f"this failed: {' '.join(command)}")
                time.sleep(0.05)
            yield server.pid, port
        finally:
            server.kill()


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def cpu_seconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def throughputs(servers, seconds):
    before = [cpu_seconds(pid) for pid, _ in servers]
    wrk = ["taskset", "-c", str(CORES[-1]), "wrk", "-t1", "-c32", f"-d{seconds}s"]
    loads = [
        subprocess.Popen([*wrk, f"http://127.0.0.1:{port}/"], stdout=subprocess.PIPE, text=True)
        for _, port in servers
    ]
    reports = [load.communicate()[0] for load in loads]
    if failed := [report for report in reports if "Non-2xx" in report or "errors" in report]:
        sys.exit(failed[0])
    return [
        int(re.search(r"(\d+) requests in", report)[1]) / (cpu_seconds(pid) - began)
        for report, (pid, _), began in zip(reports, servers, before, strict=True)
    ]


def one_round(seconds, arguments):
    # New servers each time, since a process's memory layout is worth a percent or two.
    with ExitStack() as stack:
        apps = ("bare", "wrapped", "passthrough", "bare")
        return throughputs([stack.enter_context(serve(app, arguments)) for app in apps], seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=int, default=3)
    options, arguments = parser.parse_known_args()
    if options.rounds < 2:
        parser.error("--rounds must be at least 2")
    if not shutil.which("wrk"):
        sys.exit("wrk is not installed")
    rounds = [one_round(options.seconds, arguments) for _ in range(options.rounds)]
    bare = [(first + last) / 2 for first, *_, last in rounds]
    noise = statistics.median(abs(1 - last / first) for first, *_, last in rounds)
    print(f"bare: {statistics.median(bare):.0f} requests a CPU second, noise {noise:.1%}")
    forwarding = [1 - each[2] / base for each, base in zip(rounds, bare, strict=True)]
    report("forwarding alone", forwarding)
    costs = [1 - each[1] / base for each, base in zip(rounds, bare, strict=True)]
    report("DrainMiddleware", costs)
    return statistics.median(costs) >= TARGET


def report(name, costs):
    low, median, high = statistics.quantiles(costs, n=4)
    print(f"{name}: costs {median:.1%}, quartiles {low:.1%} and {high:.1%}")


if __name__ == "__main__":
    sys.exit(main())
