"""A bare ASGI app with no shutdown code. /wait/N answers after N seconds."""

import asyncio
from contextlib import suppress


async def app(scope, receive, send):
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        while (await receive())["type"] != "websocket.disconnect":
            pass
    elif scope["type"] == "http":
        while (await receive()).get("more_body"):
            pass
        await (events if scope["path"] == "/events" else answer)(scope, receive, send)


async def answer(scope, _receive, send):
    await asyncio.sleep(float(scope["path"].partition("/wait/")[2] or 0))
    headers = [(b"content-length", b"2")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"ok"})


async def events(_scope, receive, send):
    headers = [(b"content-type", b"text/event-stream")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    left = asyncio.ensure_future(receive())
    with suppress(OSError):
        while not left.done():
            await send({"type": "http.response.body", "body": b"data: 1\n\n", "more_body": True})
            await asyncio.wait([left], timeout=0.5)
