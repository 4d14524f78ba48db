"""Credential plugins: programs that print an ExecCredential."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any

import msgspec

from lagproof.kube.credentials import is_valid_header_value
from lagproof.kube.errors import CredentialsError

API_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")

_TIMEOUT = 120  # Long enough to log in through a browser.


class ExecCredentialStatus(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None

    def __repr__(self) -> str:
        return "ExecCredentialStatus(...)"


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str
    status: ExecCredentialStatus


@dataclass(frozen=True)
class Plugin:
    where: str
    api_version: str
    command: str
    args: Sequence[str] = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    install_hint: str
    cluster: Mapping[str, Any] | None = field(repr=False)  # For a plugin that asks for it.

    async def run(self) -> ExecCredentialStatus:
        """Raises CredentialsError, which never quotes the program's arguments or output."""
        try:
            answer = msgspec.json.decode(await self._output(), type=_ExecCredential)
        # These errors contain none of the output.
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            why = error if isinstance(error, msgspec.DecodeError) else "not UTF-8"
            raise self.failure(f"printed no ExecCredential ({why})") from None
        issued = answer.status
        if (answer.api_version, answer.kind) != (self.api_version, "ExecCredential"):
            raise self.failure(
                f"printed no ExecCredential of {self.api_version}",
                "Set exec.apiVersion to the version that it prints.",
            )
        if bool(issued.client_certificate_data) != bool(issued.client_key_data):
            raise self.failure("gave only one of a certificate and its key")
        if not (issued.token or issued.client_key_data):
            raise self.failure("gave neither a token nor a certificate")
        if issued.token and not is_valid_header_value(issued.token):
            raise self.failure("gave a token with a line break or another unprintable character")
        return issued

    def failure(self, what: str, remedy: str = "Run it by hand to see why.") -> CredentialsError:
        return CredentialsError(f"{self.where}: the plugin {self.command} {what}. {remedy}")

    def _start(self) -> subprocess.Popen[bytes]:
        # Not asyncio's subprocess, which waits for the plugin's children if cancelled at start.
        spec = {"interactive": False} | ({"cluster": self.cluster} if self.cluster else {})
        info = {"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec}
        try:
            # Standard error is left to the plugin: it may have to show a login code.
            return subprocess.Popen(
                [self.command, *self.args],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                env={
                    **os.environ,
                    **self.env,
                    "KUBERNETES_EXEC_INFO": msgspec.json.encode(info).decode(),
                },
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            remedy = self.install_hint or "Install it, or correct exec.command."
            raise self.failure(f"cannot be started: {why}", remedy) from None

    async def _output(self) -> bytes:
        process, reader = self._start(), asyncio.StreamReader()
        try:
            async with asyncio.timeout(_TIMEOUT):
                pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
                    lambda: asyncio.StreamReaderProtocol(reader), process.stdout
                )
                with closing(pipe):
                    output = await reader.read()
                await asyncio.to_thread(process.wait)
        except BaseException as error:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # Many plugins are wrapper scripts.
            process.wait()
            if isinstance(error, TimeoutError):
                raise self.failure(f"did not finish in {_TIMEOUT} s") from None
            raise
        if process.returncode:
            raise self.failure(
                f"exited with status {process.returncode}", "Its messages are on standard error."
            )
        return output
