"""Passes environment variables to the engine, with no value on a command line or in a file."""

import asyncio
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ..base import StartError
from .client import Engine

_PLAIN_NAME = re.compile(r"[\w.-]+", re.ASCII)
_PLAIN_VALUE = re.compile(r"[^\r\n\ud800-\udfff]{0,15000}")  # An env-file line is at most 64 KiB.
# These names cannot go through the CLI's own environment, where they would change its behaviour.
_AFFECTS_CLI = re.compile(r"(DOCKER|CONTAINERS?|PODMAN|BUILDAH|XDG|LD|DYLD)_|(PATH|HOME|TMPDIR)$")


@dataclass
class EnvArguments:
    """What to give the `create` command: flags, standard input, and extra environment."""

    flags: list[str] = field(default_factory=list)
    stdin: bytes = field(default=b"", repr=False)
    env: dict[str, str] = field(default_factory=dict, repr=False)


class EnvPasser:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._stored: dict[str, tuple[str, asyncio.Task[str]]] = {}  # Podman secrets, by value.

    async def arguments(self, env: Mapping[str, str], secret: Collection[str]) -> EnvArguments:
        result = EnvArguments()
        for name, value in env.items():
            plain = _PLAIN_NAME.fullmatch(name)
            if plain and value and name in secret and self._engine.is_podman:
                result.flags.append(f"--secret={await self._store(value)},type=env,target={name}")
            elif plain and _PLAIN_VALUE.fullmatch(value):
                result.stdin += os.fsencode(f"{name}={value}\n")
            elif _AFFECTS_CLI.match(name) or name.endswith("*"):
                raise StartError(f"the engine cannot pass a long or multi-line value for {name}")
            else:
                result.env[name] = value
                result.flags.append(f"--env={name}")
        if result.stdin:
            result.flags.append("--env-file=/dev/stdin")
        return result

    async def _store(self, value: str) -> str:
        """Create a Podman secret. A plain variable would stay in Podman's database after `rm`."""
        if value not in self._stored:
            name, data = self._engine.new_name("secret"), os.fsencode(value)
            storing = self._engine.start_call("secret", "create", name, "-", stdin=data)
            self._stored[value] = name, storing
        name, storing = self._stored[value]
        await asyncio.shield(storing)
        return name
