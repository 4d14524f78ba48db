"""Programs that run in pods, in any stock image of Python 3.9 or later.

They use only the standard library, and import each other relatively: the package is mounted alone.
"""

from __future__ import annotations

import itertools
import json
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

MARK = "lagproof "
_numbers = itertools.count()


def report(what: dict[str, Any] | None) -> None:
    """One line of the log. They are numbered, so that the reader knows if it missed one."""
    print(MARK + json.dumps([next(_numbers), what], separators=(",", ":")), flush=True)


def run(main: Callable[[dict[str, Any]], None]) -> None:
    """Calls `main` with its settings. It ends at its limit, whatever became of lagproof."""
    with open(sys.argv[1]) as file:
        settings = json.load(file)
    # As PID 1, it would not even get a signal for which it has no handler.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.setitimer(signal.ITIMER_REAL, settings["limit"])
    main(settings)
    report(None)
