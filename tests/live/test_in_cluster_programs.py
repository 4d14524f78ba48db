"""The prober and the responder as their pods run them, but on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from lagproof import live
from lagproof.live.in_cluster import MARK


@pytest.fixture
def start(tmp_path):
    """The responder listens where the prober takes the Service to be."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"run": "run", "host": "127.0.0.1", "port": port, "listen": ["127.0.0.1", port]}
    (file := tmp_path / "settings.json").write_text(
        json.dumps(settings | {"rate": 50, "limit": 60})
    )

    def start(program):
        # -S leaves only the standard library.
        command = [sys.executable, "-BS", "-m", f"in_cluster.{program}", file]
        env, folder = os.environ | {"RESPONDER": "7"}, Path(live.__file__).parent
        child = subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True)
        stack.enter_context(child)
        stack.callback(child.kill)
        return child

    with ExitStack() as stack:
        yield start


def until_reached(prober):
    return any("7" in json.loads(line[len(MARK) :])[1]["reached"] for line in prober.stdout)


def test_a_deleted_responder_serves_until_the_probers_are_gone(start):
    responder, first = start("responder"), start("prober")
    assert until_reached(first)
    responder.send_signal(signal.SIGTERM)
    second = start("prober")
    assert until_reached(second)
    assert responder.poll() is None
    for prober in first, second:
        prober.terminate()
    # The Service still leads to it, as in a namespace that is being deleted.
    assert responder.wait(30) == 0
