"""`lagproof controllers`: runs the controllers against a real API server."""

import asyncio
import logging
from collections.abc import Collection, Mapping

from lagproof import controllers
from lagproof.kube import Client, ConfigError, KubeError, Pod
from lagproof.runtime import LeaderElection, Manager

# Kubernetes' feature gates, each with the controller whose read-your-writes it turns on.
GATES = {
    f"StaleControllerConsistency{kind}": kind.lower()
    for kind in ("ReplicaSet", "StatefulSet", "DaemonSet", "Job")
}

_FIRST_ANSWER_SECONDS = 15


def manager_for(
    names: Collection[str], gates: Mapping[str, bool], election: LeaderElection | None
) -> Manager:
    manager = Manager(leader_election=election)
    unguarded = [GATES[gate] for gate, on in gates.items() if not on and GATES[gate] in names]
    controllers.register(manager, names, unguarded=unguarded)
    return manager


def log_refusals_briefly() -> None:
    """Log an API error, such as an exceeded quota, as one line. It is not a bug in lagproof."""

    def drop_traceback(record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(error := record.exc_info[1], KubeError):
            record.msg, record.args = "%s: %s", (record.getMessage(), error)
            record.exc_info = None
        return True

    logging.getLogger("lagproof.runtime.controller").addFilter(drop_traceback)


async def check_access(kubeconfig: str, context: str | None) -> None:
    """Raise `ConfigError` if pods cannot be listed, since an informer would retry for ever."""
    async with Client.from_kubeconfig(kubeconfig, context) as client:
        try:
            async with asyncio.timeout(_FIRST_ANSWER_SECONDS):
                await anext(client.pages(Pod, page_size=1))  # Every controller watches pods.
        except (KubeError, TimeoutError) as error:
            raise ConfigError(
                f"{kubeconfig}: cannot list pods: {str(error) or 'the server does not answer'}\n"
                "Check that the cluster is up, and that this user may list pods in all namespaces."
            ) from None
