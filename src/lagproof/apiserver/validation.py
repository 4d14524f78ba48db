"""`Field`, which walks an object and collects validation errors, and the syntax of names."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from lagproof.apiserver.status import Cause


@dataclass(frozen=True)
class Syntax:
    pattern: str
    longest: int
    wanted: str

    def allows(self, text: str) -> bool:
        return len(text) <= self.longest and re.fullmatch(self.pattern, text) is not None


_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(?:\.{_LABEL})*"
_WORD = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_ENDS = "with a letter or digit at each end"

DNS_LABEL = Syntax(_LABEL, 63, f"at most 63 of a-z, 0-9 and '-', {_ENDS}")
DNS_SUBDOMAIN = Syntax(_SUBDOMAIN, 253, f"at most 253 of a-z, 0-9, '-' and '.', {_ENDS}")
SERVICE_NAME = Syntax(rf"(?=[a-z]){_LABEL}", 63, f"{DNS_LABEL.wanted}, and a letter first")
PATH_SEGMENT = Syntax(r"(?!\.\.?$)[^/%]+", 1024, "free of '/' and '%', and not '.' or '..'")
PORT_NAME = Syntax(
    rf"(?=.*[a-z])(?!.*--){_LABEL}", 15, "at most 15 of a-z, 0-9 and inner '-', with a letter"
)
LABEL_VALUE = Syntax(rf"(?a)(?:{_WORD})?", 63, f"at most 63 of A-Z, a-z, 0-9 and '-_.', {_ENDS}")
QUALIFIED_NAME = Syntax(
    rf"(?a)(?:(?=[^/]{{1,253}}/){_SUBDOMAIN}/)?{_WORD}",
    317,
    f"{LABEL_VALUE.wanted}, after an optional prefix such as example.com/",
)
DATA_KEY = Syntax(
    r"(?a)(?!\.$|\.\.)[-.\w]+", 253, "made of A-Z, a-z, 0-9 and '-_.', and not '.' or '..*'"
)
ENV_NAME = Syntax(r"[ -<>-~]+", 2**20, "printable ASCII without '='")
HEADER_NAME = Syntax(r"[-A-Za-z0-9]+", 2**20, "made of letters, digits and '-'")


class Field:
    """A value and its path. An absent field has the value None, and so have its children."""

    __slots__ = ("causes", "path", "value")

    def __init__(self, value: Any, path: str = "", causes: list[Cause] | None = None) -> None:
        self.value = value
        self.path = path
        self.causes: list[Cause] = [] if causes is None else causes

    def __getitem__(self, name: str) -> "Field":
        path = f"{self.path}.{name}" if self.path else name
        return Field(self.value.get(name) if self.value else None, path, self.causes)

    def __iter__(self) -> Iterator["Field"]:
        for index, item in enumerate(self.value or ()):
            yield Field(item, f"{self.path}[{index}]", self.causes)

    def __bool__(self) -> bool:
        return self.value is not None

    def with_value(self, value: Any) -> "Field":
        """A field with the same path and another value, to validate a key or part of a value."""
        return Field(value, self.path, self.causes)

    def entry(self, key: str) -> "Field":
        """The field for one entry of a map. Its value is the key, since the data may be secret."""
        return Field(key, f"{self.path}[{key}]", self.causes)

    def _report(self, reason: str, title: str, why: str = "", *, show: bool = False) -> None:
        shown = json.dumps(self.value) if show and isinstance(self.value, str | int) else ""
        message = ": ".join(part for part in (title, shown[:300], why) if part)
        self.causes.append(Cause(self.path, f"FieldValue{reason}", message))

    def invalid(self, why: str) -> None:
        self._report("Invalid", "Invalid value", why, show=True)

    def missing(self, why: str = "") -> None:
        self._report("Required", "Required value", why)

    def forbidden(self, why: str) -> None:
        self._report("Forbidden", "Forbidden", why)

    def not_found(self, why: str) -> None:
        self._report("NotFound", "Not found", why, show=True)

    def too_long(self, limit: int) -> None:
        self._report("TooLong", "Too long", f"may hold at most {limit} bytes")

    def too_many(self, limit: int) -> None:
        self._report("TooMany", "Too many", f"may hold at most {limit} items")

    def required(self) -> bool:
        """Report an error if the field is absent or empty. Returns whether it has a value."""
        if not self.value:
            self.missing()
        return bool(self.value)

    def unique(self, seen: set[Any]) -> None:
        if self and self.value in seen:
            self._report("Duplicate", "Duplicate value", show=True)
        seen.add(self.value)

    def one_of(self, *choices: str) -> None:
        if self and self.value not in choices:
            self.unsupported(choices)

    def unsupported(self, choices: Iterable[str]) -> None:
        self._report("NotSupported", "Unsupported value", f"use {', '.join(choices)}", show=True)

    def wrong_type(self, why: str) -> None:
        self._report("TypeInvalid", "Invalid value", why)

    def matches(self, syntax: Syntax) -> None:
        if self and not syntax.allows(self.value):
            self.invalid(f"must be {syntax.wanted}")

    def at_least(self, lowest: int) -> None:
        if self and self.value < lowest:
            self.invalid(f"must be at least {lowest}")

    def int_or_percent(self) -> int | None:
        """Validate an integer or a percentage, and return its number."""
        if not isinstance(self.value, str):
            self.at_least(0)
            return int(self.value) if self else None
        if re.fullmatch(r"[0-9]{1,10}%", self.value):
            return int(self.value[:-1])
        self.invalid("must be an integer, or a percentage such as 25%")
        return None

    def int_or_percent_up_to_100(self) -> int | None:
        """Like `int_or_percent`, but a percentage must not exceed 100."""
        number = self.int_or_percent()
        if isinstance(self.value, str) and (number or 0) > 100:
            self.invalid("must not be greater than 100%")
        return number

    def port(self) -> None:
        """Validate a port number or, where the shape allows a string, a port name."""
        if isinstance(self.value, str):
            self.matches(PORT_NAME)
        elif self and not 1 <= self.value <= 65535:
            self.invalid("must be between 1 and 65535")

    def protocol(self) -> None:
        self.one_of("SCTP", "TCP", "UDP")

    def unchanged(self, before: Any) -> None:
        if self.value != before:
            self.invalid("field is immutable")

    def given(self, names: Collection[str]) -> list["Field"]:
        """The child fields with these names that are present."""
        return [child for name in names if (child := self[name])]
