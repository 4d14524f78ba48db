"""Test an operator against an API server, through a proxy that injects faults on demand.

With pytest, ask for the fixture `cluster`. Elsewhere, use `start_cluster`.
"""

from typing import TYPE_CHECKING

__all__ = ["Cluster", "Fault", "ReconcileWarning", "start_cluster"]

if TYPE_CHECKING:
    from lagproof.testing.cluster import Cluster
    from lagproof.testing.faults import Fault
    from lagproof.testing.idle import ReconcileWarning
    from lagproof.testing.servers import start_cluster
else:
    # Import lazily: every pytest run in an environment with lagproof imports this package.
    def __getattr__(name: str) -> object:
        from importlib import import_module

        modules = {
            "Cluster": "lagproof.testing.cluster",
            "Fault": "lagproof.testing.faults",
            "ReconcileWarning": "lagproof.testing.idle",
            "start_cluster": "lagproof.testing.servers",
        }
        if name not in modules:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(modules[name]), name)
