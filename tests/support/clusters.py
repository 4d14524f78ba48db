"""Real clusters that are set up for a comparison of controllers."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from harness.real_cluster import PROGRAMS, cluster, controller_manager

# For servers that live a minute and are not measured: they spend less on garbage and on the disk.
LOW_OVERHEAD = {"GOGC": "300", "ETCD_UNSAFE_NO_FSYNC": "true"}


def require_programs():
    if not os.access(PROGRAMS / "kube-apiserver", os.X_OK):
        # In CI a skip would hide that nothing was compared with Kubernetes.
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("no real Kubernetes here: run `tools/real-cluster install`")


@contextmanager
def paired_servers(folder, names):
    """Two API servers; Kubernetes' controllers run on the second. Yields their kubeconfigs."""
    # Nothing here would lift the taint that a new node gets.
    flags = "--disable-admission-plugins=TaintNodesByCondition --enable-priority-and-fairness=false"
    with ExitStack() as stack:

        def start(name):
            server = cluster(
                folder / name, "--api-only", REAL_CLUSTER_API_FLAGS=flags, **LOW_OVERHEAD
            )
            return stack.enter_context(server)

        with ThreadPoolExecutor() as pool:
            ours, real = pool.map(start, ["ours", "real"])
        with controller_manager(real, names):
            yield ours, real
