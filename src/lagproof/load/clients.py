"""Ways to use HTTP/1.1 connections: a new one each time, a pool that looks, one that does not."""

from collections.abc import Callable

from lagproof.load.attempt import Attempt, BaseClient
from lagproof.load.connection import Answer, Connection, Upload
from lagproof.load.pool import Pool
from lagproof.load.protocol import Backend, Configure, Reply
from lagproof.load.routes import Routes
from lagproof.recording.facts import ClientKind, ClosedUnannounced, Request


class Client(BaseClient):
    def __init__(
        self,
        kind: ClientKind,
        config: Configure,
        routes: Routes,
        reply: Callable[[Reply], None] = lambda _: None,
    ) -> None:
        super().__init__(kind, config, routes, reply)
        self._requests = [t.encode(config.host, close=kind == "fresh") for t in config.targets]
        self._uploads = [
            Upload(len(t.body), config.upload_time) if t.body and config.upload_time else None
            for t in config.targets
        ]
        places = 0 if kind == "fresh" else self._pool_size()
        self._pool: Pool[Connection] = Pool([None] * places)

    def holds_dead_connections(self) -> bool:
        return any(held and held.backend.pod in self._routes.gone for held in self._pool)

    def close(self) -> None:
        self._pool.close()

    def bring_forward(self, pod: str) -> bool:
        return self._pool.bring_forward(
            lambda held: held.backend.pod == pod and not held.is_dropped()
        )

    async def send(
        self, target: int, timeout: float, *, due: float | None = None, to: Backend | None = None
    ) -> Request:
        attempt = Attempt(target, self._now(), timeout, due, to)
        connection = self._pool.popleft() if self._pool else None
        # The blind client looks too, but only so that the recording can say what it ran into.
        dropped = connection is not None and connection.is_dropped()
        if connection and dropped and self.kind == "keepalive":
            self._reply(ClosedUnannounced(attempt.began, connection.backend.pod, self.kind))
            connection.close()
            connection, dropped = None, False
        attempt.connection, attempt.reused = connection, connection is not None
        request, upload = self._requests[target], self._uploads[target]
        answer = Answer("closed")
        try:
            answer = await self._try(attempt, lambda open_: open_.exchange(request, upload))
        finally:
            self._give_back(attempt.connection, reusable=answer.reusable)
        answer.unread |= dropped
        return self._conclude(attempt, answer, kept=answer.reusable and self.kind != "fresh")

    def _give_back(self, connection: Connection | None, *, reusable: bool) -> None:
        pooled = self.kind != "fresh"
        if connection and not (pooled and reusable):
            connection.close()
        if pooled:
            self._pool.append(connection if reusable else None)
