import asyncio

import pytest

from lagproof.load import accept_probe
from lagproof.load.protocol import Backend
from lagproof.load.routes import Routes
from lagproof.recording.recorder import Clock


@pytest.mark.parametrize(("published", "tries"), [(True, 3), (False, 5)])
async def test_the_accept_probe_takes_a_forwarders_close_for_a_refusal(published, tries):
    routes, received = Routes(), []

    async def forward(reader, writer):
        """To a pod that stops accepting after two connections."""
        received.append(await reader.read(1000))
        if received[-1] and len(received) <= 2:
            writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        writer.close()
        if len(received) == 5:
            routes.mark_gone("a")

    async with await asyncio.start_server(forward, "127.0.0.1") as forwarder:
        backend = Backend("a", *forwarder.sockets[0].getsockname())
        watched = await accept_probe.watch(backend, routes, Clock(), published=published)
    assert (len(received), watched.turned_away is not None) == (tries, published)
