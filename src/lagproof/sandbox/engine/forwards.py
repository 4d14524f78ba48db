"""`--forward`: a Python process in each pod's network listens, and tunnels to the host."""

import asyncio
import contextlib
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ..base import SandboxError
from . import images, tunnel
from .client import Engine, EngineError
from .volumes import NO_SELINUX_LABEL, bind_flag

PYTHON_IMAGE = "docker.io/library/python:3.12-alpine"
_SYSTEM_PATHS = ("/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/nix", "/home/linuxbrew")


async def find_python(engine: Engine, pause: str, *, same_machine: bool) -> list[str]:
    """The flags and image that start Python in a container. The host's Python saves a pull."""
    if same_machine:
        return [*_host_python_flags(), pause]
    try:
        image = await images.local(engine, PYTHON_IMAGE) or await images.pull(engine, PYTHON_IMAGE)
    except EngineError as error:
        raise SandboxError(f"--forward needs the image {PYTHON_IMAGE}. {error}") from None
    return ["--entrypoint=python3", image.id]


def _host_python_flags() -> list[str]:
    paths = sorted({path for path in (*_SYSTEM_PATHS, sys.base_prefix) if os.path.exists(path)})
    mounts = [bind_flag(os.path.realpath(path), path, read_only=True) for path in paths]
    return [NO_SELINUX_LABEL, *mounts, f"--entrypoint={os.path.realpath(sys.executable)}"]


class Forwards:
    def __init__(self, engine: Engine, ports: Sequence[int], python: Sequence[str]) -> None:
        self._engine = engine
        self._ports = list(ports)
        self._python = python
        self._source = Path(tunnel.__file__).read_text()
        self._tasks: list[asyncio.Task[None]] = []

    async def open(self, pause_container: str) -> None:
        name = self._engine.new_name("forward")
        flags = (*self._engine.flags(name), f"--network=container:{pause_container}")
        script = ("-I", "-S", "-c", self._source, *map(str, self._ports))
        await self._engine.call("create", "--interactive", *flags, *self._python, *script)
        listening: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._tasks.append(running := asyncio.create_task(self._run(name, listening)))
        await asyncio.wait([listening, running], return_when=asyncio.FIRST_COMPLETED)
        if not listening.done():
            running.result()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _run(self, name: str, listening: asyncio.Future[None]) -> None:
        pipe = subprocess.PIPE
        client = await self._engine.attach(
            "start", "--attach", "--interactive", name, stdin=pipe, stdout=pipe, stderr=pipe
        )
        assert client.stdin
        assert client.stdout
        try:
            if await client.stdout.readline() == tunnel.READY:
                listening.set_result(None)
                await tunnel.Tunnel((client.stdout, client.stdin), self._ports).run()
            else:
                errors = (await client.communicate())[1].decode(errors="replace").strip()
                raise SandboxError(f"Cannot forward ports: {errors[-500:]}")
        finally:
            with contextlib.suppress(ProcessLookupError):
                client.kill()
            await client.communicate()
