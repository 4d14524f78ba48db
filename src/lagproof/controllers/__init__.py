"""Kubernetes' workload, EndpointSlice and disruption controllers, on the runtime's public API."""

from collections.abc import Collection

from lagproof.controllers.daemonset import controller as daemonset
from lagproof.controllers.deployment import controller as deployment
from lagproof.controllers.disruption import controller as disruption
from lagproof.controllers.endpointslice import controller as endpointslice
from lagproof.controllers.job import controller as job
from lagproof.controllers.replicaset import controller as replicaset
from lagproof.controllers.statefulset import controller as statefulset
from lagproof.runtime import Manager

__all__ = ["NAMES", "register"]

_REGISTRARS = {
    "deployment": deployment.register,
    "replicaset": replicaset.register,
    "statefulset": statefulset.register,
    "daemonset": daemonset.register,
    "job": job.register,
    "endpointslice": endpointslice.register,
    "disruption": disruption.register,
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
