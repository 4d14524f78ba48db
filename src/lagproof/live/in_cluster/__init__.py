"""Programs that run in pods, in any stock image of Python 3.9 or later.

Only this package is mounted in the pod, so they use only the standard library and relative imports.
"""

from __future__ import annotations

import itertools
import json
import os
import signal
import ssl
import sys
from collections.abc import Callable
from typing import Any

MARK = "lagproof "
_numbers = itertools.count()


def report(what: dict[str, Any] | None) -> None:
    """Writes one line to the pod's log. Lines are numbered, so that a missing one is noticed."""
    print(MARK + json.dumps([next(_numbers), what], separators=(",", ":")), flush=True)


def describe_tls(error: ssl.SSLError | None) -> str:
    return f"TLS: {getattr(error, 'verify_message', None) or error.reason}" if error else ""


def run(main: Callable[[dict[str, Any]], None]) -> None:
    """Calls `main` with its settings. Exits at the time limit, even if lagproof has died."""
    with open(sys.argv[1]) as file:
        settings = json.load(file)
    # PID 1 receives only the signals that it has a handler for.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.setitimer(signal.ITIMER_REAL, settings["limit"])
    main(settings)
    report(None)
