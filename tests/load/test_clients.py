import asyncio
import socket
import sys
import time
from collections import Counter
from contextlib import closing

import pytest

from lagproof.load import accept_probe
from lagproof.load.clients import Client
from lagproof.load.connection import Connection
from lagproof.load.protocol import Backend, Configure, Target
from lagproof.load.routes import Routes
from lagproof.recording.recorder import Clock

LONG = 3600  # A test that waited this out would hit the suite's own limit first.


def client(kind, *backends, method="GET", expected=()):
    routes = Routes()
    routes.replace(backends)
    config = Configure(time.monotonic(), "web", 1, [kind], [Target(method, "/")], list(expected))
    made = Client(kind, config, routes)
    made.routes = routes
    return closing(made)


@pytest.mark.parametrize(
    ("method", "answer", "outcome"),
    [
        ("GET", b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok", "ok"),
        ("GET", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nok", "closed"),
        ("GET", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n", "ok"),
        ("GET", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n", "closed"),
        ("GET", b"HTTP/1.0 200 OK\r\n\r\nup to the close", "ok"),
        ("HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n", "ok"),
        ("GET", b"HTTP/1.1 103 Early Hints\r\n\r\n", "closed"),
        ("GET", b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 302 Found\r\n\r\n", "ok"),
        ("GET", b"HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n", "status"),
        ("GET", b"HTTP/1.1 401 Expected\r\nContent-Length: 0\r\n\r\n", "ok"),
        ("GET", b"-ERR unknown command\r\n", "malformed"),
        ("GET", b"", "closed"),
    ],
)
async def test_only_a_whole_good_answer_counts_and_nothing_is_retried(
    server, method, answer, outcome
):
    with client("fresh", server.backend, method=method, expected=[401]) as fresh:
        sending = asyncio.create_task(fresh.send(0, LONG))
        _, writer = await server.requests.get()
        writer.write(answer)
        writer.close()
        request = await sending
    assert (request.outcome, request.unread, len(server.writers)) == (outcome, False, 1)


async def test_no_listener_and_no_endpoint_both_refuse_but_only_one_has_a_pod(server):
    server.listener.close()
    with client("fresh", server.backend) as routed, client("fresh") as unrouted:
        requests = [await routed.send(0, LONG), await unrouted.send(0, LONG)]
    assert [(r.outcome, r.pod, r.connection) for r in requests] == [
        ("refused", "a", None),
        ("refused", None, None),
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a full queue need not drop a SYN")
async def test_a_connect_that_gets_no_answer_is_waited_for():
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        backend = Backend("a", *listener.getsockname())
        with closing(Connection(backend)) as first, closing(Connection(backend)) as second:
            await first.open()
            assert first.opens_at_once()
            assert not second.opens_at_once()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(second.open(), 0.02)


@pytest.mark.parametrize(("kind", "second"), [("fresh", "b"), ("keepalive", "a"), ("blind", "a")])
async def test_rules_steer_new_connections_only(servers, kind, second):
    for server in servers:
        server.answer_all()
    with client(kind, servers[0].backend) as each:
        await each.send(0, LONG)
        each.routes.replace([servers[1].backend])
        assert (await each.send(0, LONG)).pod == second


@pytest.mark.parametrize(("kind", "lost"), [("keepalive", False), ("blind", True)])
async def test_only_the_blind_client_writes_to_a_closed_connection(server, kind, lost):
    server.answer_all()
    with client(kind, server.backend) as each:
        await each.send(0, LONG)
        await server.close_connections()
        request = await each.send(0, LONG)
    assert (request.lost, request.reused, request.unread) == (lost, lost, lost)


async def test_even_the_blind_client_obeys_connection_close(server):
    server.answer_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
    with client("blind", server.backend) as blind:
        await blind.send(0, LONG)
        await server.close_connections()
        assert not (await blind.send(0, LONG)).lost


async def test_a_time_out_is_not_waited_out_for_a_pod_that_is_gone(server):
    with client("fresh", server.backend) as fresh:
        waiting = asyncio.create_task(fresh.send(0, LONG))
        await server.requests.get()
        assert not waiting.done()
        fresh.routes.mark_gone("a")
        assert (await waiting).outcome == (await fresh.send(0, LONG)).outcome == "timeout"


def test_every_pod_gets_its_share():
    routes = Routes()
    routes.replace([Backend(pod, "", 0) for pod in "abc"])
    assert Counter(routes.pick("stream").pod for _ in range(30)) == dict.fromkeys("abc", 10)


def test_a_request_carries_the_users_headers_and_body_as_text():
    target = Target("POST", "/a b?k=é", [("host", "shop"), ("X-A", "1")], b"{}")
    assert target.encode("web", close=True) == (
        b"POST /a%20b?k=%C3%A9 HTTP/1.1\r\nUser-Agent: lagproof\r\nAccept: */*\r\n"
        b"Connection: close\r\nContent-Length: 2\r\nhost: shop\r\nX-A: 1\r\n\r\n{}"
    )
    assert str(target) == "POST /a b"


async def test_the_accept_probe_is_not_fooled_by_a_listener_that_no_longer_accepts():
    loop, now = asyncio.get_running_loop(), Clock()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        backend = Backend("a", *listener.getsockname())
        watching = asyncio.create_task(accept_probe.watch(backend, Routes(), now))
        for _ in range(2):
            before_last = now()
            (await loop.sock_accept(listener))[0].close()
        stopped_accepting = now()
        queued = asyncio.Event()
        loop.add_reader(listener, queued.set)
        await queued.wait()
        loop.remove_reader(listener)
    seen = await watching
    assert before_last <= seen.at <= stopped_accepting <= seen.turned_away
