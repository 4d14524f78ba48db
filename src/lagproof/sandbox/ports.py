"""Loopback ports for pods that share the host's network."""

import errno
import random
import socket
from collections.abc import Iterator
from pathlib import Path

from .base import SandboxError

# Below the ephemeral ranges of Linux and macOS, and below Kubernetes' node ports.
_PORTS = range(20000, 30000)
_IANA_EPHEMERAL = range(49152, 65536)


def candidates(ephemeral: range) -> list[int]:
    """Ports to try, in order. Those that the kernel may give to a client come last.

    A client that got a pod's port would block the pod, or connect to itself.
    """
    first = random.SystemRandom().choice(_PORTS)
    ports = [*range(first, _PORTS.stop), *range(_PORTS.start, first)]
    # Within the ephemeral range, Linux first gives out ports with the parity of its first port.
    return sorted(ports, key=lambda p: (p in ephemeral, p in ephemeral[::2]))


class Ports:
    """Allocates each port once, and none that another lagproof on this machine has allocated."""

    def __init__(self) -> None:
        self._candidates: Iterator[int] = iter(candidates(ephemeral_range()))
        self._locks: list[socket.socket] = []

    def take(self) -> int:
        for port in self._candidates:
            try:
                if _is_free(port):
                    self._locks.append(_lock(port))
                    return port
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise SandboxError(f"Cannot find a port for a pod: {error}.") from error
        raise SandboxError(f"No port from {_PORTS[0]} to {_PORTS[-1]} is free for a pod.")

    def close(self) -> None:
        while self._locks:
            self._locks.pop().close()


def ephemeral_range() -> range:
    try:
        low, high = Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()
    except OSError:
        return _IANA_EPHEMERAL
    return range(int(low), int(high) + 1)


def _is_free(port: int) -> bool:
    for family, host in (
        (socket.AF_INET, "127.0.0.1"),
        (socket.AF_INET, ""),
        (socket.AF_INET6, ""),
    ):
        try:
            with socket.socket(family) as probe:
                probe.bind((host, port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return False
            if family == socket.AF_INET:  # IPv6 may be missing.
                raise
    return True


def _lock(port: int) -> socket.socket:
    """Lock a TCP port against other lagproof runs, by binding a UDP port 10000 lower.

    The TCP port cannot be the lock: it looks free before and after the server holds it.
    """
    lock = socket.socket(type=socket.SOCK_DGRAM)
    try:
        lock.bind(("127.0.0.1", port - len(_PORTS)))
    except OSError:
        lock.close()
        raise
    return lock
