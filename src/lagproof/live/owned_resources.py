"""All that a run creates: labelled, removed at the end, and removed by Kubernetes if we cannot.

One Job with no pods, the anchor, owns the rest. Its deadline is put off for as long as lagproof
lives. Once that passes, Kubernetes fails the Job, deletes it, and collects what it owned.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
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
from lagproof.live.access import Need
from lagproof.live.templates import PodStyle, merged
from lagproof.runtime import background

T = TypeVar("T", bound=Object)

MANAGED_BY = "app.kubernetes.io/managed-by"
RUN = "app.kubernetes.io/instance"
ROLE = "app.kubernetes.io/component"
LEASE = 60  # Seconds for which the objects outlive a lagproof that was killed.
_REMOVAL = 4  # Within the time that Ctrl-C allows.


def new_name(command: str) -> str:
    return f"lagproof-{command}-{secrets.token_hex(3)}"


def needs(namespace: str, *, own_namespace: bool = False) -> list[Need]:
    """Beside `create` for each kind that is created. Only the anchor is ever deleted."""
    anchor = Need(Job, "create patch delete", namespace)
    return [anchor, Need(Namespace, "create delete")] if own_namespace else [anchor]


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
        """Named after the run and the role, unless `body` has a name."""
        metadata = {
            "name": f"{self.name}-{role}",
            "labels": self.labels(role),
            "ownerReferences": self._owners,
        }
        manifest = merged({"metadata": metadata}, body)
        manifest |= {"apiVersion": kind.resource.api_version, "kind": kind.resource.kind}
        created = await self.client.create(manifest, namespace=self.namespace)
        return created if isinstance(created, kind) else kind.from_dict(created.to_dict())

    async def _anchor(self, lease: int) -> None:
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

    async def _renew(self, lease: int) -> None:
        began = time.monotonic()
        while True:
            await asyncio.sleep(lease / 4)
            patch = {"spec": {"activeDeadlineSeconds": round(time.monotonic() - began) + lease}}
            with suppress(KubeError):  # If it goes on, the pods go, and the run sees that.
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
    """With no namespace, it makes one called `name`. After a SIGKILL that stays, empty."""
    made = OwnedResources(client, name, namespace or name, style)
    root: type[Object] = Job if namespace else Namespace
    exists = True  # Even if no answer comes: the write may have happened.
    try:
        try:
            if namespace:
                await made._anchor(lease)
            else:
                await made.create(Namespace, "namespace", {"metadata": {"name": name}})
        except (AlreadyExists, Forbidden):
            exists = False
            raise
        if not namespace:
            await made._anchor(lease)
        async with background() as start:
            start(made._renew(lease))
            yield made
    finally:
        if exists and not await _removed(made, root):
            where = f" --namespace {namespace}" if namespace else ""
            warn(
                f"Could not remove {name}. Its pods stop by themselves within {lease} s. To make "
                f"sure: kubectl delete {root.resource.kind.lower()} {name}{where}"
            )


async def _removed(made: OwnedResources, kind: type[Object]) -> bool:
    deletion = asyncio.ensure_future(
        made.client.delete(kind, made.name, namespace=made.namespace, propagation="Background")
    )
    try:
        await asyncio.wait([deletion], timeout=_REMOVAL)
    except asyncio.CancelledError:  # A first Ctrl-C may come just now.
        await asyncio.wait([deletion], timeout=_REMOVAL)
        raise
    finally:
        late = deletion.cancel()
    return not late and isinstance(deletion.exception(), NotFound | None)
