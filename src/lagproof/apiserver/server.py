"""The HTTP server: starting, stopping and token authentication."""

import asyncio
import base64
import logging
import secrets
from contextlib import suppress
from typing import Self

from aiohttp import web

from lagproof.apiserver.handlers import Api, reply
from lagproof.apiserver.status import ApiError

logger = logging.getLogger(__name__)


class ApiServer:
    """A Kubernetes API server on a free loopback port, in the running event loop.

        async with ApiServer() as server:
            headers = {"Authorization": f"Bearer {server.token}"}
            await session.get(f"{server.url}/api/v1/pods", headers=headers)

    `history` is how many changes of each kind a watch or a paged list may be behind before it
    gets 410. `bookmark_interval` is in seconds. Without `streaming_lists` it refuses
    `sendInitialEvents`, as older servers do. With `managed_fields`, every object records its
    field managers from its creation. Without, only from its first server-side apply.
    """

    def __init__(
        self,
        *,
        history: int = 10_000,
        bookmark_interval: float = 60.0,
        streaming_lists: bool = True,
        managed_fields: bool = False,
    ) -> None:
        if history < 1 or bookmark_interval <= 0:
            raise ValueError("history and bookmark_interval must be positive")
        # A token is needed because any local user can reach the port, and a pod runs a command.
        self.token = secrets.token_hex(32)
        self._api = Api(history, bookmark_interval, streaming_lists, managed_fields)
        self._running: tuple[asyncio.Server, web.Server] | None = None
        self._url: str | None = None

    @property
    def url(self) -> str:
        if self._url is None:
            raise RuntimeError("the server has no address before `async with` starts it")
        return self._url

    async def __aenter__(self) -> Self:
        if self._running:
            raise RuntimeError("the server is already running")
        # With handler_cancellation, an idle watch ends as soon as its client disconnects.
        http = web.Server(self._handle, access_log=None, handler_cancellation=True)
        loop = asyncio.get_running_loop()
        listener = await loop.create_server(http, "127.0.0.1", 0, backlog=1024)
        self._running = listener, http
        self._url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        assert self._running
        (listener, http), self._running = self._running, None
        listener.close()
        # A socket that was just accepted takes two turns of the loop to become a connection.
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        # A graceful close would wait for watches to end, and for their clients to read.
        _disconnect(http)
        await http.shutdown(timeout=1)
        await listener.wait_closed()

    def restart(self) -> None:
        """Break every connection. Objects stay, but a watch from an earlier version gets 410."""
        if not self._running:
            raise RuntimeError("the server is not running")
        _disconnect(self._running[1])
        self._api.compact_history()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            self._authenticate(request.headers.get("Authorization", ""))
            return await self._api.serve(request)
        except ApiError as error:
            response = reply(error.to_status(), error.code)
            if wait := (error.details or {}).get("retryAfterSeconds"):
                response.headers["Retry-After"] = str(wait)
            return response
        except ConnectionError:
            raise
        except Exception:
            logger.exception("failed to serve %s %s", request.method, request.path)
            failure = ApiError(500, "InternalError", "a bug in lagproof's embedded API server")
            return reply(failure.to_status(), failure.code)

    def _authenticate(self, header: str) -> None:
        if not secrets.compare_digest(_presented_token(header), self.token.encode()):
            raise ApiError(401, "Unauthorized", "Unauthorized")


def _disconnect(http: web.Server) -> None:
    for connection in http.connections:
        if connection.transport:
            connection.transport.abort()


def _presented_token(header: str) -> bytes:
    scheme, _, credentials = header.partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "bearer":
            return credentials.encode("ascii")
        # kubectl sends no bearer token without TLS, but it does send a password that is in the URL.
        if scheme.lower() == "basic":
            return base64.b64decode(credentials, validate=True).partition(b":")[2]
    return b""
