"""Reads the env file that a `fileKeyRef` names."""

import re

# A blank line, a comment, or NAME='value'. The value is literal, and may span lines.
_ENTRY = re.compile(
    r"[ \t]*(?:#.*|(?P<name>[^=\n]*[^=\s])=(?:'(?P<value>[^']*)'|(?=[ \t]))(?:[ \t]+(?:#.*)?)?)?"
    r"\r?(?:\n|\Z)"
)


def lookup(text: str, name: str) -> str | None:
    """The first value of that name. Raises `ValueError` at a malformed line before it."""
    position = 0
    while position < len(text):
        if not (entry := _ENTRY.match(text, position)):
            line = text.count("\n", 0, position) + 1
            raise ValueError(f"line {line} is not of the form NAME='value'")
        if entry["name"] == name:
            return entry["value"] or ""
        position = entry.end()
    return None
