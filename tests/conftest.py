import os
import signal
from contextlib import contextmanager

import pytest
from hypothesis import settings

from harness.real_cluster import cluster
from tests.support.clusters import require_programs

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No test may use the developer's own Docker or Podman: see tests/support/engines.py.
os.environ["LAGPROOF_ENGINE"] = "none"

# A shell's background job ignores Ctrl-C, and so would every program that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def real_cluster(folder, mode):
    require_programs()
    with cluster(folder, mode) as kubeconfig:
        yield kubeconfig


@pytest.fixture(scope="session")
def real_api_kubeconfig(tmp_path_factory):
    """A real kube-apiserver with no controllers."""
    with real_cluster(tmp_path_factory.mktemp("api"), "--api-only") as kubeconfig:
        yield kubeconfig


@pytest.fixture(scope="session")
def real_control_plane_kubeconfig(tmp_path_factory):
    """A real kube-apiserver with kube-controller-manager and kube-scheduler, but no node."""
    with real_cluster(tmp_path_factory.mktemp("plane"), "--control-plane") as kubeconfig:
        yield kubeconfig
