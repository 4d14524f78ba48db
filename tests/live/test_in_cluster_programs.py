"""The prober and the responder as their pods run them, but on loopback."""

import asyncio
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
from lagproof.live.in_cluster import MARK, prober


@pytest.fixture
def start(tmp_path):
    """The responder listens where the prober takes the Service to be."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"run": "run", "host": "127.0.0.1", "port": port, "listen": ["127.0.0.1", port]}
    (file := tmp_path / "settings.json").write_text(
        json.dumps(settings | {"service": "web.shop.svc", "rate": 50, "limit": 60})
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


def until_reached(process):
    return any("7" in json.loads(line[len(MARK) :])[1]["reached"] for line in process.stdout)


def test_a_deleted_responder_serves_until_the_probers_are_gone(start):
    responder, first = start("responder"), start("prober")
    assert until_reached(first)
    responder.send_signal(signal.SIGTERM)
    second = start("prober")
    assert until_reached(second)
    assert responder.poll() is None
    for process in first, second:
        process.terminate()
    # The Service still leads to it, as in a namespace that is being deleted.
    assert responder.wait(30) == 0


@pytest.mark.parametrize(("host", "responder"), [("web.shop.svc", 7), ("lagproof", None)])
async def test_a_probe_gets_through_a_mesh_that_routes_by_host(host, responder):
    async def sidecar(reader, writer):
        routed = b"\r\nHost: web.shop.svc\r\n" in await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nX-Trace: %b\r\n\r\n" % (b"a" * 2000))
        await asyncio.sleep(0.01)  # The body comes in a packet of its own.
        writer.write(prober.signature("run", 7) if routed else b"no route")
        writer.close()

    async with await asyncio.start_server(sidecar, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        settings = {"run": "run", "host": "127.0.0.1", "port": port, "service": host}
        assert await prober.ask(settings) == responder
