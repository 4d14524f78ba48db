"""`lagproof controllers`."""

import asyncio
import gc
import re
from collections.abc import Iterable
from ipaddress import ip_address
from typing import Any

import click
from click import IntRange

from lagproof.cli.parameters import kubeconfig_options, option
from lagproof.controllers import NAMES, program
from lagproof.kube import ConfigError
from lagproof.runtime import LeaderElection

_LEASE = "kube-system/lagproof-controllers"
_LEASE_FORM = re.compile(r"(?P<namespace>[a-z0-9][a-z0-9-]*)/(?P<name>[a-z0-9][a-z0-9.-]*)")


def _items(values: Iterable[str]) -> list[str]:
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def _names(ctx: click.Context, _: click.Parameter, values: tuple[str, ...]) -> list[str]:
    names = list(dict.fromkeys(_items(values))) if values else list(NAMES)
    unknown = [name for name in names if name not in NAMES]
    if unknown or not names:
        problem = f"no controller is named {unknown[0]!r}" if unknown else "the list is empty"
        raise click.BadParameter(f"{problem}; choose from {', '.join(NAMES)}")
    return names


def _gates(ctx: click.Context, _: click.Parameter, values: tuple[str, ...]) -> dict[str, bool]:
    gates = {}
    for item in _items(values):
        name, _equals, setting = (part.strip() for part in item.partition("="))
        if name not in program.GATES:
            choices = ", ".join(program.GATES)
            raise click.BadParameter(f"no gate is named {name!r}; choose from {choices}")
        if setting.lower() not in ("true", "false"):
            raise click.BadParameter(f"write {name}=true or {name}=false")
        gates[name] = setting.lower() == "true"
    return gates


def _election(leader_elect: bool, lease: str | None) -> LeaderElection | None:
    if not leader_elect:
        if lease is not None:
            raise click.UsageError("--lease has no effect without --leader-elect; give both")
        return None
    found = _LEASE_FORM.fullmatch(_LEASE if lease is None else lease)
    if found is None:
        raise click.BadParameter(f"write NAMESPACE/NAME, as in {_LEASE}", param_hint="'--lease'")
    return LeaderElection(found["name"], found["namespace"])


@click.command("controllers")
@kubeconfig_options("act on")
@option(
    "--controllers NAME,...",
    f"Which to run, of {', '.join(NAMES)}.  [default: all]",
    "names",
    multiple=True,
    callback=_names,
)
@option(
    "--feature-gates NAME=false,...",
    f"Let a controller act on a stale cache. The gates are {', '.join(program.GATES)}.",
    "gates",
    multiple=True,
    callback=_gates,
)
@option("--metrics-port PORT", "Serve /metrics, /healthz and /readyz.", type=IntRange(1, 65535))
@option("--metrics-host ADDRESS", "Where that port listens.", type=ip_address, default="127.0.0.1")
@option("--leader-elect", "Act only while holding a Lease.")
@option("--lease NAMESPACE/NAME", f"That Lease.  [default: {_LEASE}]")
def command_line(kubeconfig: str, context: str | None, **given: Any) -> None:
    """Run workload controllers against a real API server.

    They create and delete pods in every namespace. Switch the same ones off in
    kube-controller-manager first, as in --controllers='*,-replicaset'.

    Exit status: 0 after SIGTERM or Ctrl-C, 1 on a failure, 2 on bad input or no access.
    """
    election = _election(given["leader_elect"], given["lease"])
    manager = program.manager_for(given["names"], given["gates"], election)
    try:
        asyncio.run(program.check_access(kubeconfig, context))
    except ConfigError as error:
        raise click.ClickException(str(error)) from None
    program.log_refusals_briefly()
    gc.freeze()  # Imported modules live until exit, so garbage collection can skip them.
    host = str(given["metrics_host"])
    manager.run(kubeconfig, context=context, port=given["metrics_port"], host=host)
