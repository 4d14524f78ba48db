"""Evaluates an informer's namespaces and selectors locally, as the API server would."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from lagproof.kube import Labels, LabelSelector, LabelSelectorRequirement, Object, ObjectMeta

_WORD = r"[\w./-]"
_EXISTS = re.compile(rf"(!?)\s*({_WORD}+)")
_EQUALS = re.compile(rf"({_WORD}+)\s*(!=|==?)\s*({_WORD}*)")
_AMONG = re.compile(rf"({_WORD}+)\s+(in|notin)\s*\(([^()]*)\)")
_FIELD = re.compile(r"([\w.]+)(!=|==?)([^=]*)")
_BETWEEN_TERMS = re.compile(r",(?![^()]*\))")


class Scope:
    def __init__(
        self, kind: type[Object], namespace: str | Iterable[str] | None, labels: Labels, fields: str
    ) -> None:
        named = [namespace] if isinstance(namespace, str) else list(dict.fromkeys(namespace or ()))
        if namespace is not None and not (named and all(named)):
            raise ValueError("`namespace` is empty: name one or more, or pass None for all")
        self.namespaces = named if kind.resource.namespaced else []
        self.labels = str(LabelSelector(dict(labels)) if isinstance(labels, Mapping) else labels)
        self.fields = fields
        # `None` stands for a term that only the server can evaluate.
        self._label_terms = [
            _label_term(term.strip()) for term in _BETWEEN_TERMS.split(self.labels) if term.strip()
        ]
        self._field_terms = (
            [None] if "\\" in fields else [_FIELD.fullmatch(t) for t in fields.split(",") if t]
        )

    @property
    def can_be_left(self) -> bool:
        """Whether an update can move an object out of the selectors, and another move it back."""
        return bool(self.labels or self.fields)

    def selects(self, subject: Object | ObjectMeta) -> bool | None:
        if not (self.namespaces or self.labels or self.fields):
            return True
        meta = subject.metadata if isinstance(subject, Object) else subject
        verdicts = [term.matches(meta.labels) if term else None for term in self._label_terms]
        if self.namespaces:
            verdicts.append(meta.namespace in self.namespaces if meta.namespace else None)
        for term in self._field_terms:
            if term is None or (value := _field(subject, meta, term[1])) is None:
                verdicts.append(None)
            else:
                verdicts.append((value == term[3]) != (term[2] == "!="))
        if False in verdicts:
            return False
        return None if None in verdicts else True


def _label_term(term: str) -> LabelSelectorRequirement | None:
    if found := _EXISTS.fullmatch(term):
        return LabelSelectorRequirement(found[2], "DoesNotExist" if found[1] else "Exists")
    if found := _EQUALS.fullmatch(term):
        return LabelSelectorRequirement(found[1], "NotIn" if found[2] == "!=" else "In", [found[3]])
    if found := _AMONG.fullmatch(term):
        values = [value.strip() for value in found[3].split(",")]
        return LabelSelectorRequirement(found[1], "In" if found[2] == "in" else "NotIn", values)
    return None


def _field(subject: Object | ObjectMeta, meta: ObjectMeta, path: str) -> str | None:
    if path == "metadata.name":
        return meta.name or None
    if path == "metadata.namespace":
        return meta.namespace or None
    if not isinstance(subject, Object):
        return None
    value: Any = subject.to_dict()
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    if value is None and path == "spec.nodeName":
        return ""
    # How an absent or non-string field compares depends on the kind, so leave it to the server.
    return value if isinstance(value, str) else None
