import asyncio
import socket
import struct
import time
from contextlib import closing

import pytest

from lagproof.load import protocol as p
from lagproof.load.clients import Client
from lagproof.load.connection import Connection, Response
from lagproof.load.routes import Routes

BODY = b"0123456789"


async def upload(serve, seconds):
    async def handle(reader, writer):
        with closing(writer):
            await reader.readuntil(b"\r\n\r\n")
            await serve(reader, writer)

    targets = [p.Target("POST", "/", body=BODY)]
    config = p.Configure(time.monotonic(), "web", 1, ["keepalive"], targets, [], 0, seconds)
    with (
        closing(await asyncio.start_server(handle, "127.0.0.1")) as listener,
        closing(Client("keepalive", config, Routes())) as client,
    ):
        return await client.send(0, 3600, to=p.Backend("a", *listener.sockets[0].getsockname()))


async def test_a_reset_that_the_upload_ran_into_still_cuts_a_body_with_no_length():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connection = Connection(p.Backend("a", *listener.getsockname()))
        await connection.open()
        with listener.accept()[0] as server:
            server.sendall(b"HTTP/1.0 200 OK\r\n\r\nhalf")
            server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    with closing(connection):
        while await connection.write(BODY):
            pass
        answer = await connection._receive(Response(bodiless=False), sent=True)
    assert answer.outcome == "reset"


async def test_a_slow_upload_arrives_whole_and_takes_its_time():
    async def serve(reader, writer):
        status = 200 if await reader.readexactly(len(BODY)) == BODY else 400
        writer.write(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % status)

    request = await upload(serve, 0.25)
    assert (request.status, request.kept) == (200, True)
    assert request.ended - request.at >= 0.24


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [(b"", "closed"), (b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", "ok")],
)
async def test_a_server_that_ends_an_upload_early_had_read_the_request(answer, outcome):
    async def serve(_reader, writer):
        writer.write(answer)

    request = await upload(serve, 3000)
    assert (request.outcome, request.unread, request.kept) == (outcome, False, False)
