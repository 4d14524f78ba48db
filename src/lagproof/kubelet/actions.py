"""Runs the action of a probe or lifecycle hook against a running container."""

import asyncio
import contextlib
import os
import re
import signal
import socket
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass

from lagproof.kube import Container, HTTPGetAction, LifecycleHandler, Probe
from lagproof.kubelet import grpc, http
from lagproof.kubelet.config import expand
from lagproof.kubelet.context import NodeContext
from lagproof.kubelet.output import Tail
from lagproof.recording.facts import HookRan
from lagproof.sandbox import Container as Running
from lagproof.sandbox import PodSandbox, StartError

_LOAD_FACTOR = 2  # Under load, a container engine can be this many times slower than usual.
_JITTER = 0.1
_SLEEP = re.compile(
    r"(?:(?:/usr)?/bin/)?(?:(?:ba)?sh -c )?(?:(?:/usr)?/bin/)?sleep (\d+(?:\.\d+)?)s?"
)


class ActionFailed(Exception):
    """A probe or hook did not succeed. The message is masked."""


def plain_sleep(argv: Sequence[str]) -> float | None:
    """If the command only sleeps, for how many seconds. Waiting can then replace running it."""
    found = _SLEEP.fullmatch(" ".join(argv).strip())
    # `sh -c sleep 5`, as four words, runs sleep with no argument.
    well_split = len(argv) == (3 if "-c" in argv else 2)
    return float(found[1]) if found and well_split else None


def needs_exec(hook: LifecycleHandler) -> bool:
    return hook.exec is not None and plain_sleep(hook.exec.command) is None


async def _stays_open(sock: socket.socket, seconds: float) -> None:
    """Detect a refusal behind a port forwarder, which accepts and then closes the connection."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            if not await asyncio.get_running_loop().sock_recv(sock, 1):
                raise ActionFailed("connection refused")


@dataclass(frozen=True)
class Actions:
    node: NodeContext
    spec: Container
    pod: PodSandbox
    running: Running

    async def probe(self, probe: Probe) -> None:
        """Raises `ActionFailed`."""
        try:
            async with asyncio.timeout(probe.timeout_seconds + self.allowance(probe)):
                await self._as_failure(self._probe(probe))
        except TimeoutError:
            raise ActionFailed(f"no answer within {probe.timeout_seconds} s") from None

    async def hook(self, hook: LifecycleHandler) -> bool:
        """Run a hook. Returns False if it is an exec that may not run. Raises `ActionFailed`."""
        if hook.sleep:
            await asyncio.sleep(hook.sleep.seconds)
        elif hook.http_get:  # Any status will do.
            await self._as_failure(self._get(hook.http_get, "kube-lifecycle/1.34"))
        elif not hook.exec:
            raise ActionFailed("Kubernetes accepts a tcpSocket hook, but cannot run one")
        elif self.node.runs_exec:
            await self._as_failure(self._exec(hook.exec.command, kill_if_cancelled=False))
        elif (seconds := plain_sleep(hook.exec.command)) is not None:
            await asyncio.sleep(seconds)
        else:
            return False
        return True

    def allowance(self, action: LifecycleHandler | Probe) -> float:
        """Seconds to add to the action's timeout, so that a slow engine does not make it fail."""
        if action.exec:
            return _LOAD_FACTOR * self.running.delays.exec
        return self._confirm_open_for if action.tcp_socket else 0

    @property
    def _confirm_open_for(self) -> float:
        """For how long a connection must stay open, to show that the pod has taken it."""
        engine = self.node.engine
        return _LOAD_FACTOR * engine.refusal_time + _JITTER if engine and engine.published else 0

    def overhead(self, hook: LifecycleHandler, ran: HookRan) -> float:
        """How many seconds of a hook's run time were added by the container engine."""
        took, usual = ran.at - ran.began, self.running.delays.exec
        if not (hook.exec and usual):
            return 0
        if ran.result == "overran":
            return self.allowance(hook)
        if (seconds := plain_sleep(hook.exec.command)) is None:
            return min(took, usual)
        return took - seconds if ran.result == "ok" else took

    async def _as_failure(self, action: Awaitable[object]) -> None:
        try:
            await action
        except ConnectionError as error:
            raise ActionFailed(os.strerror(error.errno or 0).lower()) from None
        except (OSError, StartError) as error:
            raise ActionFailed(self.node.mask(str(error))) from None

    async def _probe(self, probe: Probe) -> None:
        if probe.http_get:
            status = await self._get(probe.http_get, "kube-probe/1.34")
            if status >= 400:
                raise ActionFailed(f"HTTP {status}")
        elif probe.grpc:
            await grpc.check_health(self.pod, probe.grpc)
        elif probe.exec and self.node.runs_exec:
            # The kubelet expands only literal values here, and in a hook none at all.
            literal = {variable.name: variable.value for variable in self.spec.env}
            argv = [expand(word, literal) for word in probe.exec.command]
            await self._exec(argv, kill_if_cancelled=True)
        else:
            # A connect also stands in for an exec that may not run. That happens only in the
            # process sandbox, where any port leads to the pod's one port.
            action = probe.tcp_socket
            with await self.pod.connect(self._port(action.port if action else 1)) as sock:
                if self._confirm_open_for:
                    await _stays_open(sock, self._confirm_open_for)

    async def _get(self, action: HTTPGetAction, agent: str) -> int:
        return await http.get(self.pod, self._port(action.port), action, agent)

    def _port(self, port: int | str) -> int:
        if isinstance(port, int):
            return port
        for declared in self.spec.ports:
            if declared.name == port:
                return declared.container_port
        raise ActionFailed(f"the container has no port named `{port}`")

    async def _exec(self, argv: Sequence[str], *, kill_if_cancelled: bool) -> None:
        output = Tail()
        process = await self.running.exec(argv, output.write)
        try:
            code = await process.wait()
        finally:
            if kill_if_cancelled:
                process.signal(signal.SIGKILL)
        if code:
            text = output.text(self.node.mask, lines=3).strip()
            raise ActionFailed(f"exit code {code}" + (f": {text}" if text else ""))
