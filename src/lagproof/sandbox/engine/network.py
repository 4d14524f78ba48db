"""The pods' network, the pause containers that own their IPs, and how the host reaches those."""

import asyncio
import contextlib
import ipaddress
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..addresses import connect
from ..base import SandboxError
from ..ports import Ports
from .client import Engine
from .processes import visible_pid

_LOOPBACK = "127.0.0.1"
_CLOSED_PORT = 1  # Nothing listens here, so a refusal shows that the pod IP is reachable.
_REFUSAL_TIMEOUT = 1  # Seconds to wait for a connection to a closed port to fail.


@dataclass(frozen=True)
class PauseContainer:
    name: str
    hostname: str
    ip: str
    prefix_length: int  # Of its subnet.
    same_machine: bool  # Whether its process is visible from here, and not in a VM.
    published: Mapping[int, int]  # Each published pod port, with its port on the host's loopback.

    def locate(self, port: int) -> tuple[str, int]:
        if not self.published:
            return self.ip, port
        if port not in self.published:
            raise OSError(f"port {port} is not among those that the manifest names")
        return _LOOPBACK, self.published[port]

    async def measure_refusal_time(self, port: int) -> float:
        """Time how long the engine's port forwarder, which may retry, takes to close."""
        loop = asyncio.get_running_loop()
        started_at = loop.time()
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_REFUSAL_TIMEOUT):
                with await connect(socket.socket(), self.locate(port)) as sock:
                    await loop.sock_recv(sock, 1)
        return loop.time() - started_at

    async def is_reachable(self) -> bool:
        """Whether the pod IP answers the host. It is tried only if it is on a local subnet."""
        if not self.same_machine:
            return False
        try:
            with socket.socket(type=socket.SOCK_DGRAM) as route:
                route.connect((self.ip, _CLOSED_PORT))
                local = ipaddress.ip_address(route.getsockname()[0])
            if local in ipaddress.ip_network((self.ip, self.prefix_length), strict=False):
                async with asyncio.timeout(_REFUSAL_TIMEOUT):
                    (await connect(socket.socket(), (self.ip, _CLOSED_PORT))).close()
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
        return False


class Network:
    def __init__(self, engine: Engine, pause_image: str, *, internal: bool) -> None:
        self._engine, self._image, self._internal = engine, pause_image, internal
        self._name = engine.new_name("net")
        self._ports = Ports()

    async def create(self) -> None:
        flags = [f"--label={self._engine.label}", f"--internal={str(self._internal).lower()}"]
        await self._engine.call("network", "create", *flags, self._name)

    async def add_pod(self, hostname: str, publish: Sequence[int], *flags: str) -> PauseContainer:
        name = self._engine.new_name("pod")
        command = [self._image, "/pause"]
        if self._internal and not self._engine.is_podman:
            # Older Docker gives an internal network a default route, to every address of the host.
            command = ["--cap-add=NET_ADMIN", self._image, "/no-route/pause"]
        published = {port: self._ports.take() for port in publish}
        await self._engine.call(
            *("run", "--detach", *self._engine.flags(name), *flags),
            *(f"--network={self._name}", f"--hostname={hostname}", "--ipc=shareable"),
            "--sysctl=net.ipv4.ip_unprivileged_port_start=0",
            *(f"--publish={_LOOPBACK}:{local}:{port}" for port, local in published.items()),
            *command,
        )
        inspected = await self._engine.inspect("container", name)
        endpoint = inspected["NetworkSettings"]["Networks"].get(self._name) or {}
        if not endpoint.get("IPAddress"):
            raise SandboxError(f"{self._engine.info.name} gave a pod no address.")
        ip, prefix = endpoint["IPAddress"], endpoint["IPPrefixLen"]
        return PauseContainer(name, hostname, ip, prefix, bool(visible_pid(inspected)), published)

    def close(self) -> None:
        self._ports.close()
