"""Follows the rehearsal's orders, and keeps the schedule: a slow answer never delays a request."""

import asyncio
import itertools
from collections.abc import Callable, Coroutine
from typing import Any

from lagproof.load import accept_probe, outside
from lagproof.load.attempt import BaseClient
from lagproof.load.clients import Client
from lagproof.load.flows import Flows
from lagproof.load.grpc import GrpcClient
from lagproof.load.ingress import Ingress
from lagproof.load.methods import MethodError
from lagproof.load.protocol import (
    Align,
    AwaitServing,
    Backend,
    Command,
    Configure,
    Finish,
    Finished,
    Gone,
    ProbeNewPod,
    RegisterPodIP,
    Reply,
    Route,
    Send,
    SendBeforeSignal,
    SentBeforeSignal,
    Serving,
    Watch,
)
from lagproof.load.routes import Routes
from lagproof.load.sse import EventStreamClient
from lagproof.load.streams import HeldStreams, StreamClient
from lagproof.load.websocket import WebSocketClient
from lagproof.recording.facts import ClientKind, InconclusiveReason, Request, ServedFrom
from lagproof.recording.recorder import Clock

_NOT_YET = (502, 503, 504)  # How a server that is still warming up answers.
_RETRY = 0.05
_BEFORE = 0.002  # Timers fire up to this late.
_TAKE_UP = 0.002  # For a server to read a request.
_STREAMING: dict[ClientKind, type[StreamClient]] = {
    "websocket": WebSocketClient,
    "sse": EventStreamClient,
    "grpc": GrpcClient,
}


class Generator:
    def __init__(
        self,
        config: Configure,
        tasks: asyncio.TaskGroup,
        reply: Callable[[Reply], None],
        flows: Flows | None = None,
        routes: Routes | None = None,
    ) -> None:
        self._config = config
        self._tasks = tasks
        self._reply = reply
        self._now = Clock(config.epoch)
        self._routes = routes or Routes(config.entrances, flows)
        self._ingress = Ingress(self._routes)
        self._clients = {
            kind: _STREAMING.get(kind, Client)(kind, config, self._routes, reply)
            for kind in config.clients
        }
        self._lanes = [(target, self._clients[kind]) for target, kind in config.lanes()]
        self._held = HeldStreams(lambda: self._timeout or 0)
        self._running: asyncio.TaskGroup | None = None  # The requests, while more may be added.
        self._timeout: float | None = None
        self._origin = 0.0  # When the first request was due.
        self._finishing = asyncio.Event()
        self._served: set[tuple[str | None, int]] = set()
        self._watches: list[asyncio.Task[None]] = []

    def handle(self, order: Command) -> None:
        match order:
            case Route(backends, view):
                self._routes.replace(backends, view)
                self._ingress.drop_unrouted()
            case RegisterPodIP(backend):
                self._routes.introduce(backend)
            case AwaitServing(timeout):
                self._spawn(self._await_serving(timeout))
            case Send(timeout):
                if self._timeout is None:
                    self._spawn(self._keep_schedule())
                self._timeout = self._ingress.timeout = timeout
            case Watch(backend, published):
                self._watches.append(self._spawn(self._watch(backend, published)))
            case ProbeNewPod(backend, timeout):
                self._watches.append(self._spawn(self._greet(backend, timeout)))
            case SendBeforeSignal(pod):
                self._spawn(self._straddle(pod))
            case Align(at):
                # Servers close connections a round time after the signal. Meeting those moments
                # in one phase keeps a verdict from flipping on a race of a millisecond, which
                # the diagnosis reports whether or not a request hits it.
                self._origin += (at - _BEFORE - self._origin) % (1 / self._config.rate)
            case Gone(pod):
                self._routes.mark_gone(pod)
            case Finish():
                self._finishing.set()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self._tasks.create_task(work)

    async def _watch(self, backend: Backend, published: bool) -> None:
        self._reply(await accept_probe.watch(backend, self._routes, self._now, published=published))

    async def _run_outside(self, command: str) -> None:
        door = self._routes.entrances[0]
        url = f"http://{door.host}:{door.port}"
        self._reply(await outside.run_until(self._finishing, command, url, self._now))

    async def _keep_schedule(self) -> None:
        if self._config.ingress:
            self._routes.entrances = [await self._ingress.listen()]
        if self._config.command:
            self._watches.append(self._spawn(self._run_outside(self._config.command)))
        try:
            async with asyncio.TaskGroup() as requests:
                await self._hold_streams(requests)
                self._origin, self._running = self._now(), requests
                for number, (target, client) in enumerate(itertools.cycle(self._lanes)):
                    due = await self._wait_for_turn(number)
                    if number % 16 == 0:  # When behind, catch up in bursts but let answers in.
                        await asyncio.sleep(0)
                    if self._finishing.is_set() and not self._holds_dead_connections():
                        break
                    requests.create_task(self._send(client, target, due))
                self._running = None
                self._held.stop()
            await asyncio.gather(*self._watches)
        except* OSError as errors:
            # Out of descriptors or ports. Counting that as a loss would blame the server.
            reason = f"the load could not open a connection: {errors.exceptions[0]}"
            self._reply(
                InconclusiveReason(
                    self._now(),
                    "load-failed",
                    reason,
                    "Lower --rate or --streams, or raise `ulimit -n`.",
                )
            )
        finally:
            self._running = None
            for client in self._clients.values():
                client.close()
        self._reply(Finished())

    async def _hold_streams(self, tasks: asyncio.TaskGroup) -> None:
        lanes = [
            (target, client)
            for target, client in dict.fromkeys(self._lanes)
            if isinstance(client, StreamClient) and client.streams(target)
            for _ in range(self._config.streams)
        ]
        await self._held.start(lanes, tasks)

    def _holds_dead_connections(self) -> bool:
        return self._held.rest_on(self._routes.gone) or any(
            client.holds_dead_connections() for client in self._clients.values()
        )

    async def _wait_for_turn(self, number: int) -> float:
        while True:  # The schedule may shift during the wait.
            due = self._origin + number / self._config.rate
            if due <= self._now():
                return due
            await asyncio.sleep(due - self._now())

    async def _send(
        self, client: BaseClient, target: int, due: float | None, to: Backend | None = None
    ) -> None:
        assert self._timeout is not None
        request = await client.send(target, self._timeout, due=due, to=to)
        if not request.lost:
            self._served.add((request.pod, target))
        self._reply(request)

    async def _straddle(self, pod: str) -> None:
        """At a modest rate, a short request would be running at the signal only by luck."""
        if self._running:
            for target, client in dict.fromkeys(self._lanes):
                if not client.streams(target):
                    self._running.create_task(self._send_to(pod, client, target))
            await asyncio.sleep(_TAKE_UP)
        self._reply(SentBeforeSignal(pod))

    async def _send_to(self, pod: str, client: BaseClient, target: int) -> None:
        """Only by a way that the client has: an open connection, or a route."""
        if client.bring_forward(pod):
            await self._send(client, target, None)
        elif client.kind == "fresh":
            for backend in self._routes.backends:
                if backend.pod == pod:
                    await self._send(client, target, None, to=backend)

    async def _await_serving(self, timeout: float) -> None:
        backends = self._routes.backends
        try:
            asked = await asyncio.gather(
                *(self._ask(each, timeout, timeout, _is_not_yet) for each in backends)
            )
        except MethodError as error:
            self._reply(
                InconclusiveReason(self._now(), "bad-grpc-method", error.reason, error.remedy)
            )
            self._reply(Finished())
            return
        silent = {
            backend.pod: f"{self._config.targets[last.target]}: {_seen_as(last)}"
            for backend, tries in zip(backends, asked, strict=True)
            for last in tries[-1:]
            if _is_not_yet(last) and (backend.pod, last.target) not in self._served
        }
        durations = (r.ended - r.at for tries in asked for r in tries if not _is_not_yet(r))
        self._reply(Serving(max(durations, default=0), silent))

    async def _greet(self, backend: Backend, timeout: float) -> None:
        began = self._now()
        assert self._timeout is not None
        tries = await self._ask(backend, timeout, self._timeout, lambda request: request.lost)
        failed_until = max((request.ended for request in tries if request.lost), default=began)
        self._reply(ServedFrom(failed_until, backend.pod, first_tried=began))

    async def _ask(
        self, backend: Backend, timeout: float, each: float, again: Callable[[Request], bool]
    ) -> list[Request]:
        """Try each request that a pod has not yet served, while `again` holds. Uncounted."""
        fresh = Client("fresh", self._config, self._routes)
        deadline = self._now() + timeout
        tries: list[Request] = []
        for target, sender in dict(self._lanes).items():
            client = sender if isinstance(sender, StreamClient) else fresh
            while (backend.pod, target) not in self._served:
                left = deadline - self._now()
                tries.append(await client.send(target, min(left, each), to=backend))
                if not again(tries[-1]):
                    break
                if self._now() + 2 * _RETRY > deadline or tries[-1].outcome == "malformed":
                    return tries
                await asyncio.sleep(_RETRY)
        return tries


def _seen_as(request: Request) -> str:
    return request.detail or str(request.status or request.outcome)


def _is_not_yet(request: Request) -> bool:
    return request.lost and request.status in (None, *_NOT_YET)
