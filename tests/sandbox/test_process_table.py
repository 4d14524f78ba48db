"""Whether a process has a handler, at moments that a real one cannot be held in."""

import os
import signal
import sys

import pytest

from lagproof.sandbox.supervisor import process_table

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.mark.parametrize(
    ("places", "blocked", "answer"),
    [
        ([b"0", b"do_sigtimedwait"], [0, 0], None),
        ([b"0", b"ep_poll"], [0, 0, 0], False),
        ([b"do_wait"], [0, 1], None),
    ],
    ids=["on its way into sigwait", "on its way into another sleep", "just out of sigwait"],
)
def test_a_process_between_two_states_is_looked_at_again(monkeypatch, places, blocked, answer):
    places, blocked = iter(places), iter(blocked)
    monkeypatch.setattr(process_table, "_SLEEP_TIMEOUT", 60)
    monkeypatch.setattr(process_table, "_sleeps_in", lambda _: next(places))
    monkeypatch.setattr(process_table, "_masks", lambda *_: [0, next(blocked)])
    assert process_table.handles(1, signal.SIGTERM) is answer


def test_a_process_that_never_sleeps_is_judged_unless_it_is_another_users(monkeypatch):
    def refuse(_):
        raise PermissionError

    assert process_table.handles(os.getpid(), signal.SIGURG) is False
    with monkeypatch.context() as patch:
        patch.setattr(os, "readlink", refuse)
        answer = process_table.handles(os.getpid(), signal.SIGURG)
    assert answer is None
