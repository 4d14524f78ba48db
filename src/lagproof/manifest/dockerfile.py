"""A Dockerfile's instructions, split as BuildKit splits them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from lagproof.manifest.document import ManifestError
from lagproof.manifest.limits import Limit

_KEYWORDS = (
    *("ADD", "ARG", "CMD", "COPY", "ENTRYPOINT", "ENV", "EXPOSE", "FROM", "HEALTHCHECK"),
    *("LABEL", "MAINTAINER", "ONBUILD", "RUN", "SHELL", "STOPSIGNAL", "USER", "VOLUME", "WORKDIR"),
)
# An unclosed quote or brace runs to the end. To retry from each later one takes quadratic time.
_QUOTED = r"""'[^']*+'?|"(?:\\.|[^"\\])*+"?"""
_WORD = re.compile(rf"(?:{_QUOTED}|\\.|\S)++")
_FLAG = re.compile(r"--([\w-]+)=?(\S*)\s*")
_HEREDOC = re.compile(r"""\d*<<(-?)(['"]?)([^<'"]+)\2""")
_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(\S+)\s*", re.IGNORECASE)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w++)(?::?([-+])([^}]*+)\}?|\}))")


@dataclass(frozen=True)
class Instruction:
    keyword: str
    text: str
    file: str
    line: int
    heredocs: Mapping[str, tuple[str, int]]  # By delimiter: the text and its first line number.

    @property
    def exec_form(self) -> list[str] | None:
        """The arguments, or None for shell form: anything that is not a JSON list of strings."""
        return _json_strings(self.text)

    def arguments(
        self, variables: Mapping[str, str], expansion: Limit
    ) -> tuple[dict[str, str], list[str]]:
        """The instruction's flags and expanded words. An unknown variable is left as written."""

        def lookup(name: str) -> str | None:
            value = variables.get(name)
            expansion.spend(len(value or ""), self.file, self.line)
            return value

        flags, end = {}, 0
        while flag := _FLAG.match(self.text, end):
            flags[flag[1]], end = flag[2], flag.end()
        words = _json_strings(self.text[end:]) or _WORD.findall(self.text, end)
        return flags, [_expand(word, lookup) for word in words]


def instructions(text: str, file: str) -> Iterator[Instruction]:
    lines = re.split(r"\r\n|\r|\n", text)
    continued = re.compile(re.escape(_escape_character(lines)) + r"[ \t]*$")
    numbered = enumerate(lines, start=1)
    # Comments and empty lines are dropped even in the middle of an instruction.
    content = ((n, line) for n, line in numbered if line.strip() and line.lstrip()[0] != "#")
    limit = Limit(2_000, "the Dockerfile has more than {} instructions.", "Join or remove some.")
    for number, line in content:
        limit.spend(1, file, number)
        parts = []
        while found := continued.search(line):
            parts.append(line[: found.start()])
            line = next(content, (0, ""))[1]
        keyword, rest, *_ = (*"".join([*parts, line]).strip().split(None, 1), "", "")
        if keyword.upper() not in _KEYWORDS:
            raise _not_an_instruction(keyword, f"{file}:{number}")
        heredocs = {}
        if keyword.upper() in ("RUN", "COPY", "ADD", "ONBUILD") and "<<" in rest:
            for start in filter(None, map(_HEREDOC.fullmatch, _WORD.findall(rest))):
                heredocs[start[3]] = _heredoc(start, numbered, f"{file}:{number}")
        yield Instruction(keyword.upper(), rest, file, number, heredocs)


def _not_an_instruction(word: str, where: str) -> ManifestError:
    if word.startswith(("{{", "{%")):
        return ManifestError(where, "this is an unrendered template.", "Render it first.")
    return ManifestError(
        where,
        "this line does not start with a Dockerfile instruction.",
        "Give a Dockerfile. If the line continues the one before, end that line with a backslash.",
    )


def _escape_character(lines: list[str]) -> str:
    for line in lines:
        if not (directive := _DIRECTIVE.fullmatch(line)):
            break
        if directive[1].lower() == "escape":
            return directive[2]
    return "\\"


def _heredoc(start: re.Match[str], lines: Iterator[tuple[int, str]], where: str) -> tuple[str, int]:
    body: list[str] = []
    for number, line in lines:
        line = line.lstrip("\t") if start[1] else line
        if line == start[3]:
            return "".join(body), number - len(body)
        body.append(line + "\n")
    raise ManifestError(
        where, "the here-document never ends.", "End it with its name, alone on a line."
    )


def _json_strings(text: str) -> list[str] | None:
    if not re.match(r'\[\s*["\]]', text):
        return None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not all(isinstance(each, str) for each in value):
        return None
    return [each.encode(errors="replace").decode() for each in value]  # No lone surrogates.


def _expand(word: str, lookup: Callable[[str], str | None]) -> str:
    def value(found: re.Match[str]) -> str:
        known = lookup(found[1] or found[2])
        if found[3] == "-":
            return known or found[4]
        if found[3] == "+":
            return found[4] if known else ""
        return found[0] if known is None else known

    def part(found: re.Match[str]) -> str:
        text = found[0]
        if text[0] == "'":
            return text[1:].removesuffix("'")
        return _VARIABLE.sub(value, text[1:].removesuffix('"') if text[0] == '"' else text)

    return re.sub(rf"""{_QUOTED}|[^'"]+""", part, word)
