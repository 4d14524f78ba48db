"""`lagproof measure`."""

import re
import shlex
from typing import Any
from urllib.parse import urlsplit

import click

from lagproof.cli import outputs
from lagproof.cli.commands import STATUS
from lagproof.cli.live import cluster_options, confirm, on_cluster, pod_style, warn
from lagproof.cli.parameters import Number
from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.live.access import Destination
from lagproof.live.measurement import measure
from lagproof.live.probe_resources import SERVICE, MeasureOptions, plan
from lagproof.live.profile_text import to_text
from lagproof.report.text import printable


def _url(_ctx: object, _param: object, value: str | None) -> str | None:
    if value is None:
        return None
    try:
        parts = urlsplit(value)
        host = (parts.hostname or "").encode("idna")
        if parts.scheme in ("http", "https") and host and parts.port != 0 and value.isprintable():
            return value
    except ValueError:
        pass
    raise click.BadParameter("write it as http://HOST/PATH or https://HOST/PATH.")


def _namespace(_ctx: object, _param: object, value: str | None) -> str | None:
    if value is not None and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", value):
        raise click.BadParameter("a namespace's name has small letters, digits and hyphens.")
    return value


@click.command("measure")
@cluster_options
@click.option(
    "--profile",
    "profile_file",
    metavar="FILE",
    default="lag-profile.json",
    show_default=True,
    help="Save the result here, for `rehearse --lag-profile`; - is standard output.",
)
@click.option(
    "--url",
    metavar="URL",
    callback=_url,
    help=f"Also measure through this ingress or load balancer, which leads to Service {SERVICE}.",
)
@click.option(
    "--namespace",
    metavar="NAME",
    callback=_namespace,
    help="Work in this one, which exists.  [default: a new one]",
)
@click.option(
    "--nodes",
    type=click.IntRange(1, 1000),
    metavar="N",
    default=MeasureOptions.nodes,
    show_default=True,
    help="Probe from at most this many nodes, picked at random.",
)
@click.option(
    "--rounds",
    type=click.IntRange(3, 50),
    metavar="N",
    default=MeasureOptions.rounds,
    show_default=True,
    help="How many responders to delete.",
)
@click.option(
    "--timeout",
    type=Number(1, 900),
    metavar="SECONDS",
    default=MeasureOptions.timeout,
    show_default=True,
    help="How long the pods may take to start, and the routes to follow a change.",
)
def command_line(
    context: str,
    kubeconfig: str | None,
    yes: bool,
    image: str,
    pod_template: str | None,
    profile_file: str,
    **chosen: Any,
) -> int:
    """Measure how long a real cluster's routes lead to a deleted pod.

    It runs small pods of its own, and touches no others.
    """
    outputs.check({"--profile": profile_file}, filter(None, (kubeconfig, pod_template)))
    where = Destination(context, kubeconfig)
    options = MeasureOptions(style=pod_style(image, pod_template), **chosen)
    stage = on_cluster(where, lambda client: plan(client, options))
    to_file = profile_file != "-"
    confirm(where, stage.steps() + [f"write {profile_file}"] * to_file, yes=yes)
    try:
        profile = on_cluster(where, lambda client: measure(client, stage, context, warn))
    except Inconclusive as doubt:
        warn(f"\nINCONCLUSIVE  {doubt.reason}.\n  {doubt.remedy} No profile was saved.")
        return STATUS["inconclusive"]
    click.echo(printable(f"\n{to_text(profile)}"), err=not to_file)
    outputs.write(profile_file, profile.to_json())
    if to_file:
        click.echo(
            printable(f"Next: lagproof rehearse PATH --lag-profile {shlex.quote(profile_file)}")
        )
    return STATUS["pass"]
