"""Kubernetes' workload, EndpointSlice and disruption controllers, on the runtime's public API."""

from collections.abc import Collection

from lagproof.controllers.daemonset.controller import register as register_daemonset
from lagproof.controllers.deployment.controller import register as register_deployment
from lagproof.controllers.disruption.controller import register as register_disruption
from lagproof.controllers.endpointslice.controller import register as register_endpointslice
from lagproof.controllers.job.controller import register as register_job
from lagproof.controllers.replicaset.controller import register as register_replicaset
from lagproof.controllers.statefulset.controller import register as register_statefulset
from lagproof.runtime import Manager

__all__ = ["NAMES", "register"]

_REGISTRARS = {
    "deployment": register_deployment,
    "replicaset": register_replicaset,
    "statefulset": register_statefulset,
    "daemonset": register_daemonset,
    "job": register_job,
    "endpointslice": register_endpointslice,
    "disruption": register_disruption,
}

NAMES = tuple(_REGISTRARS)


def register(
    manager: Manager, names: Collection[str] = NAMES, *, unguarded: Collection[str] = ()
) -> None:
    """Add the named controllers. Those in `unguarded` run with read-your-writes turned off."""
    if unknown := sorted({*names, *unguarded} - {*NAMES}):
        raise ValueError(f"no controller is named {unknown[0]!r}; choose from {', '.join(NAMES)}")
    for name in names:
        _REGISTRARS[name](manager, read_your_writes=name not in unguarded)
