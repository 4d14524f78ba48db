"""A Deployment's revisions: one ReplicaSet for each pod template that it has had."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from lagproof.kube import Deployment, Json, LabelSelector, ObjectMeta, ReplicaSet, ReplicaSetSpec

HASH_LABEL = "pod-template-hash"
REVISION = "deployment.kubernetes.io/revision"
REVISION_HISTORY = "deployment.kubernetes.io/revision-history"
DESIRED_REPLICAS = "deployment.kubernetes.io/desired-replicas"
MAX_REPLICAS = "deployment.kubernetes.io/max-replicas"

_NOT_INHERITED = {
    "kubectl.kubernetes.io/last-applied-configuration",
    REVISION,
    REVISION_HISTORY,
    DESIRED_REPLICAS,
    MAX_REPLICAS,
}
_HASH_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"  # As in generated names, there are no vowels.
_HASH_LENGTH = 10
_MAX_NAME_LENGTH = 253
_HISTORY_LENGTH = 100


@dataclass(frozen=True)
class Revisions:
    new: ReplicaSet | None  # The ReplicaSet of the current template.
    old: list[ReplicaSet]  # Oldest first.

    @classmethod
    def of(cls, deployment: Deployment, replica_sets: Sequence[ReplicaSet]) -> "Revisions":
        wanted = _with_hash(deployment.spec.template, "")
        ordered = sorted(replica_sets, key=creation_order)
        new = next((each for each in ordered if _with_hash(each.spec.template, "") == wanted), None)
        return cls(new, [each for each in ordered if each is not new])

    @property
    def all(self) -> list[ReplicaSet]:
        return [*self.old, self.new] if self.new else self.old

    @property
    def next_number(self) -> int:
        return max((int_annotation(each, REVISION) or 0 for each in self.old), default=0) + 1


def creation_order(replica_set: ReplicaSet) -> tuple[float, int, str]:
    # Timestamps have whole seconds, so revisions made in quick succession tie on them.
    created = replica_set.metadata.creation_timestamp
    revision = int_annotation(replica_set, REVISION) or 0
    return created.timestamp() if created else 0, revision, replica_set.metadata.name


def int_annotation(replica_set: ReplicaSet, annotation: str) -> int | None:
    try:
        return int(replica_set.metadata.annotations[annotation])
    except (KeyError, ValueError):
        return None


def template_hash(template: Json, collisions: int) -> str:
    """A hash of the template. It differs from Kubernetes', which depends on Go's type layout."""
    digest = hashlib.sha256(msgspec.json.encode([template, collisions], order="sorted")).digest()
    return "".join(_HASH_ALPHABET[byte % len(_HASH_ALPHABET)] for byte in digest[:_HASH_LENGTH])


def new_replica_set(deployment: Deployment, number: int) -> ReplicaSet:
    """A ReplicaSet of 0 replicas. It is named by hash, so a repeated create makes no duplicate."""
    spec = deployment.spec
    digest = template_hash(spec.template, deployment.status.collision_count)
    template = _with_hash(spec.template, digest)
    prefix = deployment.metadata.name[: _MAX_NAME_LENGTH - _HASH_LENGTH - 1]
    selector = LabelSelector(
        spec.selector.match_labels | {HASH_LABEL: digest}, spec.selector.match_expressions
    )
    metadata = ObjectMeta(name=f"{prefix}-{digest}", labels=dict(template["metadata"]["labels"]))
    replica_set = ReplicaSet(metadata=metadata, spec=ReplicaSetSpec(selector, template, replicas=0))
    make_current(replica_set, deployment, number)
    return replica_set


def make_current(replica_set: ReplicaSet, deployment: Deployment, number: int) -> bool:
    """Edit a ReplicaSet to be the latest revision. Returns whether that changed it."""
    annotations = replica_set.metadata.annotations
    before = dict(annotations), replica_set.spec.min_ready_seconds
    for name, value in deployment.metadata.annotations.items():
        if name not in _NOT_INHERITED:
            annotations[name] = value
    former = int_annotation(replica_set, REVISION)
    if former is None or former < number:
        annotations[REVISION] = str(number)
        if former is not None:  # A rollback.
            history = [*filter(None, annotations.get(REVISION_HISTORY, "").split(",")), str(former)]
            annotations[REVISION_HISTORY] = ",".join(history[-_HISTORY_LENGTH:])
    replica_set.spec.min_ready_seconds = deployment.spec.min_ready_seconds
    return before != (annotations, replica_set.spec.min_ready_seconds)


def beyond_history(deployment: Deployment, revisions: Revisions) -> list[ReplicaSet]:
    """The old ReplicaSets to delete: past the history limit, and known to be empty."""
    kept = [each for each in revisions.old if not each.metadata.terminating]
    kept.sort(key=lambda each: int_annotation(each, REVISION) or 0)
    excess = max(0, len(kept) - deployment.spec.revision_history_limit)
    return [each for each in kept[:excess] if is_scaled_to_zero(each)]


def is_scaled_to_zero(replica_set: ReplicaSet) -> bool:
    """Whether its spec asks for no pods, and an up-to-date status reports none."""
    observed = replica_set.status.observed_generation >= replica_set.metadata.generation
    return observed and replica_set.spec.replicas == replica_set.status.replicas == 0


def _with_hash(template: Json, digest: str) -> Json:
    metadata = template.get("metadata") or {}
    labels = {**(metadata.get("labels") or {}), HASH_LABEL: digest}
    return {**template, "metadata": {**metadata, "labels": labels}}
