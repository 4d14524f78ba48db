"""Each real server, stepped through its drain, beside what it does without the drain."""

import http.client
import select
import time

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from lagproof.drain._drain import CLOSE_HANDSHAKE_WAIT, EXIT_GRACE
from tests.drain.support import TIMEOUT, answer, wait_until

ASYNC = ["uvicorn", "uvicorn-workers", "hypercorn", "granian", "aiohttp"]
VARIANTS = ["uvicorn-no-lifespan", "hypercorn-no-workers", "gunicorn-preload"]
LOST = (ConnectionError, http.client.HTTPException)


def websocket(server):
    socket = connect(f"ws://127.0.0.1:{server.port}/socket", proxy=None, open_timeout=TIMEOUT)
    socket = server.cleanup.enter_context(socket)
    assert echoes(socket)
    return socket


def echoes(socket):
    socket.send("hello")
    return socket.recv(TIMEOUT) == "hello"


def close_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        socket.recv(TIMEOUT)
    return closed.value.rcvd and closed.value.rcvd.code


def kept_alive(server):
    connection = server.send("/")
    assert answer(connection) in [(200, "", b"ok"), (200, "keep-alive", b"ok")]
    return connection


@pytest.mark.parametrize("name", [*ASYNC, "gunicorn-gthread", *VARIANTS])
def test_every_step_of_a_drain(start, name):
    server = start(name)
    is_wsgi, workers = name.startswith("gunicorn"), 1 + (name == "uvicorn-workers")
    assert server.get("/ready")[0] == 200
    if name == "uvicorn" or is_wsgi:  # Terminating a child must not drain and flush its copy.
        assert server.get("/fork")[2] == b"handle_exit"
    reused, idle = kept_alive(server), kept_alive(server)
    early, late, upload = server.hold("early"), server.hold("late"), server.half_upload()
    events = server.events()
    socket = None if is_wsgi else websocket(server)
    if workers > 1:
        wait_until(lambda: server.output.count("startup complete") == workers)

    server.terminate()
    server.wait_for("clock", workers)
    server.terminate()  # A repeat hurries nothing.
    assert server.get("/ready")[0] == 503
    assert server.get() == (200, "close", b"ok")
    reused.request("GET", "/")
    assert answer(reused) == (200, "close", b"ok")
    server.release("early")
    assert answer(early) == (200, "close", b"ok")
    assert is_wsgi or echoes(socket)

    server.release("clock")
    assert is_wsgi or close_code(socket) == 1012
    assert events.read() == b""  # It would raise without the final chunk.
    events.close()
    upload.send(b"done")
    assert answer(upload) == (200, "close", b"halfdone")
    if name != "uvicorn-no-lifespan":  # There, the server is stopped after the last request.
        assert idle.sock.recv(1) == b""
    if name in ("uvicorn", "granian", "aiohttp"):  # Elsewhere, something still holds the port.
        wait_until(lambda: not server.accepts())
    assert server.notes.count("flushed") < workers

    server.release("late")
    assert answer(late) == (200, "close", b"ok")
    assert server.exit_status() == 0
    assert server.notes.count("flushed") == workers
    assert "this flush is broken" in server.output
    assert "Giving up" not in server.output
    if not is_wsgi:
        assert "socket closed" in server.notes
        assert "Exiting without waiting" not in server.output
        assert server.notes[-1] == ("flushed" if name == "uvicorn-no-lifespan" else "app closed")


@pytest.mark.parametrize("name", [*ASYNC, "gunicorn-gthread"])
def test_without_the_drain_a_kept_connection_is_closed_unmarked(start, name):
    server = start(name, with_drain=False)
    idle = kept_alive(server)
    server.terminate()
    server.exit_status()
    with pytest.raises(LOST):
        idle.request("GET", "/"), idle.getresponse()


@pytest.mark.parametrize("name", ["granian", "hypercorn"])
def test_without_the_drain_a_websocket_is_cut(start, name):
    server = start(name, with_drain=False)
    socket = websocket(server)
    server.terminate()
    assert close_code(socket) not in (1000, 1001, 1012)


@pytest.mark.parametrize("with_drain", [True, False])
def test_a_sync_worker_serves_its_queue_only_with_the_drain(start, with_drain):
    server = start("gunicorn-sync", with_drain=with_drain)
    running, queued = server.hold("running"), server.send("/")
    server.release("clock")
    server.terminate()
    if with_drain:
        server.wait_for("clock")
    else:
        wait_until(lambda: "Handling signal: term" in server.output)
    time.sleep(0.3)  # Too short a wait could only hide a fault; nothing shows that it is over.
    server.release("running")
    assert answer(running)[0] == 200
    if with_drain:
        assert answer(queued)[0] == 200
    else:
        with pytest.raises(LOST):
            answer(queued)
    assert server.exit_status() == 0
    assert ("flushed" in server.notes) == with_drain


def test_a_stream_that_holds_its_thread_costs_neither_a_reconnect_nor_a_download(start):
    server = start("gunicorn-gthread")
    download, stream = server.send("/file"), server.send("/events")
    events = stream.getresponse()
    server.wait_for("download")
    server.wait_for("event")
    server.release("clock")
    server.terminate()
    assert events.read() == b"data: first\n\n"
    assert stream.sock.recv(1) == b""  # Nobody would read a request on it.
    time.sleep(CLOSE_HANDSHAKE_WAIT + EXIT_GRACE + 0.2)  # Too short a wait could only hide a fault.
    server.release("download")
    assert answer(download)[::2] == (200, b"ok")
    assert server.exit_status() == 0


@pytest.mark.parametrize("name", ["uvicorn", "hypercorn", "granian", "aiohttp", "gunicorn-gthread"])
def test_at_the_deadline_requests_fail_visibly_and_the_app_still_flushes(start, name):
    server = start(name, deadline=0.3)
    stuck = server.hold("for-ever")
    result = server.events("POST")  # Its client would not reconnect, so it is not ended early.
    server.release("clock")
    server.terminate()
    assert server.exit_status() == 0
    assert "flushed" in server.notes
    assert "Giving up 2 request(s)" in server.output
    if name.startswith("gunicorn"):
        with pytest.raises(LOST):
            answer(stuck)
    else:
        assert answer(stuck)[0] == 503
    with pytest.raises(LOST):
        result.read()


@pytest.mark.parametrize(("spread", "bunched"), [(30, False), (0, True)])
def test_streams_end_spread_over_time(start, spread, bunched):
    server = start("uvicorn", spread=spread, deadline=100)
    streams = [server.events().fp, server.events().fp]
    server.release("clock")
    server.terminate()
    streams.remove(select.select(streams, [], [], TIMEOUT)[0][0])
    assert bool(select.select(streams, [], [], TIMEOUT if bunched else 0.3)[0]) == bunched


@pytest.mark.parametrize("name", ["uvicorn", "aiohttp", "gunicorn-preload"])
def test_readiness_waits_for_the_warm_up(start, name):
    server = start(name, hold="warm-up")
    assert (server.get("/ready")[0], server.get()[0]) == (503, 200)
    server.release("warm-up")
    wait_until(lambda: server.get("/ready")[0] == 200)


@pytest.mark.parametrize(
    ("name", "moment"),
    [
        *[(name, "import") for name in ("uvicorn", "hypercorn", "granian", "gunicorn-sync")],
        *[(name, "start-up") for name in ("uvicorn", "granian", "aiohttp")],
    ],
)
def test_a_signal_during_start_up_is_not_lost(start, name, moment):
    server = start(name, hold=moment)
    server.release("clock")
    server.terminate()
    if moment == "import" and name == "granian":
        wait_until(lambda: "Shutting down granian" in server.output)
    server.release(moment)
    assert server.exit_status() == 0
