"""What every client does alike: one try, on one connection, that ends as one `Request`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec

from lagproof.load.connection import Answer, Connection
from lagproof.load.dialing import Unreached, dial
from lagproof.load.protocol import Backend, Configure, Reply
from lagproof.load.routes import Hop, Routes
from lagproof.recording.facts import ClientKind, Request
from lagproof.recording.recorder import Clock

POOL_SIZE = 30

Talk = Callable[[Connection], Awaitable[Answer]]


@dataclass(slots=True)
class Attempt:
    target: int
    began: float
    timeout: float
    due: float | None = None
    to: Backend | None = None  # A pod to ask directly, whatever the routes say.
    held: bool = False  # It opens a stream that is to stay open.
    connection: Connection | None = None
    reused: bool = False
    backend: Backend | None = None  # Where it went.


class BaseClient(ABC):
    def __init__(
        self,
        kind: ClientKind,
        config: Configure,
        routes: Routes,
        reply: Callable[[Reply], None] = lambda _: None,
    ) -> None:
        self.kind = kind
        self._config = config
        self._routes = routes
        self._reply = reply
        self._now = Clock(config.epoch)

    @abstractmethod
    async def send(
        self, target: int, timeout: float, *, due: float | None = None, to: Backend | None = None
    ) -> Request:
        """One attempt, through the routes unless `to` is given. Raises only our own `OSError`s."""

    def streams(self, target: int) -> bool:
        return False

    def holds_dead_connections(self) -> bool:
        return False

    def close(self) -> None:  # noqa: B027 (only a pool has anything to close)
        pass

    def bring_forward(self, pod: str) -> bool:
        """Make the next request use an open connection to this pod, if there is one."""
        return False

    def _pool_size(self) -> int:
        # No connection idles for over a second, or a server's keep-alive limit would end it
        # and hide what the rollout does.
        lanes = [kind for _, kind in self._config.lanes()]
        return min(POOL_SIZE, math.ceil(self._config.rate * lanes.count(self.kind) / len(lanes)))

    async def _try(self, attempt: Attempt, talk: Talk) -> Answer:
        """Connects, unless the attempt has a connection. The caller closes it."""
        try:
            if attempt.connection is None:
                lane = (self, attempt.target, attempt.held)
                attempt.connection = await dial(self._routes, lane, attempt.timeout, attempt.to)
            attempt.backend = attempt.connection.backend
            left = attempt.began + attempt.timeout - self._now()
            async with self._routes.patience(attempt.backend.pod, left):
                return await talk(attempt.connection)
        except Unreached as failure:
            attempt.backend = failure.backend
            return failure.answer
        except (TimeoutError, ConnectionError) as error:
            return Answer.of(error)

    def _conclude(self, attempt: Attempt, answer: Answer, *, kept: bool = False) -> Request:
        status = answer.status
        failed = status and status >= 400 and status not in self._config.expected
        request = Request(
            at=attempt.began,
            ended=self._now(),
            late=0 if attempt.due is None else round(max(attempt.began - attempt.due, 0), 6),
            client=self.kind,
            target=attempt.target,
            outcome="status" if failed else answer.outcome,
            pod=attempt.backend.pod if attempt.backend else None,
            connection=attempt.connection.number if attempt.connection else None,
            reused=attempt.reused,
            status=status,
            unread=answer.unread,
            kept=kept,
            unframed=answer.unframed,
            view=attempt.backend.view if attempt.backend else "",
            detail=answer.detail,
            held=attempt.held,
        )
        port = attempt.connection.port if attempt.connection else 0
        return _beyond(request, hop) if (hop := self._routes.hops.pop(port, None)) else request


def _beyond(request: Request, hop: Hop) -> Request:
    """The request as it was between the ingress and the pod."""
    return msgspec.structs.replace(
        request,
        outcome=hop.outcome or request.outcome,
        pod=hop.backend.pod if hop.backend else None,
        connection=hop.connection,
        reused=hop.reused,
        status=None if hop.outcome else request.status,
        unread=hop.unread,
        kept=False,  # The ingress lets go of a pod's connections along with its route.
        gateway_status=hop.status,
    )
