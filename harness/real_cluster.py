"""Starts real Kubernetes with tools/real-cluster, and runs programs in it."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from harness import ROOT

REAL_CLUSTER = ROOT / "tools" / "real-cluster"
PROGRAMS = Path(os.environ.get("REAL_CLUSTER_TOOLS", Path.home() / ".cache/real-cluster")) / "bin"


@contextmanager
def cluster(folder, mode, **settings):
    """Yields the kubeconfig. `settings` are the variables that `tools/real-cluster` reads."""
    try:
        command = [REAL_CLUSTER, "up", folder, mode]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | settings)
        yield folder / "kubeconfig"
    finally:
        subprocess.run([REAL_CLUSTER, "down", folder], check=True)
        shutil.rmtree(folder)


@contextmanager
def real_node(**settings):
    """A cluster with a kubelet and kube-proxy, in a temporary folder. Yields the folder."""
    with cluster(Path(tempfile.mkdtemp(prefix="lagproof-node-")), "--node", **settings) as config:
        yield config.parent


def inside(node, *command):
    """The command line that runs `command` in the node's namespaces."""
    return [REAL_CLUSTER, "exec", node, *map(str, command)]


@contextmanager
def process(command, log):
    with log.open("wb") as output:
        child = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        yield child
    finally:
        child.kill()
        child.wait()


def controller_manager(kubeconfig, names, *flags):
    """kube-controller-manager with only these controllers, and no limit on its requests."""
    command = [
        PROGRAMS / "kube-controller-manager",
        f"--kubeconfig={kubeconfig}",
        f"--controllers={','.join(names)}",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=5000",
        "--kube-api-burst=5000",
        *flags,
    ]
    return process(command, kubeconfig.parent / "log" / "kube-controller-manager.log")
