"""Connects to the cluster that the user named, and checks their permissions there."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import field

from lagproof.kube import Client, ConfigError, KubeError, Model, Object, Resource, kubeconfig
from lagproof.live.errors import Refused
from lagproof.load.limits import allow_many_sockets


@dataclass(frozen=True)
class Destination:
    """A kubeconfig context that the user named. The current context is never assumed."""

    context: str
    kubeconfig: str | None = None

    @property
    def server(self) -> str:
        return kubeconfig.load(self._files(), self.context).url

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Client]:
        """Yields a client. An API error that escapes the block is raised as `Refused`."""
        allow_many_sockets()
        try:
            async with Client.from_kubeconfig(self._files(), self.context) as client:
                yield client
        except ConfigError as error:
            raise Refused(str(error)) from None
        except KubeError as error:
            raise Refused(f"Context {self.context}: {error}") from None

    def _files(self) -> str | list[str]:
        listed = os.environ.get("KUBECONFIG")
        return self.kubeconfig or (listed.split(os.pathsep) if listed else "~/.kube/config")


class Permission(NamedTuple):
    """RBAC permissions that a command needs on one resource."""

    kind: type[Object]
    verbs: str  # Separated by spaces.
    namespace: str = ""  # Empty for a cluster-wide kind, or for every namespace.
    subresource: str = ""
    name: str = ""


class _AccessReviewStatus(Model):
    allowed: bool = False


class _AccessReview(Object, kw_only=True):
    resource = Resource(
        "authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False
    )

    spec: dict[str, object]
    status: _AccessReviewStatus = field(default_factory=_AccessReviewStatus)


async def require(client: Client, needs: Iterable[Permission], manual: str) -> None:
    """Raises `Refused`, listing every missing permission, so that no run stops halfway."""
    needs = list(dict.fromkeys(needs))
    denied = await asyncio.gather(*(_denied(client, need) for need in needs))
    lines = [_describe(need, verbs) for need, verbs in zip(needs, denied, strict=True) if verbs]
    if lines:
        listed = "".join(f"\n  {line}" for line in lines)
        raise Refused(f"Nothing was changed. You lack permission to:{listed}\nSee {manual}.")


async def _denied(client: Client, need: Permission) -> list[str]:
    attributes = {
        "group": need.kind.resource.api_version.rpartition("/")[0],
        "resource": need.kind.resource.plural,
        "subresource": need.subresource,
        "namespace": need.namespace,
        "name": need.name,
    }
    denied = []
    for verb in need.verbs.split():
        review = _AccessReview(spec={"resourceAttributes": attributes | {"verb": verb}})
        if not (await client.create(review)).status.allowed:
            denied.append(verb)
    return denied


def _describe(need: Permission, verbs: list[str]) -> str:
    what = "/".join(filter(None, (need.kind.resource.plural, need.subresource)))
    where = f"in namespace {need.namespace}" if need.namespace else "cluster-wide"
    return " ".join(filter(None, (", ".join(verbs), what, need.name, where)))
