"""A signal that is already on its way when the program starts to ignore it."""

import subprocess
import sys

import pytest

# Both signals are held and then released together. The first one's handler runs first.
PROGRAM = """
import signal
from lagproof.cli import commands, main

def late_signal(_arguments=None):
    both = {signal.SIGHUP, signal.SIGINT}
    signal.signal(signal.SIGHUP, lambda *_: signal.signal(signal.SIGINT, signal.SIG_IGN))
    signal.pthread_sigmask(signal.SIG_BLOCK, both)
    for number in both:
        signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, both)

class Broken:
    def __del__(self):
        raise OSError("a fault of ours")
"""


def stderr_of(statement):
    command = [sys.executable, "-c", PROGRAM + statement]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize("guarded", [True, False])
def test_a_late_second_signal_shows_no_traceback(guarded):
    said = stderr_of("commands.run = late_signal; main()" if guarded else "late_signal()")
    assert said == "" if guarded else "Traceback" in said


def test_other_errors_that_cannot_be_raised_still_show():
    assert "a fault of ours" in stderr_of("commands.run = lambda _: Broken() and 0; main()")
