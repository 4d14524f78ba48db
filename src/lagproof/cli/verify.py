"""`lagproof verify`."""

import re
import ssl
from dataclasses import replace
from typing import Any

import click
from click import IntRange

from lagproof.cli.cluster_options import cluster_options, namespace_name
from lagproof.cli.commands import STATUS
from lagproof.cli.load_options import default_rates, load_options, request_line
from lagproof.cli.parameters import Number, file_bytes, option, run_outputs, take
from lagproof.commands import verify
from lagproof.commands.real_cluster import RealCluster
from lagproof.commands.reporting import Reporting
from lagproof.commands.targets import LoadOptions, make_targets
from lagproof.live.address import Address, Load
from lagproof.live.verification import VerifyOptions
from lagproof.live.workload import NAME, kind_named
from lagproof.rollout import Rollable

_DEFAULT_RATE = 100


def _workload(_ctx: object, _param: object, value: str) -> tuple[type[Rollable], str]:
    word, _, name = value.partition("/")
    if not ((kind := kind_named(word)) and NAME.fullmatch(name)):
        raise click.BadParameter("write it as deployment/NAME, statefulset/NAME or daemonset/NAME.")
    return kind, name


def _authorities(value: str) -> str:
    """Only the certificates: a key in the same file must not travel with them."""
    data = file_bytes(value)
    found = re.findall(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----", data)
    text = b"\n".join(found).decode()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, ValueError):
        raise ValueError(f"{value} holds no certificate in PEM.") from None
    return text


@click.command("verify")
@click.argument("workload", metavar="KIND/NAME", callback=_workload)
@option(
    "--url URL",
    "Where clients reach it: a Service, ingress or load balancer, but no port-forward.",
    required=True,
    parse=Address.parse,
)
@option("--namespace NAME", "[default: the context's]", "-n", parse=namespace_name)
@option("--watch", "Restart nothing: wait for someone else's deploy.")
@option(
    "--in-cluster N",
    "Send the load from this many pods, spread over the nodes.",
    "senders",
    type=IntRange(1, 50),
)
@cluster_options
@load_options
@option(
    "--rate N", f"Requests a second, in all.  {default_rates(_DEFAULT_RATE)}", type=Number(1, 2000)
)
@option(
    "--timeout SECONDS",
    "The longest that the load may last.",
    type=Number(1, 3600),
    default=VerifyOptions.timeout,
)
@option("--cacert FILE", "Trust these authorities for https.", "authorities", parse=_authorities)
@run_outputs
def command_line(workload: tuple[type[Rollable], str], url: Address, **given: Any) -> int:
    """Roll a workload of a real cluster, under load.

    KIND is deployment, statefulset or daemonset. It is restarted as by `kubectl rollout restart`.
    """
    cluster, chosen = take(RealCluster, given), take(LoadOptions, given)
    if url.path and chosen.requests:
        raise click.UsageError("Give the path in --url or in --request, but not in both.")
    if url.path:
        chosen = replace(chosen, requests=[request_line(url.path)])
    given |= {"address": url, "targets": make_targets(chosen), "senders": given["senders"] or 0}
    given |= {"clients": chosen.kinds, "rate": chosen.rate_or(_DEFAULT_RATE)}
    load, reporting = take(Load, given), take(Reporting, given)
    options = VerifyOptions(
        cluster.context, *workload, load=load, style=cluster.pod_style(), **given
    )
    return STATUS[verify.run(cluster, options, reporting)]
