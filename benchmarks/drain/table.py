"""Rehearse each server of examples/drain without and with its drain, and print the table.

    python -m benchmarks.drain.table                  every server
    python -m benchmarks.drain.table gunicorn nginx   those whose names begin so

Exits with 1 unless each loses some requests without the drain, and none with it.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor

from harness.drain_examples import SERVERS, rehearse


def run(name, drained, options):
    result = rehearse(name, drained, options)
    if not (expected := result["verdict"] == ("pass" if drained else "fail")):
        print(f"Unexpected: {name}, drained={drained}\n{result['text']}", file=sys.stderr)
    return cell(result), expected


def cell(result):
    if result["verdict"] == "inconclusive":
        return "inconclusive"
    found = [
        f"`{finding['cause']}` {finding['lost'] or finding['severity']}"
        for finding in result["findings"]
        if finding["lost"] or (not result["lost"] and finding["severity"] != "note")
    ]
    return f"{result['lost']} of {result['sent']}" + (f": {', '.join(found)}" if found else "")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*")
    parser.add_argument("--jobs", type=int, default=2, help="rehearsals at a time")
    parser.add_argument("--options", default="", help="more options for `lagproof rehearse`")
    options = parser.parse_args()
    names = [name for name in SERVERS if name.startswith(tuple(options.names or [""]))]
    if not names:
        parser.error(f"the servers are: {'; '.join(SERVERS)}")
    print("| Server | Clients | Lost without the drain | Lost with it |\n|---|---|---|---|")
    with ThreadPoolExecutor(options.jobs) as pool:
        rows = {
            name: [pool.submit(run, name, drained, options.options) for drained in (False, True)]
            for name in names
        }
        for name, runs in rows.items():
            cells = [name, ", ".join(SERVERS[name].clients), *(each.result()[0] for each in runs)]
            print("|", " | ".join(cells), "|", flush=True)
    return 0 if all(each.result()[1] for runs in rows.values() for each in runs) else 1


if __name__ == "__main__":
    sys.exit(main())
