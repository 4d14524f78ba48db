"""Measures how long a deleted pod still takes new connections, whatever the rules say by then."""

import asyncio
from contextlib import closing, suppress

from lagproof.load.connection import Connection
from lagproof.load.protocol import Backend
from lagproof.load.routes import Routes
from lagproof.recording.facts import AcceptedUntil
from lagproof.recording.recorder import Clock

_INTERVAL = 0.02
_FOREVER = 86400
_KNOCK = b"OPTIONS * HTTP/1.1\r\nHost: lagproof\r\nConnection: close\r\n\r\n"  # Names no resource.


async def watch(
    backend: Backend, routes: Routes, now: Clock, *, published: bool = False
) -> AcceptedUntil:
    """Connections carry no request and go one at a time, so they add no work to the server.

    A connect alone proves nothing: the kernel completes it for a server that has stopped
    accepting. Such a connection is reset in the end, where an accepted one is closed. Behind a
    `published` port all are closed alike, so there it takes a request, and any answer to it.
    """
    accepted = now()
    while backend.pod not in routes.gone:
        opened = now()
        try:
            with closing(Connection(backend)) as connection:
                async with routes.patience(backend.pod, _FOREVER):
                    await connection.open()
                    await (_knock(connection) if published else connection.hang_up())
        except OSError:
            return AcceptedUntil(accepted, backend.pod, turned_away=opened)
        accepted = opened
        await asyncio.sleep(_INTERVAL)
    return AcceptedUntil(accepted, backend.pod)


async def _knock(connection: Connection) -> None:
    if not (await connection.write(_KNOCK) and await connection.read()):
        raise ConnectionRefusedError
    with suppress(OSError):
        await connection.hang_up()
