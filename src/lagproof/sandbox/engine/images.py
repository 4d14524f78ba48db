"""Pulls and builds images, and reads their configuration."""

import hashlib
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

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
        return cls(
            inspected["Id"],
            () if entrypoint == [""] else entrypoint,  # [""] clears an inherited ENTRYPOINT.
            config.get("Cmd") or (),
            dict(pair.partition("=")[::2] for pair in config.get("Env") or ()),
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
    """Build an image and return its name, one per Dockerfile. It is kept as the build cache."""
    path = os.path.abspath(dockerfile)  # noqa: ASYNC240 (it reads no file)
    name = f"localhost/lagproof-build:{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    await engine.call_cancellable(
        *("build", "--force-rm", "--tag", name, "--file", path, os.path.dirname(path)),
        env={"BUILDAH_FORMAT": "docker"},  # In the OCI format, Podman ignores SHELL.
    )
    return name
