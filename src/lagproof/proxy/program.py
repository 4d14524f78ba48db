"""The proxy as a program of its own, in the network namespace that it is started in."""

import errno
import logging
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server

from lagproof.kube import Client, KubeError, Pod
from lagproof.proxy.deletions import DeletionTimer
from lagproof.proxy.metrics import Metrics
from lagproof.proxy.netlink import Netlink, netfilter_socket
from lagproof.proxy.nftables import Nftables, find_nft
from lagproof.proxy.sync import ServiceProxy
from lagproof.proxy.table import Table
from lagproof.runtime import Informer, background

logger = logging.getLogger("lagproof.proxy")

# An abstract socket's name is unique in its network namespace, so it serves as a lock.
_LOCK_NAME = "\0lagproof-proxy"


class CannotStart(Exception):
    """The proxy cannot start. The message gives the reason and the remedy."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    node_name: str
    cluster_cidr: str
    min_sync_period: float
    sync_period: float
    metrics_host: str
    metrics_port: int | None
    watch_pods: str  # "node", "all" or "none".
    keep_rules: bool


async def serve(client: Client, settings: Settings) -> None:
    """Runs until cancelled."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    metrics = Metrics(registry)
    port, written = settings.metrics_port, False
    server = _metrics_server(registry, settings.metrics_host, port) if port else nullcontext()

    async def log_first_sync(table: Table) -> None:
        nonlocal written
        if not written:
            logger.info("node %s: wrote the rules of %d ports", settings.node_name, len(table))
        written = True

    with _open_netfilter() as netfilter, server:
        dataplane = Nftables(netfilter, cluster_cidr=settings.cluster_cidr)
        proxy = ServiceProxy(
            client,
            log_first_sync,
            min_sync_period=settings.min_sync_period,
            node_name=settings.node_name,
            dataplane=dataplane,
            sync_period=settings.sync_period,
            observer=metrics,
        )
        try:
            async with client, background() as start:
                if port and settings.watch_pods != "none":
                    start(_watch_pods(client, settings, metrics.deletions))
                await proxy.run()
        finally:
            if not settings.keep_rules:
                await dataplane.remove()


async def _watch_pods(client: Client, settings: Settings, deletions: DeletionTimer) -> None:
    fields = f"spec.nodeName={settings.node_name}" if settings.watch_pods == "node" else ""
    pods = Informer(client, Pod, fields=fields)
    pods.subscribe(deletions.pod_changed)
    try:
        await pods.run()
    # kube-proxy's role cannot read pods, and routing does not need them.
    except KubeError as error:
        logger.warning("cannot watch pods, so their deletions are not timed: %s", error)


@contextmanager
def _open_netfilter() -> Iterator[socket.socket]:
    if sys.platform != "linux":
        raise CannotStart("the proxy writes nftables rules, so it needs Linux.")
    if not find_nft():
        raise CannotStart("there is no `nft` program. Install the package nftables.")
    with ExitStack() as stack:
        try:
            netfilter = stack.enter_context(netfilter_socket())
            Netlink(netfilter).generation()
            stack.enter_context(socket.socket(socket.AF_UNIX)).bind(_LOCK_NAME)
        except PermissionError:
            raise CannotStart("changing rules needs root, or CAP_NET_ADMIN.") from None
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise CannotStart("another lagproof proxy runs here. Stop it first.") from None
            raise CannotStart(f"this kernel does not offer nftables: {error}.") from None
        yield netfilter


@contextmanager
def _metrics_server(registry: CollectorRegistry, host: str, port: int) -> Iterator[None]:
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "that is no host name"
        raise CannotStart(
            f"cannot serve metrics on {host}:{port}: {reason}. Choose another address."
        ) from None
    with server:
        try:
            yield
        finally:
            server.shutdown()
