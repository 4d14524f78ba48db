"""Label and field selectors, from a query string or from an object."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from lagproof.apiserver.status import Json, bad_request, not_offered
from lagproof.apiserver.validation import LABEL_VALUE, QUALIFIED_NAME

_LABEL_TERM = re.compile(
    r"""(?P<absent>!\s*)?(?P<key>[^\s!=<>(),]+)
        (?: \s*(?P<sign>==|=|!=|<|>)\s*(?P<value>\S*)
          | \s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\) )?""",
    re.VERBOSE,
)
_LABEL_TERMS = re.compile(r"(?:^|,)((?:\([^()]*\)|[^,])*)")
_FIELD_TERMS = re.compile(r"(?:\\.|[^,])+")
_FIELD_TERM = re.compile(r"([^!=]*)(!=|==|=)((?:\\[\\,=]|[^\\=])*)")
_INTEGER = re.compile(r"[0-9]{1,18}")
_OPERATORS = {
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
}


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def met_by(self, pairs: Mapping[str, str]) -> bool:
        value = pairs.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or not _INTEGER.fullmatch(value):
            return False
        bound = int(self.values[0])
        return int(value) > bound if self.operator == "Gt" else int(value) < bound

    def __str__(self) -> str:
        match self.operator:
            case "Exists":
                return self.key
            case "DoesNotExist":
                return f"!{self.key}"
        return f"{self.key} {self.operator.lower()} ({','.join(sorted(self.values))})"


def all_met(requirements: Collection[Requirement], pairs: Mapping[str, str]) -> bool:
    return all(requirement.met_by(pairs) for requirement in requirements)


def parse_labels(text: str) -> list[Requirement]:
    if not text.strip():
        return []
    if text.startswith(","):
        raise bad_request("labelSelector: cannot start with a comma")
    return [_parse_label_term(term.strip()) for term in _LABEL_TERMS.findall(text)]


def _parse_label_term(term: str) -> Requirement:
    unreadable = bad_request(f"labelSelector: cannot parse {term!r}")
    match = _LABEL_TERM.fullmatch(term)
    if not match or not QUALIFIED_NAME.allows(match["key"]):
        raise unreadable
    sign = match["sign"] or match["word"]
    if not sign:
        return Requirement(match["key"], "DoesNotExist" if match["absent"] else "Exists")
    listed = match["values"].split(",") if match["word"] else [match["value"]]
    values = tuple(value.strip() for value in listed)
    if match["absent"] or not all(map(LABEL_VALUE.allows, values)):
        raise unreadable
    if sign in ("<", ">") and not _INTEGER.fullmatch(values[0]):
        raise unreadable
    return Requirement(match["key"], _OPERATORS[sign], values)


def parse_fields(text: str, known: Collection[str]) -> list[Requirement]:
    requirements = []
    for term in _FIELD_TERMS.findall(text):
        match = _FIELD_TERM.fullmatch(term)
        if not match:
            raise bad_request(f"fieldSelector: cannot parse {term!r}")
        key, sign, value = match.groups()
        if key not in known:
            raise not_offered(f"the field selector {key!r} here; use {', '.join(known)}")
        requirements.append(Requirement(key, _OPERATORS[sign], (re.sub(r"\\(.)", r"\1", value),)))
    return requirements


def _expressions(selector: Json) -> list[Requirement]:
    return [
        Requirement(term["key"], term["operator"], tuple(term.get("values", ())))
        for term in selector.get("matchExpressions", ())
    ]


def selects(selector: Json, labels: Mapping[str, str]) -> bool:
    """Whether a LabelSelector object, which must be valid, matches these labels."""
    wanted = selector.get("matchLabels", {})
    return wanted.items() <= labels.items() and all_met(_expressions(selector), labels)


def as_text(selector: Json) -> str:
    terms = [(key, f"{key}={value}") for key, value in selector.get("matchLabels", {}).items()]
    terms += [(term.key, str(term)) for term in _expressions(selector)]
    return ",".join(text for _, text in sorted(terms, key=lambda term: term[0]))
