"""Rehearse real servers, and print what each loses, as the table of docs/servers.md.

    python -m benchmarks.servers                 every server, about five minutes
    python -m benchmarks.servers granian node    those whose names begin so

Needs the `dev` extra, node, npm, nginx, tini, dash, bash and the namespaces sandbox.
Exits with 1 if a cause is not the one expected, or a program is missing.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor

from harness.servers.table import LOADS, POOL, SERVERS, main_cause, missing_program, rehearse

TITLES = {
    "new": "New connections",
    "running": "2 s requests",
    "long": "4 s requests",
    "idle": "Idle connections",
    "upload": "Slow uploads",
    "websocket": "WebSockets",
    "sse": "Endless streams",
}


def cell(result):
    if not (cause := main_cause(result)):
        warned = any(finding["cause"] == POOL for finding in result["findings"])
        return "none lost\\*" if warned else "none lost"
    message = next((f["message"] for f in result["findings"] if f["lost"]), "")
    symptom = message.partition("Seen as: ")[2].partition(" (")[0]
    if (result["streams"] or {}).get("held_until_sigkill"):
        symptom = "at SIGKILL"
    return f"`{cause}`: {symptom}"


def run(name, load):
    result = rehearse(name, load)
    server = SERVERS[name]
    ignores_signal = any(finding["cause"] == "signal-ignored" for finding in result["findings"])
    if not (
        right := (main_cause(result), ignores_signal)
        == (server.expected[load], server.ignores_signal)
    ):
        print(f"Unexpected: {name}, {load}\n{result['text']}", file=sys.stderr)
    footnote = "†" if ignores_signal else ""
    return cell(result) + footnote + ("" if right else " (UNEXPECTED)"), right


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*")
    parser.add_argument("--load", choices=LOADS, action="append", help="only this column")
    parser.add_argument("--jobs", type=int, default=3, help="rehearsals at a time")
    options = parser.parse_args()
    names = [name for name in SERVERS if name.startswith(tuple(options.names or [""]))]
    if not names:
        parser.error(f"the servers are: {'; '.join(SERVERS)}")
    for name in names:
        if program := missing_program(SERVERS[name]):
            sys.exit(f"{name} needs {program}")
    print("| Server |", " | ".join(TITLES.values()), "|\n|---" + "|---" * len(TITLES) + "|")
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = {
            (name, load): pool.submit(run, name, load)
            for name in names
            for load in SERVERS[name].expected
            if load in (options.load or LOADS)
        }
        for name in names:
            cells = (runs[name, n].result()[0] if (name, n) in runs else "" for n in TITLES)
            print(f"| {name} |", " | ".join(cells), "|", flush=True)
    return 0 if all(each.result()[1] for each in runs.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
