"""An aiohttp app with no shutdown code. /wait/N answers after N seconds."""

import asyncio
import os
from contextlib import suppress

from aiohttp import web


async def answer(request):
    await request.read()
    await asyncio.sleep(float(request.path.partition("/wait/")[2] or 0))
    return web.Response(text="ok")


async def events(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with suppress(ConnectionError):
        await response.prepare(request)
        while True:
            await response.write(b"data: 1\n\n")
            await asyncio.sleep(0.5)
    return response


async def socket(request):
    response = web.WebSocketResponse()
    await response.prepare(request)
    async for _ in response:
        pass
    return response


app = web.Application()
app.add_routes(
    [web.get("/events", events), web.get("/ws", socket), web.route("*", "/{_:.*}", answer)]
)
web.run_app(app, port=int(os.environ["PORT"]), access_log=None)
