"""Rehearse each case of cases/settings several times, and print a table of the verdicts.

    python -m benchmarks.settings_cases                      every case, five times
    python -m benchmarks.settings_cases host-port --runs 1
    python -m benchmarks.settings_cases --user nobody        as root, for an unprivileged user

That user must be able to read this Python and this repository. Exits with 1 if a run is wrong.
"""

import argparse
import os
import pwd
import sys
from concurrent.futures import ThreadPoolExecutor

from harness.rehearsal import NoResult
from harness.settings_cases import MEASURED, mistake, rehearse_case


def run(name, user):
    """The run's cell in the table, and what was wrong with it, if anything."""
    try:
        result = rehearse_case(name, user)
    except NoResult as error:
        print(f"{name}:\n{error}", file=sys.stderr)
        return "no result", "no result"
    except PermissionError as error:
        sys.exit(f"{user} cannot start lagproof: {error}. Use a Python that this user can read.")
    if wrong := mistake(name, result):
        print(f"{name}: {wrong}\n{result['text']}", file=sys.stderr)
    return f"{result['verdict']} {result['lost']}", wrong


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="CASE", default=list(MEASURED))
    parser.add_argument("--runs", type=int, default=5, help="of each case (default: 5)")
    parser.add_argument("--jobs", type=int, default=3, help="rehearsals at a time (default: 3)")
    parser.add_argument("--user", help="run the rehearsals as this user")
    options = parser.parse_args()
    if set(options.names) - set(MEASURED):
        parser.error(f"the cases are: {', '.join(MEASURED)}")
    if options.user and (os.geteuid() or options.user not in (u.pw_name for u in pwd.getpwall())):
        parser.error("--user needs root, and the name of a user")
    print("| Case | Lost on Kubernetes | Verdict and lost, each rehearsal | Right | Wrong |")
    print("|---|---|---|--:|---|", flush=True)
    right = 0
    pool = ThreadPoolExecutor(options.jobs)
    try:
        rows = {
            name: [pool.submit(run, name, options.user) for _ in range(options.runs)]
            for name in options.names
        }
        for name, runs in rows.items():
            cells, wrong = zip(*(each.result() for each in runs), strict=True)
            right += wrong.count(None)
            real = ", ".join(map(str, MEASURED[name]["lost"]))
            row = [name, real, ", ".join(cells), f"{wrong.count(None)} of {len(runs)}"]
            mistakes = "; ".join(dict.fromkeys(filter(None, wrong)))
            print("|", " | ".join([*row, mistakes]), "|", flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    total = len(rows) * options.runs
    print(f"\n{right} of {total} right, as {options.user or pwd.getpwuid(os.geteuid()).pw_name}.")
    return 0 if right == total else 1


if __name__ == "__main__":
    sys.exit(main())
