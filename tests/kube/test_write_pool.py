"""The connections that carry writes."""

import asyncio
import re
import ssl
from contextlib import asynccontextmanager, suppress

import pytest

from lagproof.kube import write_pool
from lagproof.kube.write_pool import WriteConnectionPool
from tests.support.pki import https_server, make_pki

PLAIN = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n"
TO_THE_END = b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nok"


@asynccontextmanager
async def serving(*answers):
    """Gives these answers in turn. Yields a pool, and each request with its connection."""
    answers, requests = iter(answers), asyncio.Queue()

    async def serve(reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"Length: (\d+)", head)[1]))
                requests.put_nowait((head + body, writer))
                writer.write(answer := next(answers))
                if b"close" in answer:
                    break
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        pool = WriteConnectionPool(
            f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/k8s/c-1", None, 10
        )
        try:
            yield pool, requests
        finally:
            await pool.close()


async def post(pool, headers=None):
    return (await pool.send("POST", "/a?b=c", headers or {}, b"{}", None)).body


@pytest.mark.parametrize(
    ("answer", "kept"),
    [
        (PLAIN, True),
        (CHUNKED, True),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n" + PLAIN, True),
        (TO_THE_END, False),
        (PLAIN + b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n", False),
    ],
    ids=["plain", "chunked", "after a hint", "to the end", "before one unasked"],
)
async def test_an_answer_is_read_and_only_a_clean_connection_is_kept(answer, kept):
    async with serving(answer, answer) as (pool, requests):
        assert [await post(pool), await post(pool)] == [b"ok"] * 2
    (request, first), (_, second) = requests.get_nowait(), requests.get_nowait()
    assert re.fullmatch(rb"POST /k8s/c-1/a\?b=c HTTP/1.1\r\nHost: 127.*\n\{\}", request, re.S)
    assert (first is second) == kept


async def test_a_connection_that_has_long_been_idle_is_not_used(monkeypatch):
    monkeypatch.setattr(write_pool, "_IDLE_SECONDS", 0)
    async with serving(PLAIN, PLAIN) as (pool, requests):
        await post(pool)
        await post(pool)
    assert requests.get_nowait()[1] is not requests.get_nowait()[1]


async def test_the_answer_to_a_cancelled_request_reaches_no_other():
    async with serving(b"", PLAIN) as (pool, requests):
        cancelled = asyncio.create_task(post(pool))
        _, writer = await requests.get()
        cancelled.cancel()
        await asyncio.wait([cancelled])
        writer.write(PLAIN.replace(b"ok", b"no"))
        assert await post(pool) == b"ok"


async def test_closing_fails_a_request_whose_answer_is_half_read():
    async with serving(b"HTTP/1.1 200 OK\r\n\r\no") as (pool, requests):
        waiting = asyncio.create_task(post(pool))
        await requests.get()
        await pool.close()
        with pytest.raises(ConnectionError):
            await waiting


async def test_a_header_cannot_add_another():
    async with serving(PLAIN) as (pool, requests):
        with pytest.raises(ValueError, match="line break"):
            await post(pool, {"A": "b\r\nC: d"})
    assert requests.empty()


async def test_the_server_is_verified_and_a_renewed_certificate_is_presented(tmp_path):
    pki = make_pki(tmp_path)

    def context(user, authority="ca"):
        made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        made.load_verify_locations(pki / f"{authority}.crt")
        made.load_cert_chain(pki / f"{user}.crt", pki / f"{user}.key")
        return made

    async def call(name, *contexts):
        pool = WriteConnectionPool(door.url, name, 10)
        try:
            for each in contexts:
                await pool.send("POST", "/", {}, b"", each)
        finally:
            await pool.close()

    async with https_server(pki, "named") as door:
        for name, trust in [
            (None, context("alice")),
            ("api.test", context("alice", "other-ca")),
            ("api.test", None),
        ]:
            with pytest.raises(ssl.SSLCertVerificationError):
                await call(name, trust)
        await call("api.test", context("alice"), context("bob"))
    assert door.callers == ["alice", "bob"]
