"""The objects that a run creates. They are removed at the end, by Kubernetes if lagproof dies.

One Job with no pods, the anchor, owns all the others. lagproof keeps extending the Job's
activeDeadlineSeconds. Once that passes, Kubernetes fails the Job, deletes it, and garbage-collects
what it owned.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import TypeVar

from lagproof.kube import (
    AlreadyExists,
    Client,
    Forbidden,
    Job,
    KubeError,
    Namespace,
    NotFound,
    Object,
)
from lagproof.kube.meta import Json
from lagproof.live.access import Permission
from lagproof.live.templates import PodStyle, merged
from lagproof.runtime import background

T = TypeVar("T", bound=Object)

MANAGED_BY = "app.kubernetes.io/managed-by"
RUN = "app.kubernetes.io/instance"
ROLE = "app.kubernetes.io/component"
LEASE = 60  # Seconds for which the objects outlive a lagproof that was killed.
_DELETE_TIMEOUT = 4  # Seconds. It must fit in the clean-up time after Ctrl-C.


def new_name(command: str) -> str:
    return f"lagproof-{command}-{secrets.token_hex(3)}"


def needs(namespace: str, *, own_namespace: bool = False) -> list[Permission]:
    """The permissions for the anchor. Callers add `create` for each kind that they create."""
    anchor = Permission(Job, "create patch delete", namespace)
    return [anchor, Permission(Namespace, "create delete")] if own_namespace else [anchor]


class OwnedResources:
    def __init__(self, client: Client, name: str, namespace: str, style: PodStyle) -> None:
        self.client = client
        self.name = name
        self.namespace = namespace
        self.style = style
        self._owners: list[Json] = []

    def labels(self, role: str) -> dict[str, str]:
        return {MANAGED_BY: "lagproof", RUN: self.name, ROLE: role}

    def template(self, role: str, *layers: Json) -> Json:
        return self.style.template(self.labels(role), *layers)

    async def create(self, kind: type[T], role: str, body: Json) -> T:
        """Creates an object that the anchor owns. Its name is RUN-ROLE, unless `body` gives one."""
        metadata = {
            "name": f"{self.name}-{role}",
            "labels": self.labels(role),
            "ownerReferences": self._owners,
        }
        manifest = merged({"metadata": metadata}, body)
        manifest |= {"apiVersion": kind.resource.api_version, "kind": kind.resource.kind}
        created = await self.client.create(manifest, namespace=self.namespace)
        return created if isinstance(created, kind) else kind.from_dict(created.to_dict())

    async def _create_anchor(self, lease: int) -> None:
        spec = {
            "parallelism": 0,
            "completions": 1,
            "activeDeadlineSeconds": lease,
            "ttlSecondsAfterFinished": 0,
            "template": self.template("anchor", {"spec": {"restartPolicy": "Never"}}),
        }
        job = await self.create(Job, "anchor", {"metadata": {"name": self.name}, "spec": spec})
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": self.name}
        self._owners = [owner | {"uid": job.metadata.uid}]

    async def _extend_deadline(self, lease: int) -> None:
        began = time.monotonic()
        while True:
            await asyncio.sleep(lease / 4)
            patch = {"spec": {"activeDeadlineSeconds": round(time.monotonic() - began) + lease}}
            # If this keeps failing, the pods are removed, which the run notices.
            with suppress(KubeError):
                await self.client.patch(Job, self.name, patch, namespace=self.namespace)


@asynccontextmanager
async def open_resources(
    client: Client,
    name: str,
    namespace: str | None,
    style: PodStyle,
    warn: Callable[[str], None],
    lease: int = LEASE,
) -> AsyncIterator[OwnedResources]:
    """With no `namespace`, creates one called `name`. A SIGKILL leaves that behind, empty."""
    if await _is_openshift(client):
        style = replace(style, user=None)
    owned = OwnedResources(client, name, namespace or name, style)
    root: type[Object] = Job if namespace else Namespace
    exists = True  # A create that gets no answer may still have been applied.
    try:
        try:
            if namespace:
                await owned._create_anchor(lease)
            else:
                await owned.create(Namespace, "namespace", {"metadata": {"name": name}})
        except (AlreadyExists, Forbidden):
            exists = False
            raise
        if not namespace:
            await owned._create_anchor(lease)
        async with background() as start:
            start(owned._extend_deadline(lease))
            yield owned
    finally:
        if exists and not await _removed(owned, root):
            where = f" --namespace {namespace}" if namespace else ""
            warn(
                f"Could not remove {name}. Its pods stop by themselves within {lease} s. To make "
                f"sure: kubectl delete {root.resource.kind.lower()} {name}{where}"
            )


async def _is_openshift(client: Client) -> bool:
    """OpenShift gives each pod a user ID from its namespace's range, and refuses any other."""
    try:
        await client._transport.request("GET", "/apis/security.openshift.io/v1")
    except (NotFound, Forbidden):
        return False
    return True


async def _removed(owned: OwnedResources, kind: type[Object]) -> bool:
    deletion = asyncio.ensure_future(
        owned.client.delete(kind, owned.name, namespace=owned.namespace, propagation="Background")
    )
    try:
        await asyncio.wait([deletion], timeout=_DELETE_TIMEOUT)
    except asyncio.CancelledError:  # A Ctrl-C that arrives just now must not stop the deletion.
        await asyncio.wait([deletion], timeout=_DELETE_TIMEOUT)
        raise
    finally:
        late = deletion.cancel()
    return not late and isinstance(deletion.exception(), NotFound | None)
