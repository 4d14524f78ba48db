"""Runs `lagproof measure` on a real node, and takes the true lag from the kernel beside it.

The true lag is found with none of lagproof's code: the API server's audit log says when a deletion
came, and `nft monitor` when the rules changed.
"""

import hashlib
import io
import json
import platform
import re
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from harness import ROOT
from harness.real_cluster import cluster, inside

IMAGE = "real-cluster.local/python:1"
AUDIT = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "RequestResponse", "verbs": ["delete"], "resources": [{"resources": ["pods"]}]}
    ],
}
# At each transaction in the kernel: the time, and the pods to which the Service's rules then lead.
WATCHER = r"""
import json, re, subprocess, sys, time
listing, pattern = {
    "iptables": ("iptables-save -t nat", r"lagproof-measure:http -> ([\d.]+)"),
    "nftables": ("nft list table ip kube-proxy", r"goto \S+/lagproof-measure/\S+__([\d.]+)"),
}[sys.argv[1]]
for line in subprocess.Popen(["nft", "monitor"], stdout=subprocess.PIPE, text=True).stdout:
    if line.startswith("# new generation"):
        at = time.time()
        rules = subprocess.check_output(listing.split(), text=True)
        print(json.dumps([at, re.findall(pattern, rules)]), flush=True)
"""


def import_python(node):
    """An image with nothing but Python, so that lagproof's pods run just as they do elsewhere."""
    layer = subprocess.check_output([ROOT / "tools" / "host-image", "python3"])
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {"Env": ["PATH=/usr/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    index = [{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [IMAGE]}]
    files = {"config.json": json.dumps(config).encode(), "layer.tar": layer}
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in (files | {"manifest.json": json.dumps(index).encode()}).items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    command = inside(node, "ctr", "-n", "k8s.io", "images", "import", "-")
    subprocess.run(command, input=buffer.getvalue(), stdout=subprocess.DEVNULL, check=True)


@contextmanager
def node_with_min_sync_period(min_sync_period, mode="iptables", api_flags=""):
    with tempfile.TemporaryDirectory() as folder:
        node, policy = Path(folder, "node"), Path(folder, "audit.json")
        policy.write_text(json.dumps(AUDIT))
        audit = f"--audit-policy-file={policy} --audit-log-path={node}/log/audit.log"
        settings = {
            "REAL_CLUSTER_MIN_SYNC_PERIOD": f"{min_sync_period}s",
            "REAL_CLUSTER_PROXY_MODE": mode,
            "REAL_CLUSTER_API_FLAGS": f"{audit} {api_flags}",
        }
        with cluster(node, "--node", **settings):
            import_python(node)
            yield node


@contextmanager
def running_in_node(node, log, *command):
    """Runs a program in the node. Its children end with the node."""
    with (node / "log" / log).open("w") as output:
        child = subprocess.Popen(inside(node, *command), stdout=output)
    try:
        yield
    finally:
        child.kill()
        child.wait()


def measure_command(node, *options, kubeconfig="kubeconfig"):
    command = [sys.executable, "-m", "lagproof", "measure", "--context", "real", "--yes"]
    return inside(node, *command, "--kubeconfig", node / kubeconfig, "--image", IMAGE, *options)


def measure_with_truth(node, *options, mode="iptables", kubeconfig="kubeconfig"):
    """The profile, and for each round the measured lag and the true one."""
    command = measure_command(node, "--profile", "-", *options, kubeconfig=kubeconfig)
    with running_in_node(node, "rules.log", sys.executable, "-c", WATCHER, mode):
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    measured = map(float, re.findall(r"Round \d+ of \d+: ([\d.]+) s", done.stderr))
    changes = [json.loads(line) for line in (node / "log/rules.log").read_text().splitlines()]
    deletions = {}
    for event in map(json.loads, (node / "log/audit.log").read_text().splitlines()):
        if event["userAgent"] == "lagproof":
            at = datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp()
            deletions[event["responseObject"]["status"]["podIP"]] = at
    true = [
        next(at for at, pods in changes if at > deleted and ip not in pods) - deleted
        for ip, deleted in deletions.items()
    ]
    return json.loads(done.stdout), list(zip(measured, true, strict=True))
