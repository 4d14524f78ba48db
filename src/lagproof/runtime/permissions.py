"""The RBAC manifests that a manager needs."""

from collections import defaultdict
from collections.abc import Sequence

from lagproof.kube import (
    ClusterRole,
    ClusterRoleBinding,
    Event,
    Json,
    Lease,
    Object,
    ObjectMeta,
    PolicyRule,
    Resource,
    Role,
    RoleBinding,
    RoleRef,
    ServiceAccount,
    Subject,
)
from lagproof.runtime.election import LeaderElection


class Permissions:
    def __init__(self) -> None:
        # Verbs by namespace (empty for the whole cluster), and then by API group and resource.
        self._verbs: dict[str, dict[tuple[str, str], set[str]]] = defaultdict(dict)

    def allow_kind(
        self,
        resource: Resource,
        namespaces: str | Sequence[str] | None,
        *,
        cached: bool,
        reconciled: bool,
        written: bool,
    ) -> None:
        named = [namespaces] if isinstance(namespaces, str) else namespaces
        for namespace in named if named and resource.namespaced else [""]:
            if cached:
                self._allow(namespace, resource, "get list watch")
                # An Event about a cluster-scoped object goes to the namespace "default".
                events_in = namespace if resource.namespaced else "default"
                self._allow(events_in, Event.resource, "create patch")
            if written:  # An apply that creates its object needs both `patch` and `create`.
                self._allow(namespace, resource, "get create update patch delete")
            if reconciled:
                self._allow(namespace, resource, "update patch")
                self._allow(namespace, resource, "update patch", "/status")
                self._allow(namespace, resource, "update", "/finalizers")

    def allow_election(self, election: LeaderElection) -> None:
        self._allow(election.namespace, Lease.resource, "get create update")

    def manifests(self, name: str, namespace: str) -> list[Json]:
        objects: list[Object] = [ServiceAccount(metadata=ObjectMeta(name, namespace))]
        subjects = [Subject("ServiceAccount", name, namespace)]
        for where, verbs in sorted(self._verbs.items()):
            rules = [
                PolicyRule([group], [plural], sorted(verbs[group, plural]))
                for group, plural in sorted(verbs)
            ]
            role = Role if where else ClusterRole
            binding = RoleBinding if where else ClusterRoleBinding
            metadata, role_ref = ObjectMeta(name, where), RoleRef(role.resource.kind, name)
            objects.append(role(metadata=metadata, rules=rules))
            objects.append(binding(metadata=metadata, role_ref=role_ref, subjects=subjects))
        return [each.to_dict() for each in objects]

    def _allow(self, namespace: str, resource: Resource, verbs: str, subresource: str = "") -> None:
        target = resource.api_version.rpartition("/")[0], resource.plural + subresource
        self._verbs[namespace].setdefault(target, set()).update(verbs.split())
