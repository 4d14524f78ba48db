"""Passes environment variables to the engine, with no value on a command line or in a file.

A variable stays in the free pages of an engine's database long after its container is removed. So
Podman gets the secret ones as Podman secrets, and Docker, which has none outside a swarm, does not
get them at all: a launcher on the pod's tmpfs adds them as it starts the command.
"""

import asyncio
import os
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ..base import StartError
from .client import Engine

LAUNCHER_PATH = "/.lagproof-launcher"

_PLAIN_NAME = re.compile(r"[\w.-]+", re.ASCII)
_PLAIN_VALUE = re.compile(r"[^\r\n\ud800-\udfff]{0,15000}")  # An env-file line is at most 64 KiB.
# These names cannot go through the CLI's own environment, where they would change its behaviour.
_AFFECTS_CLI = re.compile(r"(DOCKER|CONTAINERS?|PODMAN|BUILDAH|XDG|LD|DYLD)_|(PATH|HOME|TMPDIR)$")
# Docker's CLI sets these from its config.json, unless an --env flag names them.
_PROXIES = [
    case(f"{scheme}_proxy")
    for scheme in ("http", "https", "ftp", "all", "no")
    for case in (str.lower, str.upper)
]
_SET_BY_DOCKER = ("PATH", "HOME", "HOSTNAME")  # The launcher could only add a second copy.
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass
class EnvArguments:
    """What to give the `create` command: flags, standard input, and extra environment."""

    search_path: str = field(repr=False)  # The container's PATH.
    flags: list[str] = field(default_factory=list)
    stdin: bytes = field(default=b"", repr=False)
    env: dict[str, str | None] = field(default_factory=dict, repr=False)
    for_launcher: dict[str, str] = field(default_factory=dict, repr=False)

    def add_flag(self, name: str, value: str | None) -> None:
        """The CLI copies the value from its environment. With None, Docker unsets the variable."""
        self.env[name] = value
        self.flags.append(f"--env={name}")

    def command(self, argv: Sequence[str]) -> list[str]:
        """What the engine must run, so that `argv` gets every variable."""
        if not self.for_launcher:
            return list(argv)
        folders = [""] if "/" in argv[0] else self.search_path.split(":")
        return [LAUNCHER_PATH, *(posixpath.join(each, argv[0]) for each in folders), "", *argv]


class EnvPasser:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._stored: dict[str, tuple[str, asyncio.Task[str]]] = {}  # Podman secrets, by value.

    async def arguments(
        self, env: Mapping[str, str], secret: Collection[str], image_env: Mapping[str, str]
    ) -> EnvArguments:
        result = EnvArguments({**image_env, **env}.get("PATH", _DEFAULT_PATH))
        is_docker = not self._engine.is_podman
        for name in _PROXIES:
            if is_docker and name not in env:
                result.add_flag(name, image_env.get(name))
        for name, value in env.items():
            plain, is_secret = _PLAIN_NAME.fullmatch(name), name in secret and value != ""
            if is_secret and is_docker and name not in _SET_BY_DOCKER:
                result.for_launcher[name] = value
                if (name in image_env or name in _PROXIES) and not _AFFECTS_CLI.match(name):
                    result.add_flag(name, None)  # Or the process would get two values.
            elif is_secret and plain and not is_docker:
                result.flags.append(f"--secret={await self._store(value)},type=env,target={name}")
            elif plain and _PLAIN_VALUE.fullmatch(value) and not (is_docker and name in _PROXIES):
                result.stdin += os.fsencode(f"{name}={value}\n")
            elif _AFFECTS_CLI.match(name) or name.endswith("*"):
                raise StartError(f"the engine cannot pass a long or multi-line value for {name}")
            else:
                result.add_flag(name, value)
        if result.stdin:
            result.flags.append("--env-file=/dev/stdin")
        return result

    async def _store(self, value: str) -> str:
        """Create a Podman secret, once for each value, and return its name."""
        if value not in self._stored:
            name, data = self._engine.new_name("secret"), os.fsencode(value)
            storing = self._engine.start_call("secret", "create", name, "-", stdin=data)
            self._stored[value] = name, storing
        name, storing = self._stored[value]
        await asyncio.shield(storing)
        return name
