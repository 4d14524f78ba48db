"""The one place where a client gets a new connection, and learns which pod it leads to."""

from collections.abc import Hashable

from lagproof.load.connection import Answer, Connection
from lagproof.load.protocol import Backend
from lagproof.load.routes import Routes
from lagproof.recording.facts import INGRESS


class Unreached(Exception):
    def __init__(self, answer: Answer, backend: Backend | None) -> None:
        self.answer = answer
        self.backend = backend


async def dial(routes: Routes, lane: Hashable, timeout: float, to: Backend | None) -> Connection:
    """Through the routes, unless `to` is given. Raises `Unreached`, or an `OSError` of our own."""
    backend = to or routes.pick(lane)
    if backend is None:  # With no endpoint, kube-proxy's rules reject.
        raise Unreached(Answer("refused"), None)
    connection = routes.connection(backend)
    try:
        if backend.view == INGRESS and not backend.pod:
            connection.begin()
        elif routes.flows and not backend.pod:
            routes.flows.catch_up()
            ip = routes.flows.destination((backend.host, connection.begin()))
            if ip is None:
                raise Unreached(Answer("refused"), None)
            backend = connection.backend = await routes.pod_at(ip, backend.view)
        if not connection.opens_at_once():
            async with routes.patience(backend.pod, timeout):
                await connection.open()
    except BaseException as error:
        connection.close()
        if isinstance(error, TimeoutError | ConnectionError):
            raise Unreached(Answer.of(error), backend) from None
        raise
    return connection
