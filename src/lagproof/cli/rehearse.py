"""`lagproof rehearse`."""

from collections.abc import Sequence
from typing import Any, get_args

import click

from lagproof.cli.conclusion import Destinations, html_option, record_option
from lagproof.cli.fixing import Version, fix_option, rehearse_and_conclude, version_option
from lagproof.cli.images import image_options
from lagproof.cli.lag_profile import lag_profile_option
from lagproof.cli.load_options import default_rates, load_options, rate_or_default
from lagproof.cli.parameters import (
    SECONDS,
    Number,
    WithCommand,
    json_option,
    strict_option,
)
from lagproof.cli.targets import Choice, make_targets
from lagproof.load.protocol import HTTP_CLIENTS
from lagproof.recording.facts import EventKind
from lagproof.rehearse import Options
from lagproof.rehearse.options import Dataplane
from lagproof.sandbox import KINDS


@click.command("rehearse", cls=WithCommand)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--lag", default=Options.lag, help="How late the proxy learns of a change.", **SECONDS
)
@click.option(
    "--min-sync-period",
    default=Options.min_sync_period,
    help="The proxy's floor between syncs.",
    **SECONDS,
)
@click.option(
    "--ingress-lag",
    help="Send through an ingress that learns of a change this late.",
    **SECONDS,
)
@lag_profile_option
@click.option(
    "--dataplane",
    type=click.Choice(get_args(Dataplane)),
    default=Options.dataplane,
    show_default=True,
    help="Whether the load looks the proxy's rules up, or they are in the sandbox's kernel.",
)
@click.option(
    "--load-command",
    metavar="'TOOL $URL'",
    help="Run this beside the load, with the Service's or the ingress's address in $URL.",
)
@click.option(
    "--event",
    type=click.Choice(get_args(EventKind)),
    default=Options.event,
    show_default=True,
    help="Restart the workload, or evict the pods of one node.",
)
@load_options
@click.option(
    "--upload-time",
    default=Options.upload_time,
    help="Spread each HTTP body over this long, as a slow upload.",
    **SECONDS,
)
@click.option(
    "--rate",
    type=Number(1, 100_000),
    metavar="N",
    help=f"Requests a second, over all clients.  {default_rates(Options.rate)}",
)
@click.option("--workload", metavar="NAME", help="Which workload, if there are several.")
@click.option("--service", metavar="NAME", help="Which Service, if several select it.")
@click.option("--port", metavar="NAME|NUMBER", help="Which of the Service's ports.")
@click.option("--container", metavar="NAME", help="Which of the pod's containers is the server.")
@click.option(
    "--skip-container",
    "skipped",
    metavar="NAME",
    multiple=True,
    help="Do not run this container or init container. Repeats.",
)
@click.option(
    "--replicas",
    type=click.IntRange(1, 200),
    metavar="N",
    help="How many pods to run.  [default: the manifest's, at most 6]",
)
@click.option(
    "--nodes",
    type=click.IntRange(1, 20),
    metavar="N",
    help="How many nodes, each with its own proxy.  [default: 3; 1 for a Deployment's rollout]",
)
@click.option(
    "--start-timeout",
    default=Options.start_timeout,
    help="How long a pod may take to serve, beyond its probes' delays.",
    **SECONDS,
)
@click.option(
    "--sandbox",
    type=click.Choice(KINDS),
    help="How to run pods.  [default: container, if there is no command to run; else the most "
    "faithful that works]",
)
@click.option(
    "--forward",
    "forwards",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    multiple=True,
    help="Let pods reach this port of the host, as localhost. Repeats.",
)
@click.option(
    "--allow-exec",
    is_flag=True,
    help="In the process sandbox, run exec hooks and probes on this machine.",
)
@image_options
@fix_option
@version_option
@json_option
@html_option
@record_option
@strict_option
def command_line(
    paths: Sequence[str],
    clients: Sequence[Choice],
    requests: list[tuple[str, str]],
    headers: list[tuple[str, str]],
    body: bytes,
    descriptor_set: bytes | None,
    rate: float | None,
    fix: str | None,
    version: Version | None,
    json_file: str | None,
    html: str | None,
    record: str | None,
    strict: bool,
    **chosen: Any,
) -> int:
    """Roll a Deployment, StatefulSet or DaemonSet on this machine, under load.

    PATH is a manifest, a folder of them, or - for standard input. COMMAND stands in for the
    container's command and args. Either runs in the current folder.
    """
    targets = make_targets(clients, requests, headers, body, descriptor_set)
    kinds = list(dict.fromkeys(kind for kind, _ in clients))
    if chosen["upload_time"] and not any(t.body and HTTP_CLIENTS & {*t.clients} for t in targets):
        raise click.UsageError("--upload-time needs --body, and a request such as 'POST /'.")
    rate = rate_or_default(rate, kinds, Options.rate)
    options = Options(clients=kinds, targets=targets, rate=rate, **chosen)
    _refuse_mixtures(options)
    to = Destinations(json=json_file, html=html, record=record)
    return rehearse_and_conclude(paths, options, to, fix=fix, version=version, strict=strict)


def _refuse_mixtures(options: Options) -> None:
    ingress = options.ingress_lag is not None
    if options.event == "drain" and options.nodes == 1:
        raise click.UsageError("A drain needs a node for the pods to move to: give --nodes 2.")
    if ingress and "grpc" in options.clients:
        raise click.UsageError("The ingress speaks no HTTP/2. For gRPC, give its lag as --lag.")
    if options.load_command and not (ingress or options.dataplane == "nftables"):
        raise click.UsageError(
            "--load-command needs an address: give --dataplane nftables or --ingress-lag."
        )
