"""The workload that `verify` is pointed at, as the cluster has it."""

import re
from dataclasses import dataclass
from functools import cached_property

import msgspec

from lagproof.kube import Client, DaemonSet, Deployment, NotFound, Object, Pod, Service, StatefulSet
from lagproof.live.address import Address
from lagproof.live.errors import Refused
from lagproof.manifest.document import Document, Lines
from lagproof.recording import facts as f
from lagproof.rollout import Rollable
from lagproof.workload.model import Workload
from lagproof.workload.roles import ContainerRoles, all_roles, roles_for

NAME = re.compile(r"[a-z0-9][-a-z0-9.]*")
_SHORT_NAMES: dict[type[Rollable], str] = {
    Deployment: "deploy",
    StatefulSet: "sts",
    DaemonSet: "ds",
}


def kind_named(word: str) -> type[Rollable] | None:
    """The kind that `word` names, in any of kubectl's spellings."""
    word = word.lower().removesuffix(".apps")
    for kind, short in _SHORT_NAMES.items():
        if word in (short, kind.resource.plural, kind.resource.kind.lower()):
            return kind
    return None


@dataclass(frozen=True)
class LiveWorkload:
    workload: Rollable
    services: list[Service]  # The Services through which the load may reach the workload.
    addressed: bool  # Whether the URL is known to be the address of one of those Services.

    def __str__(self) -> str:
        return f"{self.workload.resource.kind.lower()}/{self.workload.metadata.name}"

    @property
    def namespace(self) -> str:
        return self.workload.metadata.namespace

    @property
    def replicas(self) -> int:
        workload = self.workload
        if isinstance(workload, DaemonSet):
            return workload.status.desired_number_scheduled
        return workload.spec.replicas

    def owns(self, pod: Pod) -> bool:
        """A selector may match a canary's pods, or a Job's."""
        owner, meta = pod.metadata.controller, self.workload.metadata
        if owner and isinstance(self.workload, Deployment):
            # A ReplicaSet is named DEPLOYMENT-HASH, with a very long Deployment name cut short.
            stem = owner.name.rpartition("-")[0]
            return owner.kind == "ReplicaSet" and stem[:200] == meta.name[:200]
        return owner is not None and owner.uid == meta.uid

    @cached_property
    def roles(self) -> ContainerRoles:
        return self._roles_in(self.workload)

    def _roles_in(self, version: Rollable) -> ContainerRoles:
        def as_document(found: Object) -> Document:
            return Document(str(self), found.to_dict(), Lines(0, {}))

        workload = Workload(as_document(version), [as_document(each) for each in self.services])
        return next(iter(all_roles(workload)), None) or roles_for(workload, None)

    def describe(self, successor: Rollable | None = None) -> f.Workload:
        """Old pods stop as this template says. New ones start as the successor's does."""
        summary = self.roles.server.summary(self.replicas, self.roles.proxy_container)
        readiness = self._roles_in(successor or self.workload).server.readiness
        return msgspec.structs.replace(summary, readiness=readiness)


async def find(
    client: Client, kind: type[Rollable], name: str, namespace: str, address: Address
) -> LiveWorkload:
    try:
        workload = await client.get(kind, name, namespace=namespace)
    except NotFound:
        raise Refused(
            f"There is no {kind.resource.kind} {name} in namespace {namespace}. Check the name, "
            "or give --namespace."
        ) from None
    assert isinstance(workload, Rollable)
    labels = Pod.from_dict(workload.spec.template).metadata.labels
    services = (await client.list(Service, namespace=namespace)).items
    selecting = [service for service in services if selects(service, labels)]
    named = [service for service in services if _is_at(service, address)]
    if ours := [service for service in named if service in selecting]:
        return LiveWorkload(workload, ours, addressed=True)
    # The URL may be a gateway in front of the workload, so this is no reason to refuse.
    return LiveWorkload(workload, selecting, addressed=False)


def selects(service: Service, labels: dict[str, str]) -> bool:
    selector = service.spec.selector
    return bool(selector and selector.items() <= labels.items())


def _is_at(service: Service, address: Address) -> bool:
    meta, spec = service.metadata, service.spec
    if address.host in (spec.cluster_ip, *spec.cluster_ips, *spec.external_ips):
        return True
    parts = address.host.split(".")  # NAME, NAME.NAMESPACE, or NAME.NAMESPACE.svc and a domain.
    return parts[:3] == [meta.name, meta.namespace, "svc"][: len(parts)]


def require_rollable(subject: LiveWorkload, *, restart: bool) -> None:
    workload = subject.workload
    status = f"`kubectl rollout status {subject} --namespace {subject.namespace}`"
    if not subject.replicas:
        raise Refused(f"{subject} has no pods. Scale it up first.")
    if restart and isinstance(workload, Deployment) and workload.spec.paused:
        raise Refused(f"{subject} is paused. Resume it first, or give --watch.")
    on_delete = not isinstance(workload, Deployment) and (
        workload.spec.update_strategy.type == "OnDelete"
    )
    if restart and on_delete:
        raise Refused(f"{subject} updates OnDelete, so a restart replaces no pod. Give --watch.")
    if not workload.rolled_out:
        raise Refused(f"{subject} is not fully rolled out and available. Wait for {status}.")
