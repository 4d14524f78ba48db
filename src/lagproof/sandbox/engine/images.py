"""Pulls and builds images, and reads their configuration."""

import hashlib
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from . import programs
from .archive import pack
from .client import Engine, EngineError

_LINUX_SIGNALS = {10: "SIGUSR1", 12: "SIGUSR2"}  # These have other numbers on macOS.


@dataclass(frozen=True)
class Image:
    id: str
    entrypoint: Sequence[str] = field(default=(), repr=False)
    cmd: Sequence[str] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    user: str = ""
    stop_signal: str = ""  # A name such as SIGQUIT, as in `lifecycle.stopSignal`.

    @classmethod
    def from_json(cls, inspected: Any) -> Self:
        config = inspected.get("Config") or {}
        entrypoint = config.get("Entrypoint") or ()
        variables = (pair.partition("=") for pair in config.get("Env") or ())
        return cls(
            inspected["Id"],
            () if entrypoint == [""] else entrypoint,  # [""] clears an inherited ENTRYPOINT.
            config.get("Cmd") or (),
            {name: value for name, _, value in variables},
            config.get("User") or "",
            _signal_name(config.get("StopSignal") or ""),
        )

    def argv(self, command: Sequence[str], args: Sequence[str]) -> list[str]:
        """A manifest's `command` replaces ENTRYPOINT and CMD; its `args` replace only CMD."""
        return [*command, *args] if command else [*self.entrypoint, *(args or self.cmd)]


def _signal_name(value: str) -> str:
    if not value.isdigit():
        return f"SIG{value.upper().removeprefix('SIG')}" if value else ""
    number = int(value)
    if sys.platform == "linux" and signal.SIGRTMIN <= number <= signal.SIGRTMAX:
        return f"SIGRTMIN+{number - signal.SIGRTMIN}"
    names = {member.value: member.name for member in signal.Signals} | _LINUX_SIGNALS
    return names.get(number, value)


def qualified(reference: str) -> str:
    """Expand a short image name to Docker Hub's, as Kubernetes does. Podman might prompt."""
    first, slash, _ = reference.partition("/")
    if slash and (first == "localhost" or "." in first or ":" in first):
        return reference
    return f"docker.io/{'' if slash else 'library/'}{reference}"


async def local(engine: Engine, reference: str) -> Image | None:
    try:
        return Image.from_json(await engine.inspect("image", reference))
    except EngineError:
        return None


async def pull(engine: Engine, reference: str) -> Image:
    await engine.call_cancellable("pull", "--quiet", "--", qualified(reference))
    return Image.from_json(await engine.inspect("image", qualified(reference)))


async def build(engine: Engine, dockerfile: str) -> str:
    """Build an image, and return a name that only this build can have given it."""
    path = os.path.abspath(dockerfile)  # noqa: ASYNC240 (it reads no file)
    name = f"localhost/{engine.new_name('build')}"
    # This second name outlives the run, and keeps the layers as the next build's cache.
    cache = f"localhost/lagproof-build:{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    flags = ["--force-rm", f"--tag={name}", f"--tag={cache}", f"--file={path}"]
    # A buildx builder may keep its result to itself without --load. The legacy builder rejects it.
    if not engine.is_podman and "--load" in (await engine.call("build", "--help")).split():
        flags.append("--load")
    await engine.call_cancellable(
        *("build", *flags, os.path.dirname(path)),
        env={"BUILDAH_FORMAT": "docker"},  # In the OCI format, Podman ignores SHELL.
    )
    if not await local(engine, name):
        raise EngineError("build", "The builder did not load the image into the engine.")
    return name


async def install_pause(engine: Engine) -> str:
    """Import the image of the containers that hold pods' namespaces, and return its name."""
    architecture, stops = engine.info.architecture, (signal.SIGINT, signal.SIGTERM)
    files = {
        "pause": programs.pause(architecture, stops),
        "init": programs.pause(architecture, ()),  # A node's PID 1, which no signal stops.
        "no-route/pause": programs.pause(architecture, stops, delete_route=True),
    }
    name, label = f"localhost/{engine.new_name('pause')}", f"LABEL {engine.label}"
    await engine.call("import", "--change", label, "-", name, stdin=pack(files))
    return name
