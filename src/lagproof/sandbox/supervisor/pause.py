"""PID 1 of a PID namespace that containers share: it only reaps orphans."""

import ctypes
import os
import signal
from typing import NoReturn


def run(*, exits_on_sigterm: bool) -> NoReturn:
    """Runs in a fork of the supervisor. A pod's pause exits on SIGTERM; a node's init does not."""
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps for us.
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, (lambda *_: os._exit(0)) if exits_on_sigterm else signal.SIG_DFL)
        _rename(b"pause")
        os.closerange(0, os.sysconf("SC_OPEN_MAX"))
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        while True:
            signal.pause()
    finally:
        os._exit(1)


def _rename(name: bytes) -> None:
    """Otherwise a hook that waits for `pgrep python` to find nothing would wait for ever."""
    with open("/proc/self/comm", "wb") as comm:
        comm.write(name)
    with open("/proc/self/stat", "rb") as stat:
        start, end = map(int, stat.read().rpartition(b")")[2].split()[45:47])  # Of argv.
    ctypes.memmove(start, (b"/" + name).ljust(end - start, b"\0"), end - start)
