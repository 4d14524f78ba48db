"""Gated fields count only where the cluster's version, or the user, has the gate on."""

import json
import subprocess

import pytest

from lagproof import manifest
from lagproof.manifest import ManifestError
from lagproof.workload.feature_gates import as_stored
from tests.rehearse.support import deployment, service, sleeping, write

LINUX = {"os": {"name": "linux"}}
QUITS = {"lifecycle": {"stopSignal": "SIGQUIT"}}
SIGNALS_ON = [("ContainerStopSignals", True)]
FILE_KEY = {"name": "A", "valueFrom": {"fileKeyRef": {"volumeName": "v", "path": "p", "key": "k"}}}
RULES = [{"action": "Restart", "exitCodes": {"operator": "In", "values": [1]}}]


def rolling_two_at_once(kind):
    spec = {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 2}}}
    return deployment(spec=spec | ({"replicas": 3} if kind == "StatefulSet" else {})) | {
        "kind": kind
    }


@pytest.mark.parametrize(("gates", "signal"), [((), "SIGTERM"), (SIGNALS_ON, "SIGQUIT")])
async def test_the_stop_signal_that_is_recorded_is_the_one_that_is_sent(plan_for, gates, signal):
    workload = deployment(pod=LINUX, **QUITS)
    plan = await plan_for(service(), workload, feature_gates=gates)
    assert plan.describe().stop_signal == signal
    assert (plan.container.lifecycle.stop_signal or "SIGTERM") == signal


@pytest.mark.parametrize(
    ("image", "chosen", "signal"),
    [
        ("nginx:1.27", {}, "SIGQUIT"),
        ("shop/nginx", {}, "SIGTERM"),
        ("nginx", {"command": ["serve"]}, "SIGTERM"),
    ],
)
async def test_an_official_images_stop_signal_is_sent_without_the_image(
    plan_for, image, chosen, signal
):
    plan = await plan_for(service(), deployment(image=image), **chosen)
    assert plan.describe().stop_signal == signal


async def test_a_stop_signal_needs_the_pods_operating_system(plan_for):
    with pytest.raises(ManifestError, match=r"app\.yaml:\d+"):
        await plan_for(service(), deployment(**QUITS), feature_gates=SIGNALS_ON)


@pytest.mark.parametrize(
    ("kind", "version", "limit", "notes"),
    [
        ("StatefulSet", None, 2, 1),
        ("StatefulSet", (1, 34), None, 1),
        ("StatefulSet", (1, 35), 2, 1),
        ("StatefulSet", (1, 36), None, 1),
        ("StatefulSet", (1, 37), 2, 0),
        ("DaemonSet", (1, 34), 2, 0),
    ],
)
async def test_max_unavailable_follows_the_version(plan_for, kind, version, limit, notes):
    plan = await plan_for(service(), rolling_two_at_once(kind), kubernetes_version=version)
    assert plan.workload.spec.update_strategy.rolling_update.max_unavailable == limit
    assert len(plan.selection.gate_notes) == notes


async def test_a_sleep_is_dropped_before_1_30_and_one_of_0_is_refused_before_1_33(plan_for):
    async def hook(seconds, minor):
        workload = deployment(lifecycle=sleeping(seconds))
        plan = await plan_for(service(), workload, kubernetes_version=(1, minor))
        return plan.container.lifecycle.pre_stop

    assert await hook(5, 29) is None
    assert (await hook(5, 30)).sleep.seconds == 5
    assert (await hook(0, 33)).sleep.seconds == 0
    with pytest.raises(ManifestError, match="--feature-gate PodLifecycleSleepActionAllowZero"):
        await hook(0, 32)


def test_dropping_a_field_leaves_the_users_document_alone(tmp_path):
    [document] = manifest.read([str(write(tmp_path, deployment(**QUITS)))])
    stored, _ = as_stored(document, None, {})
    at = ("spec", "template", "spec", "containers", 0, "lifecycle", "stopSignal")
    assert (document.get(*at), stored.get(*at)) == ("SIGQUIT", None)


@pytest.mark.parametrize(
    ("workload", "field"),
    [
        (deployment(pod=LINUX, **QUITS), "stopSignal"),
        (deployment(lifecycle=sleeping(0)), "sleep"),
        (deployment(restartPolicy="Never", restartPolicyRules=RULES), "Never"),
        (deployment(restartPolicy="Never", restartPolicyRules=RULES), "restartPolicyRules"),
        (deployment(pod={"hostnameOverride": "x"}), "hostnameOverride"),
        (deployment(pod={"resources": {"limits": {"memory": "1Gi"}}}), "1Gi"),
        (
            deployment(pod={"volumes": [{"name": "v", "emptyDir": {}}]}, env=[FILE_KEY]),
            "fileKeyRef",
        ),
        (rolling_two_at_once("StatefulSet"), "maxUnavailable"),
    ],
)
def test_a_field_is_kept_dropped_or_refused_as_by_the_real_server(
    real_api_kubeconfig, tmp_path, workload, field
):
    kubectl, path = ["kubectl", f"--kubeconfig={real_api_kubeconfig}"], write(tmp_path, workload)
    minor = json.loads(subprocess.check_output([*kubectl, "get", "--raw", "/version"]))["minor"]
    create = [*kubectl, "create", "--dry-run=server", "-o", "json", "-f", path]
    real = subprocess.run(create, capture_output=True, text=True)
    try:
        stored, _ = as_stored(manifest.read([str(path)])[0], (1, int(minor)), {})
        kept = f'"{field}"' in json.dumps(stored.data)
    except ManifestError:
        kept = None
    assert kept == (None if real.returncode else f'"{field}"' in real.stdout), real.stderr
