"""`lagproof verify`."""

import re
import ssl
from collections.abc import Sequence

import click
from rich.console import Console
from rich.text import Text

from lagproof.cli.conclusion import Destinations, html_option, record_option
from lagproof.cli.live import cluster_options, confirm, on_cluster, pod_style
from lagproof.cli.load_options import default_rates, load_options, rate_or_default
from lagproof.cli.parameters import Number, file_bytes, json_option, request_lines, strict_option
from lagproof.cli.targets import Choice, make_targets
from lagproof.diagnose import diagnose
from lagproof.live.access import Destination
from lagproof.live.address import Address, Load
from lagproof.live.verification import Task, Verification, prepare, steps
from lagproof.live.workload import NAME, Rollable, kind_named
from lagproof.load.protocol import HTTP_CLIENTS
from lagproof.recording.recorder import Recorder
from lagproof.report.progress import progress
from lagproof.report.text import printable

_RATE = 100


def _workload(_ctx: object, _param: object, value: str) -> tuple[type[Rollable], str]:
    word, _, name = value.partition("/")
    if not ((kind := kind_named(word)) and NAME.fullmatch(name)):
        raise click.BadParameter("write it as deployment/NAME, statefulset/NAME or daemonset/NAME.")
    return kind, name


def _namespace(_ctx: object, _param: object, value: str | None) -> str | None:
    if value is not None and not NAME.fullmatch(value):
        raise click.BadParameter("a name has only lower-case letters, digits and dashes.")
    return value


def _address(_ctx: object, _param: object, value: str) -> Address:
    try:
        return Address.parse(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _authorities(ctx: object, param: object, value: str | None) -> str | None:
    """Only the certificates: a key in the same file must not travel with them."""
    if (data := file_bytes(ctx, param, value)) is None:
        return None
    found = re.findall(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----", data)
    text = b"\n".join(found).decode()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, ValueError):
        raise click.BadParameter(f"{value} holds no certificate in PEM.") from None
    return text


@click.command("verify")
@click.argument("workload", metavar="KIND/NAME", callback=_workload)
@click.option(
    "--url",
    metavar="URL",
    required=True,
    callback=_address,
    help="Where clients reach it: a Service, ingress or load balancer, but no port-forward.",
)
@click.option(
    "--namespace", "-n", metavar="NAME", callback=_namespace, help="[default: the context's]"
)
@click.option("--watch", is_flag=True, help="Restart nothing: wait for someone else's deploy.")
@click.option(
    "--in-cluster",
    "senders",
    type=click.IntRange(1, 50),
    metavar="N",
    help="Send the load from this many pods, spread over the nodes.",
)
@cluster_options
@load_options
@click.option(
    "--rate",
    type=Number(1, 2000),
    metavar="N",
    help=f"Requests a second, in all.  {default_rates(_RATE)}",
)
@click.option(
    "--timeout",
    type=Number(1, 3600),
    metavar="SECONDS",
    default=Task.timeout,
    show_default=True,
    help="The longest that the load may last.",
)
@click.option(
    "--cacert", metavar="FILE", callback=_authorities, help="Trust these authorities for https."
)
@json_option
@html_option
@record_option
@strict_option
def command_line(
    workload: tuple[type[Rollable], str],
    url: Address,
    namespace: str | None,
    watch: bool,
    senders: int | None,
    context: str,
    kubeconfig: str | None,
    yes: bool,
    image: str,
    pod_template: str | None,
    clients: Sequence[Choice],
    requests: list[tuple[str, str]],
    headers: list[tuple[str, str]],
    body: bytes,
    streams: int,
    descriptor_set: bytes | None,
    expected: Sequence[int],
    rate: float | None,
    timeout: float,
    cacert: str | None,
    json_file: str | None,
    html: str | None,
    record: str | None,
    strict: bool,
) -> int:
    """Roll a workload of a real cluster, under load.

    KIND is deployment, statefulset or daemonset. It is restarted as by `kubectl rollout restart`.
    """
    if url.path and requests:
        raise click.UsageError("Give the path in --url or in --request, but not in both.")
    if url.path:
        requests = request_lines(None, None, (url.path,))
    targets = make_targets(clients, requests, headers, body, descriptor_set)
    kinds = list(dict.fromkeys(kind for kind, _ in clients))
    rate = rate_or_default(rate, kinds, _RATE)
    load = Load(url, targets, kinds, rate, expected, streams, cacert, senders or 0)
    _refuse_mixtures(load, pod_template)
    to = Destinations(json=json_file, html=html, record=record)
    to.check(filter(None, (kubeconfig, pod_template)))
    where = Destination(context, kubeconfig)
    task = Task(context, *workload, namespace, load, watch, timeout, pod_style(image, pod_template))
    subject = on_cluster(where, lambda client: prepare(client, task))
    confirm(where, steps(task, subject), yes=yes)
    recorder, console = Recorder(), Console(stderr=True)

    def tell(words: str) -> None:
        console.print(Text(printable(words)), soft_wrap=True)

    with progress(console) as listener:
        recorder.listen(listener)
        on_cluster(where, lambda client: Verification(client, task, subject, recorder, tell).run())
    to.keep(recorder.facts)
    return to.report(diagnose(recorder.facts, strict=strict))


def _refuse_mixtures(load: Load, pod_template: str | None) -> None:
    if load.senders and not {*load.clients} <= HTTP_CLIENTS:
        raise click.UsageError("--in-cluster has only the fresh, keepalive and blind clients.")
    if load.senders and load.address.is_local:
        raise click.UsageError("In a pod, this --url is the pod itself. Give the Service's.")
    if pod_template and not load.senders:
        raise click.UsageError("--pod-template needs --in-cluster.")
    if load.authorities and not load.tls_name:
        raise click.UsageError("--cacert needs an https --url.")
