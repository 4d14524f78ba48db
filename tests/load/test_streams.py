"""WebSockets and event streams, against a server whose every byte the test chooses."""

import asyncio
import re
import time
from contextlib import asynccontextmanager

import pytest
from websockets.utils import accept_key

from lagproof.load import protocol as p
from lagproof.load.generator import Generator
from lagproof.load.routes import Routes
from lagproof.load.sse import EventStreamClient
from lagproof.load.websocket import WebSocketClient
from lagproof.recording.facts import Request, StreamEnded

EVENTS = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
CHUNKED = EVENTS + b"Transfer-Encoding: chunked\r\n\r\n9\r\ndata: 1\n\n\r\n"
CLIENTS = {"websocket": WebSocketClient, "sse": EventStreamClient}


def config(kind, target=None):
    targets = [target or p.Target("GET", "/live")]
    return p.Configure(time.monotonic(), "web", 1, [kind], targets, [], streams=1)


def accept_stream(head):
    if not (key := re.search(rb"Sec-WebSocket-Key: (\S+)", head)):
        return CHUNKED
    return (
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        f"Sec-WebSocket-Accept: {accept_key(key[1].decode())}\r\n\r\n"
    ).encode()


def close_frame(code):
    return b"\x88\x02" + code.to_bytes(2)


async def next_of(replies, kind, wanted=lambda _: True):
    while not (isinstance(reply := await replies.get(), kind) and wanted(reply)):
        pass
    return reply


@asynccontextmanager
async def holding(kind, server, greeting=accept_stream):
    """Gives the server's end of one held stream."""
    replies = asyncio.Queue()
    async with asyncio.TaskGroup() as tasks:
        load = Generator(config(kind), tasks, replies.put_nowait)
        load.handle(p.Route([server.backend]))
        load.handle(p.Send(3600))
        head, writer = await server.requests.get()
        writer.write(greeting(head))
        opened = await next_of(replies, Request)
        assert (opened.held, opened.lost) == (True, False)
        yield load.handle, replies, writer
        load.handle(p.Route([]))
        load.handle(p.Gone("a"))
        load.handle(p.Gone("b"))
        load.handle(p.Finish())


@pytest.mark.parametrize(
    ("kind", "last_bytes", "ending", "orderly"),
    [
        ("websocket", close_frame(1000), "close code 1000", True),
        ("websocket", close_frame(1001), "close code 1001", True),
        ("websocket", b"\x81\x02hi" + close_frame(1012), "close code 1012", True),
        ("websocket", close_frame(1011), "close code 1011", False),
        ("websocket", b"\x88\x00", "close code 1005", False),
        ("websocket", b"", "no close frame", False),
        ("websocket", b"\xff\x00", "a broken frame", False),
        ("sse", b"0\r\n\r\n", "final chunk", True),
        ("sse", b"", "no final chunk", False),
        ("sse", b"zz\r\n", "a broken chunk", False),
    ],
)
async def test_how_a_stream_ends(server, kind, last_bytes, ending, orderly):
    async with holding(kind, server) as (_, replies, writer):
        writer.write(last_bytes)
        writer.close()
        ended = await next_of(replies, StreamEnded)
    assert (ended.pod, ended.ending, ended.orderly) == ("a", ending, orderly)


async def test_an_event_stream_with_no_chunks_cannot_end_in_order(server):
    async with holding("sse", server, lambda _: EVENTS + b"\r\n") as (_, replies, writer):
        writer.close()
        assert not (await next_of(replies, StreamEnded)).orderly


async def test_a_stream_to_a_removed_address_is_cut(server):
    async with holding("websocket", server) as (handle, replies, _):
        handle(p.Gone("a"))
        assert (await next_of(replies, StreamEnded)).ending == "silence"


async def test_a_reconnect_that_a_stale_route_misdirects_is_lost(server):
    async with holding("websocket", server) as (_, replies, writer):
        server.listener.close()
        writer.write(close_frame(1012))
        again = await next_of(replies, Request, lambda request: request.held)
    assert (again.outcome, again.pod) == ("refused", "a")


@pytest.mark.parametrize("kind", CLIENTS)
@pytest.mark.parametrize(
    ("answer", "outcome", "status"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok", "status", 200),
        (b"HTTP/1.1 503 No\r\nContent-Length: 0\r\n\r\n", "status", 503),
        (b"", "closed", None),
        (b"SSH-2.0\r\n\r\n", "malformed", None),
    ],
)
async def test_an_answer_that_is_no_stream_is_lost(server, kind, answer, outcome, status):
    client = CLIENTS[kind](kind, config(kind), Routes())
    visit = asyncio.create_task(client.send(0, 3600, to=server.backend))
    _, writer = await server.requests.get()
    writer.write(answer)
    writer.close()
    assert ((await visit).outcome, (await visit).status) == (outcome, status)


async def test_a_websocket_sends_the_users_headers_and_message_and_a_close_frame():
    from websockets.asyncio.server import serve

    seen = asyncio.Queue()

    async def handler(socket):
        said = [message async for message in socket]
        headers = socket.request.headers
        seen.put_nowait((socket.request.path, headers["Host"], socket.subprotocol, said))

    headers = [("Host", "chat.example"), ("Sec-WebSocket-Protocol", "v1, v2")]
    target = p.Target("GET", "/a b?c=d", headers, b"subscribe")
    async with serve(handler, "127.0.0.1", subprotocols=["v2"]) as listener:
        backend = p.Backend("a", *listener.sockets[0].getsockname())
        client = WebSocketClient("websocket", config("websocket", target), Routes())
        assert not (await client.send(0, 3600, to=backend)).lost
        assert await seen.get() == ("/a%20b?c=d", "chat.example", "v2", ["subscribe"])
