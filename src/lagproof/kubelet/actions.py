"""Runs the action of a probe or lifecycle hook against a running container."""

import asyncio
import contextlib
import errno
import ipaddress
import os
import re
import signal
import socket
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass

from lagproof.kube import Container, HTTPGetAction, LifecycleHandler, Pod, Probe
from lagproof.kubelet import grpc, http, side_effects
from lagproof.kubelet.config import expand
from lagproof.kubelet.context import NodeContext
from lagproof.kubelet.output import Tail
from lagproof.recording.facts import HookRan
from lagproof.sandbox import Container as Running
from lagproof.sandbox import ContainerSpec, PodSandbox, StartError

_LOAD_FACTOR = 2  # Under load, a container engine can be this many times slower than usual.
_JITTER = 0.1  # Seconds added for scheduling noise.
_SLEEP = re.compile(
    r"(?:(?:/usr)?/bin/)?(?:(?:ba)?sh -c )?(?:(?:/usr)?/bin/)?sleep (\d+(?:\.\d+)?)s?"
)


class ActionFailed(Exception):
    """A probe or hook did not succeed. The message is masked."""


class ActionError(ActionFailed):
    """It could not even be tried. That fails a hook, but the kubelet discards such a probe."""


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


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower().rstrip(".") == "localhost"
    return address.is_loopback or address.is_unspecified


@dataclass(frozen=True)
class Actions:
    node: NodeContext
    spec: Container
    pod: PodSandbox
    running: Running
    manifest: Pod
    process: ContainerSpec

    async def probe(self, probe: Probe) -> None:
        """Raises `ActionFailed`."""
        try:
            async with asyncio.timeout(probe.timeout_seconds + self.allowance(probe)):
                await self._as_failure(self._probe(probe))
        except TimeoutError:
            raise ActionFailed(f"no answer within {probe.timeout_seconds} s") from None

    async def hook(self, hook: LifecycleHandler) -> bool:
        """Run a hook. Returns False if it could not be run here. Raises `ActionFailed`."""
        if hook.sleep:
            await asyncio.sleep(hook.sleep.seconds)
        elif hook.http_get:  # Any status will do.
            if not self._may_dial(hook.http_get.host):
                return False
            await self._as_failure(self._get(hook.http_get, is_hook=True))
        elif not hook.exec:
            raise ActionFailed("Kubernetes accepts a tcpSocket hook, but cannot run one")
        elif self.node.runs_exec:
            await self._as_failure(self._exec(hook.exec.command, is_hook=True))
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

    def note_side_effect(self, what: str, cause: str | None) -> None:
        if cause and self.node.sandbox.kind == "namespaces":
            reason = f"container `{self.spec.name}` {what}, perhaps only because {cause}"
            uid = self.manifest.metadata.uid
            self.node.inconclusive("sandbox-side-effect", reason, side_effects.REMEDY, uid)

    async def _as_failure(self, action: Awaitable[object]) -> None:
        try:
            await action
        except ConnectionError as error:
            raise ActionFailed(os.strerror(error.errno or 0).lower()) from None
        except StartError as error:
            raise ActionError(self.node.mask(str(error))) from None
        except OSError as error:
            raise ActionFailed(self.node.mask(str(error))) from None

    async def _probe(self, probe: Probe) -> None:
        if (dialled := probe.http_get or probe.tcp_socket) and not self._may_dial(dialled.host):
            return
        if probe.http_get:
            status = await self._get(probe.http_get, is_hook=False)
            if status >= 400:
                raise ActionFailed(f"HTTP {status}")
        elif probe.grpc:
            await grpc.check_health(self.pod, probe.grpc)
        elif probe.exec and self.node.runs_exec:
            # The kubelet expands only literal values here, and in a hook none at all.
            literal = {variable.name: variable.value for variable in self.spec.env}
            argv = [expand(word, literal) for word in probe.exec.command]
            await self._exec(argv, is_hook=False)
        else:
            # A connect also stands in for an exec that may not run. That happens only in the
            # process sandbox, where any port leads to the pod's one port.
            action = probe.tcp_socket
            host, port = (action.host, self._port(action.port)) if action else ("", 1)
            with await self._connect(host, port) as sock:
                if self._confirm_open_for:
                    await _stays_open(sock, self._confirm_open_for)

    async def _get(self, action: HTTPGetAction, *, is_hook: bool) -> int:
        async def connect(port: int) -> socket.socket:
            return await self._connect(action.host, port)

        send = http.get_for_hook if is_hook else http.get
        return await send(connect, action.host or self.pod.ip, self._port(action.port), action)

    def _may_dial(self, host: str) -> bool:
        """Nothing outside the sandbox is ever contacted."""
        if not host or _is_local(host):
            return True
        self.node.inconclusive(
            "host-not-dialled",
            f"a probe or hook of container `{self.spec.name}` goes to the host "
            f"`{self.node.mask(host)}`, which a rehearsal does not contact",
            "If it is meant for the pod, remove `host`, and set a Host header in httpHeaders.",
            self.manifest.metadata.uid,
        )
        return False

    async def _connect(self, host: str, port: int) -> socket.socket:
        """The kubelet dials from the node, so a `host` of localhost is the node and not the pod."""
        if not host:
            return await self.pod.connect(port)
        spec = self.manifest.spec
        if spec.host_network:
            return await self.pod.connect(port, loopback=True)
        for container in (*spec.containers, *spec.sidecars):
            for declared in container.ports:
                if declared.host_port == port:
                    return await self.pod.connect(declared.container_port)
        raise OSError(
            f"{os.strerror(errno.ECONNREFUSED).lower()}: `{host}` is the node, not the pod"
        )

    def _port(self, port: int | str) -> int:
        if isinstance(port, int):
            return port
        for declared in self.spec.ports:
            if declared.name == port:
                return declared.container_port
        raise ActionError(f"the container has no port named `{port}`")

    async def _exec(self, argv: Sequence[str], *, is_hook: bool) -> None:
        output = Tail()
        process = await self.running.exec(argv, output.write)
        try:
            code = await process.wait()
        finally:
            if not is_hook:  # A hook that overruns is left running.
                process.signal(signal.SIGKILL)
        if code:
            text = output.text(self.node.mask, lines=3).strip()
            if is_hook:
                cause = side_effects.of_failure(self.process, code, text)
                self.note_side_effect("had a hook fail", cause)
            raise ActionFailed(f"exit code {code}" + (f": {text}" if text else ""))
