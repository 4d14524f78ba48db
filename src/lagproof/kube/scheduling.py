"""What decides the nodes that a pod may run on: taints, tolerations and node affinity."""

# ruff: noqa: RUF012 (msgspec copies empty defaults)

from collections.abc import Mapping

from lagproof.kube.meta import Json, Model
from lagproof.kube.selectors import LabelSelectorRequirement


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


class Affinity(Model):
    node_affinity: NodeAffinity | None = None
    pod_affinity: Json | None = None
    pod_anti_affinity: Json | None = None
