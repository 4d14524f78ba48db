"""`lagproof measure`."""

from typing import Any
from urllib.parse import urlsplit

import click
from click import IntRange

from lagproof.cli.cluster_options import cluster_options, namespace_name
from lagproof.cli.commands import STATUS
from lagproof.cli.parameters import Number, option, take
from lagproof.commands import measure
from lagproof.commands.real_cluster import RealCluster
from lagproof.live.probe_resources import SERVICE, MeasureOptions


def _url(value: str) -> str:
    try:
        parts = urlsplit(value)
        host = (parts.hostname or "").encode("idna")
        if parts.scheme in ("http", "https") and host and parts.port != 0 and value.isprintable():
            return value
    except ValueError:
        pass
    raise ValueError("write it as http://HOST/PATH or https://HOST/PATH.")


@click.command("measure")
@cluster_options
@option(
    "--profile FILE",
    "Save the result here, for `rehearse --lag-profile`; - is standard output.",
    "profile_file",
    default="lag-profile.json",
)
@option(
    "--url URL",
    f"Also measure through this ingress or load balancer, which leads to Service {SERVICE}.",
    parse=_url,
)
@option(
    "--namespace NAME",
    "Work in this one, which exists.  [default: a new one]",
    parse=namespace_name,
)
@option(
    "--nodes N",
    "Probe from at most this many nodes, picked at random.",
    type=IntRange(1, 1000),
    default=MeasureOptions.nodes,
)
@option(
    "--rounds N",
    "How many responders to delete.",
    type=IntRange(3, 50),
    default=MeasureOptions.rounds,
)
@option(
    "--timeout SECONDS",
    "How long the pods may take to start, and the routes to follow a change.",
    type=Number(1, 900),
    default=MeasureOptions.timeout,
)
def command_line(profile_file: str, **given: Any) -> int:
    """Measure how long a real cluster's routes lead to a deleted pod.

    It runs small pods of its own, and touches no others.
    """
    cluster = take(RealCluster, given)
    options = MeasureOptions(style=cluster.pod_style(), **given)
    return STATUS[measure.run(cluster, options, profile_file)]
