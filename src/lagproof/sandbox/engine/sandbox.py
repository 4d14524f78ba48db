"""What the pods of one run share in the engine."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from .. import remote
from ..base import File, Output, PodSandbox, Process, SandboxError
from ..process import SupervisorGroup
from . import images, pause
from .client import Engine, EngineError
from .forwards import Forwards, find_python
from .images import Image
from .network import Holder, Network
from .pod import EnginePod
from .variables import Variables
from .volumes import Store, Volumes

T = TypeVar("T")
_AT_ONCE = 4


@dataclass(frozen=True)
class _Stage:
    network: Network
    publish: Sequence[int]
    store: Store
    anchor: str  # A holder of no pod. It keeps the store mounted.
    forwards: Forwards | None
    exec_delay: float


class ContainerSandbox:
    """Get the images, then call `prepare`, and only then create pods."""

    kind = "container"

    def __init__(self, engine: Engine, reason: str, forwards: Sequence[int]) -> None:
        self.reason = f"{reason}; {engine.traits.name} {engine.traits.version}"
        self.limits_cpu = engine.traits.limits_cpu
        self.images: dict[str, Image] = {}  # By the name under which each was asked for.
        self.published = False  # Whether a forwarder may stand between us and the pods.
        self.refusal_time = 0.0  # Seconds in which that closes a connection that a pod refuses.
        self._engine = engine
        self._forwarded = forwards
        self._stage: _Stage | None = None
        self._spares: list[Holder] = []
        self._pods: dict[str, EnginePod] = {}  # Removed ones too, for `locate`.
        self._variables = Variables(engine)
        self._clients = SupervisorGroup()

    @property
    def quickest_start(self) -> float:
        """The fewest seconds in which the engine has started a container."""
        return min((pod.quickest_start for pod in self._pods.values()), default=float("inf"))

    async def has_image(self, reference: str) -> bool:
        if image := await images.local(self._engine, reference):
            self.images[reference] = image
        return image is not None

    async def pull(self, reference: str) -> None:
        self.images[reference] = await images.pull(self._engine, reference)

    async def build(self, dockerfile: str) -> str:
        """The image's name."""
        return await images.build(self._engine, dockerfile)

    async def prepare(self, hostnames: Iterable[str], ports: Sequence[int]) -> None:
        """Set up an address for each pod to come, which is the slowest part of a pod's start.

        A pod gets the one with its name, or else any. `ports` are all that will be connected to.
        """
        self._stage = await self._set_stage(ports)
        turn = asyncio.Semaphore(_AT_ONCE)

        async def hold(hostname: str) -> Holder:
            async with turn:
                return await self._hold(hostname)

        self._spares += await _each(hold(name) for name in hostnames)
        if self.published and self._spares and ports:
            self.refusal_time = await self._spares[0].time_refusal(ports[0])

    async def create_pod(self, name: str, volumes: Mapping[str, Mapping[str, File]]) -> PodSandbox:
        if spare := min(self._spares, key=lambda each: each.hostname != name, default=None):
            self._spares.remove(spare)
        holder = spare or await self._hold(name)
        assert self._stage
        files = Volumes(self._engine, self._stage.store, self._stage.anchor, holder.name)
        await files.fill(volumes)
        pod = EnginePod(self._engine, holder, files, self._variables, self._stage.exec_delay)
        self._pods[pod.ip] = pod
        return pod

    def locate(self, ip: str, port: int) -> tuple[str, int]:
        try:
            return self._pods[ip].holder.locate(port)
        except (KeyError, OSError):
            raise SandboxError(f"No pod of this sandbox has had {ip}:{port}.") from None

    async def start_client(
        self, argv: Sequence[str], channel: socket.socket, output: Output
    ) -> Process:
        return await self._clients.start(remote.client_command(argv), output, channel)

    async def close(self) -> None:
        self._clients.shut()
        if self._stage and self._stage.forwards:
            await self._stage.forwards.close()
        await self._engine.close()
        await asyncio.gather(*(pod.remove() for pod in self._pods.values()))
        await self._clients.close()
        if self._stage:
            self._stage.network.close()

    async def _set_stage(self, ports: Sequence[int]) -> _Stage:
        engine = self._engine
        image, store = await pause.install(engine), await Store.create(engine)
        # With no route out, a manifest's real credentials cannot reach anything real.
        network = Network(engine, image, engine.new_name("net"))
        await network.create(internal=True)
        anchor = await network.hold("anchor", (), store.anchor_flag)
        self.published = not await anchor.is_reachable()
        if self.published:  # Docker publishes no port of an internal network.
            network = Network(engine, image, engine.new_name("net"))
            await network.create(internal=False)
        forwards = None
        if self._forwarded:
            python = await find_python(engine, image, same_machine=anchor.same_machine)
            forwards = Forwards(engine, self._forwarded, python)
        began = time.monotonic()
        with contextlib.suppress(EngineError):  # To fail, the engine goes the whole way.
            await engine.call("exec", anchor.name, "/nothing")
        publish = ports if self.published else ()
        return _Stage(network, publish, store, anchor.name, forwards, time.monotonic() - began)

    async def _hold(self, hostname: str) -> Holder:
        assert self._stage
        holder = await self._stage.network.hold(hostname, self._stage.publish)
        if self._stage.forwards:
            await self._stage.forwards.open(holder.name)
        return holder


async def _each(work: Iterable[Awaitable[T]]) -> list[T]:
    """Unlike `gather` it leaves nothing running, and unlike a task group it raises one error."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
