"""The middleware with no server: its options, and apps of unusual kinds."""

import asyncio
import io
import math
import signal
from wsgiref.util import FileWrapper

import pytest
from aiohttp import web

from lagproof.drain import DrainMiddleware, WSGIDrainMiddleware, drain_aiohttp, serve_grpc

START = {"type": "http.response.start", "status": 200}
BODY = {"type": "http.response.body", "body": b"ok"}


@pytest.fixture(autouse=True)
def _restore_sigterm():
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


async def hello(_scope, _receive, send):
    await send({**START, "headers": [(b"Connection", b"keep-alive")]})
    await send(BODY)


async def call(app, *received, **scope):
    sent, received = [], iter(received)

    async def receive():
        return {"type": next(received)}

    async def send(message):
        sent.append(message)

    await app({"type": "http", "method": "GET", "path": "/", **scope}, receive, send)
    return sent


def draining(app, **options):
    middleware = DrainMiddleware(app, delay=5, **options)
    middleware._drain.draining, middleware._drain.ready = True, False
    return middleware


@pytest.mark.parametrize("wrap", [DrainMiddleware, WSGIDrainMiddleware, drain_aiohttp])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delay": "5"}, "delay must be a number of seconds"),
        ({"delay": -1}, "delay must be zero or more"),
        ({"spread": math.nan}, "spread must be zero or more"),
        ({"deadline": 5}, "must exceed delay"),
        ({"readiness": "ready"}, "must be a path"),
        ({"flush": None}, "pass it without calling it"),
        ({"warm_up": 1}, "warm_up takes a function"),
        ({"dely": 1}, "dely"),
    ],
)
def test_a_bad_option_is_refused_at_once(wrap, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        wrap(web.Application(), **{"delay": 5, **options})


def test_the_wrong_kind_of_object_is_refused_at_once():
    with pytest.raises(TypeError, match="takes an aiohttp"):
        drain_aiohttp(hello, delay=5)
    with pytest.raises(TypeError, match="HealthServicer"):
        serve_grpc(None, delay=5, health=True)
    with pytest.raises(ValueError, match="pass its servicer"):
        serve_grpc(None, delay=5, warm_up=print)


@pytest.mark.parametrize(("version", "value"), [("1.1", b"close"), ("2", b"keep-alive")])
async def test_only_http_1_responses_get_connection_close(version, value):
    start, _ = await call(draining(hello), http_version=version)
    assert [value for _, value in start["headers"]] == [value]


@pytest.mark.parametrize(
    ("readiness", "scope", "status"),
    [
        ("/up", {"path": "/up"}, 503),
        ("/up", {"path": "/api/up", "root_path": "/api"}, 503),
        ("/up", {"path": "/ready"}, 200),
        (None, {"path": "/ready"}, 200),
    ],
)
async def test_only_the_readiness_path_fails(readiness, scope, status):
    assert (await call(draining(hello, readiness=readiness), **scope))[0]["status"] == status


async def refuses(scope, _receive, _send):
    raise ValueError(f"cannot handle {scope['type']}")


async def ignores(_scope, _receive, _send):
    pass


@pytest.mark.parametrize("app", [refuses, ignores, hello])
async def test_an_app_without_lifespan_support_is_still_flushed(app):
    flushed = []
    middleware = DrainMiddleware(app, delay=5, flush=lambda: flushed.append(True))
    sent = await call(middleware, "lifespan.startup", "lifespan.shutdown", type="lifespan")
    assert [message["type"].removeprefix("lifespan.") for message in sent] == [
        "startup.complete",
        "shutdown.complete",
    ]
    assert flushed == [True]


async def test_a_failed_start_up_is_not_hidden():
    async def app(_scope, receive, _send):
        await receive()
        raise OSError("no database")

    with pytest.raises(OSError, match="no database"):
        await call(DrainMiddleware(app, delay=5), "lifespan.startup", type="lifespan")


async def test_shutdown_code_that_has_raised_is_not_waited_for():
    async def app(_scope, receive, _send):
        await receive()
        assert middleware._drain.app_is_closing
        raise OSError("no database")

    middleware = DrainMiddleware(app, delay=5)
    with pytest.raises(OSError, match="no database"):
        await call(middleware, "lifespan.shutdown", type="lifespan")
    assert not middleware._drain.app_is_closing


async def test_a_failed_warm_up_never_becomes_ready(caplog):
    async def warm_up():
        raise OSError("no model")

    middleware = DrainMiddleware(hello, delay=5, warm_up=warm_up)
    while "no model" not in caplog.text:
        await call(middleware)
        await asyncio.sleep(0.01)
    assert (await call(middleware, path="/ready"))[0]["status"] == 503


@pytest.mark.parametrize("by_drain", [True, False])
async def test_only_the_drain_s_own_cancellation_ends_a_stream_in_order(by_drain):
    started = asyncio.Event()

    async def app(_scope, _receive, send):
        assert asyncio.iscoroutinefunction(send)
        await send({**START, "headers": iter([(b"Content-Type", b"text/event-stream")])})
        started.set()
        await asyncio.Event().wait()

    middleware = DrainMiddleware(app, delay=5)
    task = asyncio.create_task(call(middleware))
    await started.wait()
    [request] = middleware._drain.running
    if by_drain:
        request.end()
        start, end = await task
        assert start["headers"] == [(b"Content-Type", b"text/event-stream")]
        assert end == {**BODY, "body": b""}
    else:
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert not middleware._drain.running


def test_the_signal_goes_back_to_its_owner_once_the_loop_has_closed():
    received = []
    signal.signal(signal.SIGTERM, lambda *_: received.append(True))
    middleware = DrainMiddleware(hello, delay=5)
    asyncio.run(call(middleware))
    signal.raise_signal(signal.SIGTERM)
    assert (received, middleware._drain.draining) == ([True], False)


def test_wsgi_bodies_are_closed_and_files_still_go_by_sendfile(caplog):
    def respond(body):
        environ = {"REQUEST_METHOD": "GET", "wsgi.file_wrapper": FileWrapper}
        return WSGIDrainMiddleware(lambda *_: body, delay=5)(environ, print)

    response = respond(body := io.BytesIO(b"ok"))
    assert list(response) == [b"ok"]
    response.close()
    assert body.closed
    file = FileWrapper(io.BytesIO())
    assert respond(file) is file
    file.close()
    assert file.filelike.closed
    assert "not loaded by gunicorn" in caplog.text
