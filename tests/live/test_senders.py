"""The load from this machine and the pods' program must see the same things."""

import asyncio
import json
import ssl
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import grpc
import pytest
from websockets.asyncio.server import serve

from harness.servers import grpc_app
from lagproof import live
from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.live import job_load, outside
from lagproof.live.address import Address, Load
from lagproof.live.in_cluster import MARK
from lagproof.live.in_cluster.load import _Sender
from lagproof.load.protocol import Target
from lagproof.recording import facts as f
from lagproof.recording.recorder import Recorder
from tests.support.pki import make_pki

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n"
TOKEN = ("Authorization", "Bearer hunter2-hunter2")


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    return make_pki(tmp_path_factory.mktemp("pki"))


@asynccontextmanager
async def serving(answer, *, close=False, pki=None):
    """Yields its port and the requests. The first is answered well, so that the load begins."""
    heard, context = [], None

    async def talk(reader, writer):
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                heard.append(await reader.readuntil(b"\r\n\r\n"))
                writer.write(answer if heard[1:] else OK)
                if close and heard[1:]:
                    break
        writer.close()

    if pki:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pki / "named.crt", pki / "named.key")
    listener = await asyncio.start_server(talk, "127.0.0.1", ssl=context)
    try:
        yield listener.sockets[0].getsockname()[1], heard
    finally:
        listener.close()


@asynccontextmanager
async def program(load, folder, limit=60, **changes):
    settings = folder / "settings.json"
    settings.write_text(json.dumps(job_load.settings(load) | {"limit": limit} | changes))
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


@pytest.fixture(params=["outside", "inside"])
def send(request, tmp_path, monkeypatch):
    """Sends until `enough` holds for the requests so far, and returns them."""
    monkeypatch.setattr(outside, "FIRST_ANSWER", 1)

    async def from_outside(load, enough):
        recorder, done = Recorder(), asyncio.Event()
        recorder.listen(lambda _: enough(only_requests(recorder.facts)) and done.set())
        async with outside.sending(load, recorder) as finish:
            await done.wait()
            await finish()
        return only_requests(recorder.facts)

    async def from_inside(load, enough):
        share, facts, stopped = job_load.Share(0, 1, "node"), [], False
        async with program(load, tmp_path, first_answer=1) as process:
            async for line in process.stdout:
                assert TOKEN[1].encode() not in line
                if (report := json.loads(line[len(MARK) :])[1]) is None:
                    return only_requests(facts)
                if why := report.get("unserved"):
                    raise Inconclusive("never-served", *load.unserved(why))
                facts += share.take(report, report["now"]) + share.rest()
                if not stopped and (stopped := enough(only_requests(facts))):
                    process.terminate()
        pytest.fail("the program gave no last report")

    return from_outside if request.param == "outside" else from_inside


def only_requests(facts):
    return [fact for fact in facts if isinstance(fact, f.Request)]


def load_of(url, client, *headers, **more):
    target = Target("GET", "/", list(headers))
    return Load(Address.parse(url), [target], [client], 100, senders=1, **more)


def some_reused(requests):
    return any(request.reused for request in requests)


@pytest.mark.parametrize(
    ("answer", "outcome", "unframed"),
    [
        (CHUNKED + b"0\r\n\r\n", "ok", None),
        (CHUNKED, "closed", None),
        (OK[:-1], "closed", None),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK.replace(b"200", b"503"), "status", None),
        (b"HTTP/1.0 200 OK\r\n\r\nabc", "ok", 3),
        (b"SSH-2.0\r\n\r\n", "malformed", None),
    ],
)
async def test_an_answer_counts_only_if_it_is_whole(send, answer, outcome, unframed):
    async with serving(answer, close=True) as (port, _):
        requests = await send(load_of(f"http://localhost:{port}", "fresh"), len)
    assert {(r.outcome, r.unframed, r.pod) for r in requests} == {(outcome, unframed, None)}


async def test_https_keeps_connections_and_sends_the_headers(send, pki):
    async with serving(OK, pki=pki) as (port, heard):
        url, ca = f"https://localhost:{port}", (pki / "ca.crt").read_text()
        load = load_of(url, "keepalive", ("Host", "api.test"), TOKEN, authorities=ca)
        requests = await send(load, some_reused)
    assert not any(request.lost for request in requests)
    assert all(TOKEN[1].encode() in each for each in heard)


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
    async with serving(OK, pki=pki) as (port, heard):
        url, ca = f"https://localhost:{port}", (pki / f"{authority}.crt").read_text()
        with pytest.raises(Inconclusive, match="--cacert"):
            await send(load_of(url, "fresh", ("Host", host), TOKEN, authorities=ca), len)
    assert not heard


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
        share = job_load.Share(index, 2, f"node-{index}")
        for tick in range(30):
            at = tick / 10
            seen = {"at": at + skew, "ended": at + skew, "late": 0, "connection": 1}
            seen |= {"client": "fresh", "target": 0, "outcome": "ok"}
            # The first second is read as a backlog; after that, most reports are late.
            heard = max(at, 1) + (0.002 if tick % 5 == 0 else 0.08)
            merged += share.take({"now": at + skew, "requests": [seen]}, heard)
    assert [r.at for r in merged] == pytest.approx([n / 10 + 0.002 for n in range(30)] * 2)
    assert len({(r.connection, r.view) for r in merged}) == len({r.connection for r in merged}) == 2


async def held_stream_ends(load, stop):
    """Calls `stop` once a stream is held, and returns how that ended."""
    recorder, facts = Recorder(), asyncio.Queue()
    recorder.listen(facts.put_nowait)
    async with outside.sending(load, recorder):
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


async def test_a_websocket_over_tls_shows_its_goodbye(pki):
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
