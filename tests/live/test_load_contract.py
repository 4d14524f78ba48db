"""The contract of both load generators: `lagproof.load`, and the program that runs in pods.

Each test that takes `send` runs against both. The rest cover what only one of them does.
"""

import asyncio
import json
import socket
import ssl
import struct
import sys
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

import grpc
import pytest
from websockets.asyncio.server import serve

from harness.servers import grpc_app
from lagproof import live
from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.live import job_load, local_load
from lagproof.live.address import TIMEOUT_MARGIN, Address, Load
from lagproof.live.in_cluster import MARK
from lagproof.live.in_cluster.load import _Sender
from lagproof.live.owned_resources import OwnedResources
from lagproof.live.templates import PodStyle
from lagproof.load.protocol import Target
from lagproof.recording import facts as f
from lagproof.recording.recorder import Recorder
from tests.support.pki import make_pki

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n"
HEAD = b"HTTP/1.1 200 OK\r\n"
TOKEN = ("Authorization", "Bearer hunter2-hunter2")


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    return make_pki(tmp_path_factory.mktemp("pki"))


@asynccontextmanager
async def serving(answer, *, close=False, reset=False, pki=None):
    """Yields its port and the requests. The first is answered well, so that the load begins."""
    received, context = [], None

    async def handle(reader, writer):
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                received.append(await reader.readuntil(b"\r\n\r\n"))
                first = len(received) == 1
                writer.write(OK if first else answer)
                if reset and not first:
                    no_linger = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                    writer.get_extra_info("socket").setsockopt(*no_linger)
                    writer.transport.abort()
                if (close or reset) and not first:
                    break
        writer.close()

    if pki:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pki / "named.crt", pki / "named.key")
    listener = await asyncio.start_server(handle, "127.0.0.1", ssl=context)
    try:
        yield listener.sockets[0].getsockname()[1], received
    finally:
        listener.close()


@asynccontextmanager
async def program(load, folder, limit=60):
    settings = folder / "settings.json"
    settings.write_text(json.dumps(job_load.settings(load) | {"limit": limit}))
    # With -S, no installed package can be imported.
    command = [sys.executable, "-BS", "-m", "in_cluster.load", settings]
    process = await asyncio.create_subprocess_exec(
        *command, cwd=Path(live.__file__).parent, stdout=asyncio.subprocess.PIPE, limit=2**24
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


@pytest.fixture(params=["local_load", "in_cluster"])
def send(request, tmp_path, monkeypatch):
    """Sends until `enough` holds for the requests so far, and returns them."""
    monkeypatch.setattr("lagproof.live.address.FIRST_ANSWER", 1)

    async def from_this_machine(load, enough):
        recorder, done = Recorder(), asyncio.Event()
        recorder.listen(lambda _: enough(only_requests(recorder.facts)) and done.set())
        async with local_load.sending(load, recorder) as finish:
            await done.wait()
            await finish()
        return only_requests(recorder.facts)

    async def from_a_pod(load, enough):
        reports, facts, stopped = job_load.PodReports(0, 1, "node"), [], False
        async with program(load, tmp_path) as process:
            async for line in process.stdout:
                assert TOKEN[1].encode() not in line
                if (report := json.loads(line[len(MARK) :])[1]) is None:
                    return only_requests(facts)
                if why := report.get("unserved"):
                    raise load.unserved(why, untrusted=report.get("untrusted", False))
                facts += reports.add(report, report["now"]) + reports.flush()
                if not stopped and (stopped := enough(only_requests(facts))):
                    process.terminate()
        pytest.fail("the program gave no last report")

    return from_this_machine if request.param == "local_load" else from_a_pod


def only_requests(facts):
    return [fact for fact in facts if isinstance(fact, f.Request)]


def load_of(url, client, *headers, method="GET", path="/", **more):
    target = Target(method, path, list(headers))
    return Load(Address.parse(url), [target], [client], 100, senders=1, **more)


def some_reused(requests):
    return any(request.reused for request in requests)


ANSWERS = {
    "length": (OK, "ok", None),
    "short of its length": (OK[:-1], "closed", None),
    "chunks": (CHUNKED + b"0\r\n\r\n", "ok", None),
    "trailers": (CHUNKED + b"0;a=b\r\nX-Sum: 1\r\n\r\n", "ok", None),
    "no last chunk": (CHUNKED, "closed", None),
    "cut last chunk": (CHUNKED + b"0\r\n", "closed", None),
    "overlong chunk": (CHUNKED + b"1\r\nabc0\r\n\r\n", "malformed", None),
    "cut headers": (HEAD, "closed", None),
    "nothing": (b"", "closed", None),
    "no content": (b"HTTP/1.1 204 No Content\r\n\r\n", "ok", None),
    "early hints": (b"HTTP/1.1 103 Hints\r\n\r\n" + OK.replace(b"200", b"503"), "status", None),
    "expected status": (OK.replace(b"200", b"401"), "ok", None),
    "ended by the close": (b"HTTP/1.0 200 OK\r\n\r\nabc", "ok", 3),
    "coded but not chunked": (HEAD + b"Transfer-Encoding: gzip\r\n\r\nabc", "ok", 3),
    "large headers": (OK.replace(HEAD, HEAD + b"X-Pad: %b\r\n" % (b"a" * 70_000)), "ok", None),
    "negative length": (HEAD + b"Content-Length: -1\r\n\r\n", "malformed", None),
    "two lengths": (OK.replace(HEAD, HEAD + b"Content-Length: 9\r\n"), "malformed", None),
    "length and chunks": (CHUNKED.replace(HEAD, OK[:-4]) + b"0\r\n\r\n", "malformed", None),
    "bare line feeds": (OK.replace(b"\r", b""), "malformed", None),
    "upgrade": (b"HTTP/1.1 101 X\r\nConnection: upgrade\r\nUpgrade: a\r\n\r\n", "malformed", None),
    "not HTTP": (b"-ERR unknown command\r\n", "malformed", None),
}


async def test_an_answer_counts_only_if_it_is_complete(send):
    """Each answer has its own path, so that one run of the generator covers them all."""

    async def handle(reader, writer):
        path = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
        writer.write(answers[path] if path in warmed_up else OK)
        warmed_up.add(path)
        writer.close()

    names, warmed_up = list(ANSWERS), set()
    answers = {f"/{number}": ANSWERS[name][0] for number, name in enumerate(names)}
    async with await asyncio.start_server(handle, "127.0.0.1") as server:
        address = Address.parse(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        targets = [Target("GET", path) for path in answers]
        load = Load(address, targets, ["fresh"], 200, expected=[401], senders=1)
        requests = await send(load, lambda sent: len({r.target for r in sent}) == len(names))
    assert {(names[r.target], r.outcome, r.unframed) for r in requests} == {
        (name, outcome, unframed) for name, (_, outcome, unframed) in ANSWERS.items()
    }
    assert not any(r.pod or r.unread or r.kept for r in requests)


@pytest.mark.parametrize(
    ("answer", "outcome", "unread"),
    [(b"", "reset", True), (HEAD, "reset", False), (OK, "ok", False)],
)
async def test_a_reset_means_unread_only_if_nothing_was_answered(send, answer, outcome, unread):
    async with serving(answer, reset=True) as (port, _):
        requests = await send(load_of(f"http://127.0.0.1:{port}", "fresh"), len)
    assert {(r.outcome, r.unread) for r in requests} == {(outcome, unread)}


@pytest.mark.parametrize(
    ("method", "answer", "kept"),
    [
        ("GET", OK, True),
        ("HEAD", OK[:-2], True),
        ("GET", OK.replace(HEAD, HEAD + b"Connection: close\r\nConnection: x\r\n"), False),
        ("GET", OK.replace(b"1.1", b"1.0"), False),
        ("GET", OK + b"more than its length", False),
    ],
)
async def test_a_connection_is_kept_only_if_the_answer_allows_it(send, method, answer, kept):
    async with serving(answer) as (port, _):
        requests = await send(load_of(f"http://127.0.0.1:{port}", "blind", method=method), len)
    assert {(r.outcome, r.kept) for r in requests} == {("ok", kept)}


async def test_keepalive_drops_a_connection_on_which_the_server_sent_an_idle_time_out(send):
    async def handle(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(OK)
        idle.append(writer)

    def enough(requests):
        for writer in idle[: len(requests) + 1]:  # Those that have been read, with the first.
            if not writer.is_closing():
                writer.write(OK.replace(b"200", b"408"))
                writer.close()
        return len(requests) >= 5

    idle = []
    async with await asyncio.start_server(handle, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        requests = await send(replace(load_of(url, "keepalive"), rate=3), enough)
        for writer in idle:
            writer.close()
    assert {(r.outcome, r.reused) for r in requests} == {("ok", False)}


async def test_a_refused_plain_request_gets_no_remedy_about_certificates(send):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening.getsockname()[1]}"
        load = load_of(url, "fresh", path="/certificates")
        with pytest.raises(Inconclusive) as raised:
            await send(load, len)
    assert raised.value.code == "never-served"
    assert "--cacert" not in raised.value.remedy


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize(
    ("answer", "reset", "expected"),
    [
        (OK[:-1], False, ("closed", None)),
        (CHUNKED, False, ("closed", None)),
        (HEAD + b"\r\nabc", True, ("reset", None)),
        (HEAD + b"\r\nabc", False, ("ok", 3)),  # Only the diagnosis can judge it, by its size.
    ],
)
async def test_a_cut_body_is_lost(send, pki, secure, answer, reset, expected):
    async with serving(answer, close=True, reset=reset, pki=pki if secure else None) as (port, _):
        url, ca = (
            f"{'https' if secure else 'http'}://localhost:{port}",
            (pki / "ca.crt").read_text(),
        )
        requests = await send(load_of(url, "fresh", ("Host", "api.test"), authorities=ca), len)
    assert {(r.outcome, r.unframed) for r in requests} == {expected}


async def test_a_given_request_timeout_replaces_the_one_from_the_first_answers(send):
    async with serving(b"") as (port, _):
        load = load_of(f"http://127.0.0.1:{port}", "fresh", request_timeout=0.2)
        requests = await send(load, len)
    assert {r.outcome for r in requests} == {"timeout"}
    assert all(0.19 < r.ended - r.at < TIMEOUT_MARGIN for r in requests)


def test_a_long_request_timeout_is_not_cut_short_by_another_limit():
    load = load_of("http://localhost", "fresh", request_timeout=100)
    spec = job_load.job_spec(OwnedResources(None, "run", "shop", PodStyle()), {}, load, 600)
    assert spec["template"]["spec"]["terminationGracePeriodSeconds"] > 100
    assert job_load.settings(load)["first_answer"] == 100


async def test_the_host_header_is_the_urls_so_that_a_mesh_can_route_it(send):
    async with serving(OK) as (port, received):
        await send(load_of(f"http://localhost:{port}", "fresh"), len)
    assert all(b"\r\nHost: localhost:%d\r\n" % port in request for request in received)


async def test_https_keeps_connections_and_sends_the_headers(send, pki):
    async with serving(OK, pki=pki) as (port, received):
        url, ca = f"https://localhost:{port}", (pki / "ca.crt").read_text()
        load = load_of(url, "keepalive", ("Host", "api.test"), TOKEN, authorities=ca)
        requests = await send(load, some_reused)
    assert not any(request.lost for request in requests)
    assert all(TOKEN[1].encode() in each for each in received)


async def test_a_blind_pool_runs_into_a_closed_tls_connection(send, pki):
    async with serving(OK, close=True, pki=pki) as (port, _):
        url, ca = f"https://localhost:{port}", (pki / "ca.crt").read_text()
        requests = await send(
            load_of(url, "blind", ("Host", "api.test"), authorities=ca), some_reused
        )
    assert all(r.lost == r.reused for r in requests)
    assert any(r.unread for r in requests)


@pytest.mark.parametrize(("host", "authority"), [("api.test", "other-ca"), ("else.test", "ca")])
async def test_a_wrong_certificate_gets_no_header(send, pki, host, authority):
    async with serving(OK, pki=pki) as (port, received):
        url, ca = f"https://localhost:{port}", (pki / f"{authority}.crt").read_text()
        with pytest.raises(Inconclusive, match="--cacert"):
            await send(load_of(url, "fresh", ("Host", host), TOKEN, authorities=ca), len)
    assert not received


async def test_the_program_ends_by_itself_at_its_limit(tmp_path):
    async with (
        serving(OK) as (port, _),
        program(load_of(f"http://localhost:{port}", "fresh"), tmp_path, limit=0.5) as process,
    ):
        output, _ = await process.communicate()
    assert process.returncode == 0
    assert not output.endswith(b",null]\n")  # Its results must not pass for complete.


@pytest.mark.parametrize(("error", "delay"), [(OSError, 0.05), (RuntimeError, 0)])
async def test_a_request_that_the_program_cannot_judge_does_not_vanish(error, delay, monkeypatch):
    sender, stop = _Sender(job_load.settings(load_of("http://localhost", "fresh"))), asyncio.Event()

    async def fail(*_):
        stop.set()
        await asyncio.sleep(delay)  # Until after the schedule's end, or before it.
        raise error

    monkeypatch.setattr(sender, "_send", fail)
    with pytest.raises(error):
        await sender._keep_schedule(1, stop)


def test_pods_with_wrong_clocks_and_a_late_log_are_merged_onto_one():
    merged = []
    for index, skew in enumerate((-9000, 4.5)):
        reports = job_load.PodReports(index, 2, f"node-{index}")
        for tick in range(30):
            at = tick / 10
            seen = {"at": at + skew, "ended": at + skew, "late": 0, "connection": 1}
            seen |= {"client": "fresh", "target": 0, "outcome": "ok"}
            # The first second is read as a backlog; after that, most reports are late.
            arrived = max(at, 1) + (0.002 if tick % 5 == 0 else 0.08)
            merged += reports.add({"now": at + skew, "requests": [seen]}, arrived)
    assert [r.at for r in merged] == pytest.approx([n / 10 + 0.002 for n in range(30)] * 2)
    assert len({(r.connection, r.view) for r in merged}) == len({r.connection for r in merged}) == 2


async def held_stream_ends(load, stop):
    """Calls `stop` once a stream is held, and returns how that ended."""
    recorder, facts = Recorder(), asyncio.Queue()
    recorder.listen(facts.put_nowait)
    async with local_load.sending(load, recorder):
        while not (request := await facts.get()).held:
            pass
        assert not request.lost
        await stop()
        while not isinstance(ended := await facts.get(), f.StreamEnded):
            pass
    return ended


def secured(port, pki, target, client):
    address, ca = Address.parse(f"https://localhost:{port}"), (pki / "ca.crt").read_text()
    return Load(address, [target], [client], 5, streams=1, authorities=ca)


async def test_a_websocket_over_tls_shows_its_close_code(pki):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pki / "named.crt", pki / "named.key")
    async with serve(lambda peer: peer.wait_closed(), "127.0.0.1", 0, ssl=context) as server:

        async def stop():
            server.close()

        target = Target("GET", "/", [("Host", "api.test")])
        load = secured(server.sockets[0].getsockname()[1], pki, target, "websocket")
        ended = await held_stream_ends(load, stop)
    assert (ended.ending, ended.orderly, ended.pod) == ("close code 1001", True, "")


async def test_grpc_over_tls_finds_its_method_and_shows_a_cut(pki):
    server, _ = grpc_app.make_server()
    pair = [(pki / f"named.{part}").read_bytes() for part in ("key", "crt")]
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    server.start()

    async def stop():
        await asyncio.to_thread(server.stop(0).wait)

    try:
        target = Target("POST", "/demo.Demo/Tick", [("Host", "api.test")], b'"0s"')
        ended = await held_stream_ends(secured(port, pki, target, "grpc"), stop)
    finally:
        await stop()
    assert not ended.orderly
