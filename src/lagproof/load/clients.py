"""The HTTP/1.1 clients.

`fresh` opens a connection for each request. `keepalive` has a pool, and checks that a connection is
still open before it writes. `blind` has a pool, and does not check.
"""

from lagproof.load.attempt import Attempt, BaseClient
from lagproof.load.connection import Answer, Connection, Upload
from lagproof.load.pool import Pool
from lagproof.load.protocol import Backend
from lagproof.recording.facts import ClosedUnannounced, Request


class Client(BaseClient):
    def __post_init__(self) -> None:
        super().__post_init__()
        kind, config = self.kind, self._config
        self._requests = [t.encode(config.host, close=kind == "fresh") for t in config.targets]
        self._uploads = [
            Upload(len(t.body), config.upload_time) if t.body and config.upload_time else None
            for t in config.targets
        ]
        slots = 0 if kind == "fresh" else config.pool_size(kind)
        self._pool: Pool[Connection] = Pool([None] * slots)

    def holds_dead_connections(self) -> bool:
        return any(each and each.backend.pod in self._routes.gone for each in self._pool)

    def close(self) -> None:
        self._pool.close()

    def prefer_connection_to(self, pod: str) -> bool:
        return self._pool.move_to_front(
            lambda each: each.backend.pod == pod and not each.is_dropped()
        )

    async def send(
        self, target: int, timeout: float, *, due: float | None = None, to: Backend | None = None
    ) -> Request:
        attempt = Attempt(target, self._now(), timeout, due, to)
        connection = self._pool.popleft() if self._pool else None
        # The blind client checks too, but only to record that the server never read the request.
        dropped = connection is not None and connection.is_dropped()
        if connection and dropped and self.kind == "keepalive":
            self._reply(ClosedUnannounced(attempt.began, connection.backend.pod, self.kind))
            connection.close()
            connection, dropped = None, False
        attempt.connection, attempt.reused = connection, connection is not None
        request, upload = self._requests[target], self._uploads[target]
        answer = Answer("closed")
        try:
            answer = await self._attempt(attempt, lambda opened: opened.exchange(request, upload))
        finally:
            self._release(attempt.connection, reusable=answer.reusable)
        answer.unread |= dropped
        return self._to_request(attempt, answer, kept=answer.reusable and self.kind != "fresh")

    def _release(self, connection: Connection | None, *, reusable: bool) -> None:
        pooled = self.kind != "fresh"
        if connection and not (pooled and reusable):
            connection.close()
        if pooled:
            self._pool.append(connection if reusable else None)
