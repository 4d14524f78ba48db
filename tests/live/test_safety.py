"""The safeguards, judged by a real control plane: its RBAC, admission and garbage collector."""

import asyncio
import os
import pty
import re
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from harness.real_cluster import PROGRAMS
from lagproof.kube import Client, ConfigMap, Deployment, Forbidden, Job, Pod, Secret
from lagproof.live import owned_resources
from lagproof.live.templates import PodStyle
from tests.support import objects
from tests.support.programs import spawned

pytestmark = pytest.mark.real_cluster

MANUAL = (Path(__file__).parents[2] / "docs" / "verify.md").read_text()
ROLE = yaml.safe_load(re.search(r"```yaml\n(apiVersion: rbac.*?)```", MANUAL, re.S)[1])
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
OURS = {owned_resources.MANAGED_BY: "lagproof"}


async def eventually(find):
    while not (found := await find()):  # noqa: ASYNC110
        await asyncio.sleep(0.1)
    return found


class RestrictedNamespace:
    """A namespace that admits only restricted pods, and a user who has the manual's Role."""

    def __init__(self, client, admin, folder):
        self.client, self.admin, self.name = client, admin, f"verify-{secrets.token_hex(3)}"
        self.kubeconfig = folder / "kubeconfig"

    def kubectl(self, *arguments):
        command = [PROGRAMS / "kubectl", "--kubeconfig", self.admin, "-n", self.name, *arguments]
        return subprocess.check_output(command, text=True).strip()

    async def set_up(self, rules=ROLE["rules"]):
        self.kubectl("create", "namespace", self.name)
        await self.client.create(ROLE | {"rules": rules}, namespace=self.name)
        await self.client.create(objects.deployment(1), namespace=self.name)
        [pod] = await eventually(lambda: self.list(Pod, objects.WEB))
        await self.client.patch(
            Pod, pod.metadata.name, {"status": READY}, namespace=self.name, subresource="status"
        )
        self.kubectl(
            "label", "namespace", self.name, "pod-security.kubernetes.io/enforce=restricted"
        )
        account = f"--serviceaccount={self.name}:default"
        self.kubectl("create", "rolebinding", "verify", "--role=lagproof-verify", account)
        config = yaml.safe_load(self.kubectl("config", "view", "--flatten"))
        config["users"][0]["user"] = {"token": self.kubectl("create", "token", "default")}
        self.kubeconfig.write_text(yaml.safe_dump(config))
        self.kubectl("rollout", "status", "deployment/web")

    async def list(self, kind, labels=OURS):
        return (await self.client.list(kind, namespace=self.name, labels=labels)).items

    async def is_clean(self):
        return not any([await self.list(kind) for kind in (Job, Pod, ConfigMap, Secret)])

    async def is_untouched(self):
        workload = await self.client.get(Deployment, "web", namespace=self.name)
        return workload.metadata.generation == 1 and await self.is_clean()

    def verify(self, *options, stdin=subprocess.DEVNULL):
        """With no node, the load's pods never start, and nothing is sent."""
        command = [sys.executable, "-m", "lagproof", "verify", "deployment/web", "-n", self.name]
        command += ["--context", "real", "--kubeconfig", self.kubeconfig, "--in-cluster", "2"]
        command += ["--url", "http://web.invalid", "--header", "X-Team: hunter2", *options]
        return spawned(*command, stdin=stdin)


@pytest.fixture
async def space(real_control_plane_kubeconfig, tmp_path):
    async with Client.from_kubeconfig(real_control_plane_kubeconfig) as client:
        created = RestrictedNamespace(client, real_control_plane_kubeconfig, tmp_path)
        yield created
        created.kubectl("delete", "namespace", created.name, "--wait=false")


async def test_the_manuals_role_runs_restricted_pods_and_ctrl_c_removes_all(space):
    await space.set_up()
    with pytest.raises(Forbidden, match="PodSecurity"):
        await space.client.create(objects.pod("plain"), namespace=space.name)

    async def both_pods():
        assert process.returncode is None, await process.stderr.read()
        return len(await space.list(Pod)) == 2

    async with space.verify("--yes") as process:
        await eventually(both_pods)
        [source], [kept] = await space.list(ConfigMap), await space.list(Secret)
        assert (list(kept.data), "settings.json" in source.data) == (["settings.json"], False)
        process.send_signal(signal.SIGINT)
        said = (await process.communicate())[1].decode()
    assert process.returncode == 130
    assert "restart deployment/web" in said
    assert "hunter2" not in said
    await eventually(space.is_untouched)


async def test_a_pod_with_no_user_id_as_for_openshift_is_still_restricted(space):
    await space.set_up()
    pod = PodStyle(user=None).template({}, {"metadata": {"name": "assigned"}})
    await space.client.create(pod | {"apiVersion": "v1", "kind": "Pod"}, namespace=space.name)
    [created] = [p for p in await space.list(Pod, "") if p.metadata.name == "assigned"]
    assert "runAsUser" not in created.to_dict()["spec"]["securityContext"]


async def test_missing_permissions_are_all_named_before_anything_is_done(space):
    await space.set_up(
        [rule for rule in ROLE["rules"] if rule["verbs"] not in (["patch"], ["get"])]
    )
    async with space.verify("--yes") as process:
        said = (await process.communicate())[1].decode()
    assert process.returncode == 2
    assert re.findall(r"^  (.*) in namespace", said, re.M) == [
        "patch deployments web",
        "get pods/log",
    ]
    assert await space.is_untouched()


async def test_nothing_is_done_without_consent(space):
    await space.set_up()
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"\n")
    async with space.verify() as unasked, space.verify(stdin=terminal) as asked:
        assert b"Give --yes" in (await unasked.communicate())[1]
        assert b"Go ahead? [y/N]" in (await asked.communicate())[1]
    os.close(keyboard)
    os.close(terminal)
    assert (unasked.returncode, asked.returncode) == (2, 2)
    assert await space.is_untouched()


async def test_kubernetes_removes_what_a_dead_lagproof_left_but_not_a_live_ones(space, monkeypatch):
    space.kubectl("create", "namespace", space.name)

    def open_run(name):
        return owned_resources.open_resources(
            space.client, name, space.name, PodStyle(), print, lease=4
        )

    async def only_the_live_runs_objects():
        return [each.metadata.name for each in await space.list(ConfigMap)] == ["alive-data"]

    async with open_run("alive") as alive:
        await alive.create(ConfigMap, "data", {})
        with monkeypatch.context() as killed:
            killed.setattr(owned_resources, "_removed", lambda *_: asyncio.sleep(0, True))
            async with open_run("dead") as dead:
                await dead.create(ConfigMap, "data", {})
        await eventually(only_the_live_runs_objects)
    await eventually(space.is_clean)
