"""Runs a program of `in_cluster` in a stock Python image, and reads its reports.

The source goes in a ConfigMap. Reports come back through the pod's log, which needs no open port.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from importlib import resources

from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.kube import Client, ConfigMap, KubeError, NotFound, Pod, Secret
from lagproof.kube.meta import Json
from lagproof.live.access import Permission
from lagproof.live.in_cluster import MARK
from lagproof.live.owned_resources import OwnedResources
from lagproof.live.templates import CONTAINER

_HOME = "/lagproof"
_RETRIES = 5
_FATAL_REASONS = (
    *("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CrashLoopBackOff"),
    *("CreateContainerConfigError", "CreateContainerError", "RunContainerError"),
)
REMEDY = "Give an --image with python3 that the cluster can pull, or a --pod-template."


def needs(namespace: str, *, secret: bool = False) -> list[Permission]:
    return [
        Permission(ConfigMap, "create", namespace),
        *([Permission(Secret, "create", namespace)] if secret else []),
        Permission(Pod, "get", namespace, "log"),
    ]


async def install(
    owned: OwnedResources, program: str, settings: Json, *, limit: float, secret: bool = False
) -> Json:
    """Creates the ConfigMap, and returns the part of a pod template that runs the program.

    It runs for at most `limit` seconds. With `secret`, the settings go in a Secret. `program` is
    also the objects' component label.
    """
    folder = resources.files("lagproof.live.in_cluster")
    files = {each.name: each.read_text() for each in folder.iterdir() if each.name.endswith(".py")}
    config = {"settings.json": json.dumps(settings | {"limit": limit})}
    data = files if secret else files | config
    source = await owned.create(ConfigMap, program, {"immutable": True, "data": data})
    sources = [{"configMap": {"name": source.metadata.name}}]
    if secret:
        stored = await owned.create(Secret, program, {"immutable": True, "stringData": config})
        sources.append({"secret": {"name": stored.metadata.name}})
    mount = f"{_HOME}/in_cluster"
    container = {
        "name": CONTAINER,
        "command": ["python3", "-B", "-m", f"in_cluster.{program}", f"{mount}/settings.json"],
        "workingDir": _HOME,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "lagproof", "mountPath": mount, "readOnly": True}],
    }
    volume = {"name": "lagproof", "projected": {"sources": sources}}
    return {"spec": {"containers": [container], "volumes": [volume]}}


def has_started(pod: Pod) -> bool:
    """Whether the pod's log can be read yet. Raises `Inconclusive` if the pod cannot run."""
    for status in pod.status.container_statuses:
        if status.name == CONTAINER:
            waiting, ended = status.state.waiting, status.state.terminated
            if waiting and waiting.reason in _FATAL_REASONS:
                why = f"{waiting.reason}: {waiting.message}"
            elif ended and ended.exit_code:
                last = ended.message.strip().rpartition("\n")[2]
                why = f"{ended.reason}, code {ended.exit_code}: {'' if MARK in last else last}"
            else:
                return waiting is None
            reason = f"pod {pod.metadata.name} cannot run ({why.strip(': ')})"
            raise Inconclusive("helper-pod-failed", reason, REMEDY)
    return False


async def reports(client: Client, pod: Pod) -> AsyncIterator[Json]:
    """Yields each report once and in order. Raises `Inconclusive` if any is missing."""
    meta, expected, failures = pod.metadata, 0, 0
    while True:
        why = "its log ended early"
        try:
            async with client.follow_log(pod, CONTAINER) as lines:
                async for line in lines:
                    if not line.startswith(MARK.encode()):
                        continue
                    number, report = json.loads(line[len(MARK) :])
                    if number > expected:
                        reason = f"part of the log of pod {meta.name} was rotated away"
                        remedy = "Make the run shorter or lighter."
                        raise Inconclusive("helper-pod-failed", reason, remedy)
                    if number == expected:
                        if report is None:
                            return
                        expected, failures = expected + 1, 0
                        yield report
        except NotFound:
            why, failures = "it is gone", _RETRIES
        except (KubeError, ValueError) as error:
            why = str(error)
        if (failures := failures + 1) > _RETRIES:
            reason = f"the results of pod {meta.name} are incomplete: {why}"
            raise Inconclusive("helper-pod-failed", reason, "Run again.")
        await asyncio.sleep(0.2 * failures)
