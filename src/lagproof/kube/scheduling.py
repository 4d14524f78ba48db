"""What decides the nodes that a pod may run on: taints, affinity and topology spread."""

# ruff: noqa: RUF012 (msgspec copies empty defaults)

from collections.abc import Mapping

import msgspec

from lagproof.kube.meta import Json, Model, ObjectMeta
from lagproof.kube.selectors import LabelSelector, LabelSelectorRequirement

HOSTNAME = "kubernetes.io/hostname"


class Taint(Model):
    key: str
    effect: str
    value: str = ""


class Toleration(Model, gc=False):  # Every pod has two.
    key: str = ""  # Empty for every key.
    operator: str = ""  # "Exists", or else "Equal".
    value: str = ""
    effect: str = ""  # Empty for every effect.
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.key not in ("", taint.key) or self.effect not in ("", taint.effect):
            return False
        return self.operator == "Exists" or (
            self.operator in ("", "Equal") and self.value == taint.value
        )


class NodeSelectorRequirement(Model):
    key: str
    operator: str
    values: list[str] = []

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In" | "NotIn" | "Exists" | "DoesNotExist":
                return LabelSelectorRequirement(self.key, self.operator, self.values).matches(
                    labels
                )
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                try:
                    excess = int(value) - int(self.values[0])
                except ValueError:
                    return False
                return excess > 0 if self.operator == "Gt" else excess < 0
        return False


class NodeSelectorTerm(Model):
    match_expressions: list[NodeSelectorRequirement] = []
    match_fields: list[NodeSelectorRequirement] = []

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """Unlike an empty label selector, an empty term matches nothing."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(each.matches(labels) for each in self.match_expressions)
            and all(each.matches({"metadata.name": name}) for each in self.match_fields)
        )


class NodeSelector(Model):
    node_selector_terms: list[NodeSelectorTerm] = []

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """Whether the node with this name and these labels meets any one term."""
        return any(term.matches(name, labels) for term in self.node_selector_terms)


class NodeAffinity(Model):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None


class _PodSelection(Model):
    """The fields with which a pod's rule names other pods."""

    topology_key: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: list[str] = []

    def selects(self, owner: ObjectMeta, other: ObjectMeta) -> bool:
        """`owner` is the pod that has the rule. Both pods are in one namespace."""
        keys = self.match_label_keys & owner.labels.keys()
        return (
            self.label_selector is not None
            and self.label_selector.matches(other.labels)
            and all(owner.labels[key] == other.labels.get(key) for key in keys)
        )


class PodAffinityTerm(_PodSelection):
    mismatch_label_keys: list[str] = []
    namespaces: list[str] = []
    namespace_selector: LabelSelector | None = None

    def selects(self, owner: ObjectMeta, other: ObjectMeta) -> bool:
        # A namespace's labels are not known here, so any selector is taken to match.
        named = other.namespace in (self.namespaces or [owner.namespace])
        keys = self.mismatch_label_keys & owner.labels.keys()
        return (
            (named or self.namespace_selector is not None)
            and super().selects(owner, other)
            and all(owner.labels[key] != other.labels.get(key) for key in keys)
        )


class TopologySpreadConstraint(_PodSelection):
    max_skew: int = 1
    min_domains: int = 1
    when_unsatisfiable: str = ""
    node_taints_policy: str = "Ignore"


class Affinity(Model):
    node_affinity: NodeAffinity | None = None
    pod_affinity: Json | None = None
    pod_anti_affinity: Json | None = None

    @property
    def repelling(self) -> list[PodAffinityTerm]:
        """The required terms of its pod anti-affinity."""
        terms = (self.pod_anti_affinity or {}).get("requiredDuringSchedulingIgnoredDuringExecution")
        return msgspec.convert(terms or [], list[PodAffinityTerm])
