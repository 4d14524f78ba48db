import asyncio
import socket
import ssl
from contextlib import asynccontextmanager

import pytest

from lagproof.kube import HTTPGetAction, HTTPHeader
from lagproof.kubelet import http

ANSWERS = {
    b"/ok": b"HTTP/1.1 204 No Content\r\n\r\n",
    b"/bad": b"HTTP/1.1 503 No\r\nContent-Length: 0\r\n\r\n",
    b"/here": b"HTTP/1.1 302 Found\r\nLocation: /bad\r\nContent-Length: 0\r\n\r\n",
    b"/away": b"HTTP/1.1 302 Found\r\nLocation: //a.invalid/bad\r\nContent-Length: 0\r\n\r\n",
    b"/loop": b"HTTP/1.1 302 Found\r\nLocation: /loop\r\nContent-Length: 0\r\n\r\n",
    b"/noise": b"-ERR unknown command\r\n",
    b"/mute": b"",
}


class FakePod:
    ip = "10.0.0.1"

    def __init__(self):
        self.requests = []

    async def answer(self, reader, writer):
        if (first := await reader.read(1)) == b"\x16":  # A TLS handshake.
            await reader.read(65536)
            writer.write(self.answer_to_tls)
            writer.close()
            return
        self.requests.append(first + await reader.readuntil(b"\r\n\r\n"))
        writer.write(ANSWERS.get(self.requests[-1].split()[1], ANSWERS[b"/ok"]))
        writer.close()

    async def connect(self, _port):
        connection = socket.socket()
        connection.setblocking(False)
        await asyncio.get_running_loop().sock_connect(connection, self.address)
        return connection


@asynccontextmanager
async def serving():
    pod = FakePod()
    async with await asyncio.start_server(pod.answer, "127.0.0.1") as server:
        pod.address = server.sockets[0].getsockname()
        yield pod


async def get(pod, path, **headers):
    given = [HTTPHeader(*header) for header in headers.items()]
    return await http.get(pod.connect, pod.ip, 80, HTTPGetAction(80, path, http_headers=given))


@pytest.mark.parametrize(("path", "status"), [("ok", 204), ("/here", 503), ("/away", 302)])
async def test_redirects_are_followed_only_within_the_pod(path, status):
    async with serving() as pod:
        assert await get(pod, path) == status


@pytest.mark.parametrize(
    ("path", "message"), [("/loop", "redirects"), ("/noise", "not HTTP"), ("/mute", "no answer")]
)
async def test_what_is_no_answer(path, message):
    async with serving() as pod:
        with pytest.raises(http.BadResponse, match=message):
            await get(pod, path)


async def test_the_manifests_text_stays_text():
    async with serving() as pod:
        await get(pod, "/a b?c=d", host="web")
        with pytest.raises(http.BadResponse, match="line break"):
            await get(pod, "/ok", a="b\r\nc: d")
    [request] = pod.requests
    assert request.startswith(b"GET /a%20b?c=d HTTP/1.1\r\n")
    assert request.lower().count(b"host: ") == request.count(b"host: web\r\n") == 1


async def test_an_https_hook_falls_back_on_http_without_its_credentials_and_a_probe_does_not():
    action = HTTPGetAction(
        80, "/ok", scheme="HTTPS", http_headers=[HTTPHeader("Authorization", "x")]
    )
    async with serving() as pod:
        pod.answer_to_tls = b"HTTP/1.1 400 Bad Request\r\n\r\n"
        assert await http.get_for_hook(pod.connect, pod.ip, 80, action) == 204
        with pytest.raises(ssl.SSLError):
            await http.get(pod.connect, pod.ip, 80, action)
        pod.answer_to_tls = b"<!DOCTYPE HTML>"  # As Python's http.server answers.
        with pytest.raises(ssl.SSLError):
            await http.get_for_hook(pod.connect, pod.ip, 80, action)
    [request] = pod.requests
    assert b"Authorization" not in request
