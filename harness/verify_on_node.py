"""Deploys a case on a real node, and runs `lagproof verify` on it."""

import json
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager

import yaml

from harness.cases import CASES
from harness.real_cluster import inside
from harness.real_rollout import on_the_host_image

# The node has no registry, so lagproof's pods run the host's Python, as the cases do.
HOST_PYTHON = {
    "spec": {
        "containers": [
            {
                "name": "lagproof",
                "image": "real-cluster.local/host:1",
                "volumeMounts": [{"name": "usr", "mountPath": "/usr", "readOnly": True}],
            }
        ],
        "volumes": [{"name": "usr", "hostPath": {"path": "/usr"}}],
    }
}


def kubectl(node, namespace, *arguments, text=None):
    command = inside(node, "kubectl", "--namespace", namespace, *arguments)
    return subprocess.check_output(command, input=text, text=True)


@contextmanager
def deployed(node, case):
    """Yields the case's namespace and the URL of its Service."""
    namespace = f"case-{uuid.uuid4().hex[:8]}"
    documents = on_the_host_image(CASES / f"{case}.yaml", namespace)
    for document in documents:
        if document["kind"] == "Deployment":  # Or, on a busy node, the load's pods would starve it.
            server = document["spec"]["template"]["spec"]["containers"][0]
            server["resources"] = {"requests": {"cpu": "100m"}}
    kubectl(node, namespace, "create", "namespace", namespace)
    try:
        kubectl(node, namespace, "apply", "-f", "-", text=yaml.safe_dump_all(documents))
        kubectl(node, namespace, "rollout", "status", "deployment/web", "--timeout=120s")
        ip = kubectl(node, namespace, "get", "service", "web", "-o", "jsonpath={.spec.clusterIP}")
        yield namespace, f"http://{ip}"
    finally:
        kubectl(node, namespace, "delete", "deployment,service", "--all", "--wait=false")
        kubectl(node, namespace, "delete", "pods", "--all", "--grace-period=1", "--wait=false")


def verify(node, namespace, url, *options, in_cluster=False):
    """The JSON report. lagproof runs on the node's network, which alone reaches its Services."""
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as template:
        yaml.safe_dump(HOST_PYTHON, template)
        command = inside(node, sys.executable, "-m", "lagproof", "verify")
        command += ["deployment/web", "--context", "real", "--kubeconfig", f"{node}/kubeconfig"]
        command += ["--namespace", namespace, "--url", url, "--yes", "--json", "-", *options]
        if in_cluster:
            command += ["--in-cluster", "2", "--pod-template", template.name]
        done = subprocess.run(command, capture_output=True, text=True)
    return json.loads(done.stdout) if done.stdout else sys.exit(done.stderr)
