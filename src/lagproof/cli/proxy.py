"""`lagproof proxy`."""

import ipaddress
import logging
import re
import socket
from contextlib import suppress
from typing import Any

import click
from click import IntRange

from lagproof.cli.parameters import Number, kubeconfig_options, option
from lagproof.commands.signals import Interrupted, run_until_interrupted
from lagproof.kube import Client, ConfigError, KubeError
from lagproof.proxy import DataplaneError
from lagproof.proxy.program import CannotStart, Settings, serve
from lagproof.runtime import MalformedVersion


def _network(value: str) -> str:
    try:
        return str(ipaddress.IPv4Network(value))
    except ValueError as error:
        raise ValueError(f"{error}. Give one IPv4 range, such as 10.244.0.0/16.") from None


def _node_name(_ctx: object, _param: object, value: str | None) -> str:
    name = (socket.gethostname() if value is None else value).strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", name):
        raise click.BadParameter(f"{name!r} names no node. See `kubectl get nodes`.")
    return name


@click.command("proxy")
@kubeconfig_options("watch")
@option(
    "--min-sync-period SECONDS",
    "The least time from the end of one sync to the next; 0 syncs at once.",
    default=1,
)
@option(
    "--sync-period SECONDS",
    "How often the rules are checked and repaired.",
    default=30,
    type=Number(0.1, 3600),
)
@option(
    "--node-name NAME",
    "This node, for traffic policies and hairpins.  [default: the host's name]",
    callback=_node_name,
)
@option(
    "--cluster-cidr CIDR",
    "The pods' addresses. Any other client of a cluster IP is masqueraded.",
    parse=_network,
)
@option("--metrics-port PORT", "Serve /metrics.", type=IntRange(1, 65535))
@option("--metrics-host ADDRESS", "Where that port listens.", default="127.0.0.1")
@option(
    "--watch-pods",
    "Whose deletions the metrics time: this node's pods, or all.",
    type=click.Choice(["node", "all", "none"]),
    default="node",
)
@option("--keep-rules", "Leave the rules on exit, so that a restart loses nothing.")
def command_line(kubeconfig: str, context: str | None, **settings: Any) -> None:
    """Route Services with nftables, in place of kube-proxy.

    It writes the table `ip lagproof` in the network namespace that it is started in, and needs
    root or CAP_NET_ADMIN there.

    Exit status: 0 after SIGTERM or Ctrl-C, 2 on bad input or no access.
    """
    settings["cluster_cidr"] = settings["cluster_cidr"] or ""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        client = Client.from_kubeconfig(kubeconfig, context)
        with suppress(Interrupted):
            run_until_interrupted(serve(client, Settings(**settings)))
    except (CannotStart, ConfigError, DataplaneError) as error:
        raise click.ClickException(str(error)) from None
    except (KubeError, MalformedVersion) as error:
        raise click.ClickException(f"cannot list Services and EndpointSlices: {error}") from None
