"""Parses YAML into JSON values and their line numbers, as kubectl would read it.

No message quotes a value from the file, since it may be a Secret's.
"""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import yaml

from lagproof.manifest.document import Lines, ManifestError, unrendered

MAX_DEPTH = 100
MAX_SEPARATORS = 4_000_000  # Lines, commas and brackets: a count of values that needs no parsing.
MAX_ALIASED_VALUES = 200_000

Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NON_SPACE = re.compile(r"\S")
_SURROGATE_PAIR = re.compile(r"\\\\|(\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)")
_TAG = "tag:yaml.org,2002:"
_TEMPLATE = re.compile(r"^\s*(- |[\w./-]+:\s+)?[\w./-]*\{\{")


def parse(text: str, file: str) -> Iterator[tuple[Any, Lines]]:
    """Each document of the text."""
    if sum(map(text.count, "\n,[{")) > MAX_SEPARATORS:
        raise ManifestError(
            file, f"more than {MAX_SEPARATORS:,} lines, commas and brackets.", "Split the file."
        )
    # Concatenated files may each start with a BOM.
    text = _json_as_yaml(text) or text.replace("\n\ufeff", "\n")
    try:
        _check_depth(text, file)
        converter = _Converter(file)
        for node in yaml.compose_all(text, Loader):
            yield converter.convert(node, node.start_mark.line + 1, depth=0)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, file) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        raise _broken(f"{file}:{line}", "a control character", "Remove it.") from None


def json_spans(text: str) -> list[tuple[int, int]]:
    """The start and end of each JSON value in the text. Empty unless the whole text is JSON."""
    spans, end = [], 0
    while start := _NON_SPACE.search(text, end):
        try:
            _, end = json.JSONDecoder().raw_decode(text, start.start())
        except (ValueError, RecursionError):
            return []
        spans.append((start.start(), end))
    return spans if re.match(r"\s*[\[{]", text) else []


def _json_as_yaml(text: str) -> str:
    """Rewrite the JSON that YAML rejects: concatenated values, and escaped surrogate pairs."""
    parts, previous_end = list[str](), 0
    for start, end in json_spans(text):
        # Put `---` on the value's own line, so that line numbers do not change.
        newlines = max(text.count("\n", previous_end, start), 1 if parts else 0)
        parts.append("\n" * newlines + f"--- {text[start:end]}")
        previous_end = end
    return _SURROGATE_PAIR.sub(lambda m: json.loads(f'"{m[1]}"') if m[1] else m[0], "".join(parts))


def _too_deep(where: str) -> ManifestError:
    return ManifestError(
        where, f"values are nested more than {MAX_DEPTH} deep.", "Flatten them, or the aliases."
    )


def _check_depth(text: str, file: str) -> None:
    # The composer recurses in C, where too deep a file would crash the process.
    depth = 0
    for event in yaml.parse(text, Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH and event.start_mark:
            raise _too_deep(f"{file}:{event.start_mark.line + 1}")


def _syntax_error(error: yaml.MarkedYAMLError, text: str, file: str) -> ManifestError:
    lines = text.splitlines() or [""]
    mark = error.problem_mark or error.context_mark
    number = min(mark.line + 1 if mark else 1, len(lines))
    first_line = error.context_mark.line + 1 if error.context_mark else number
    for near in (number, min(first_line, number), max(number - 1, 1)):
        if _TEMPLATE.match(lines[near - 1]):
            return unrendered(f"{file}:{near}")
    if re.match(r" *\t", lines[number - 1]):
        return _broken(f"{file}:{number}", "a tab in the indentation", "Indent with spaces.")
    for near in (number, max(number - 1, 1)):
        if found := re.match(r"\s*(```|//)", lines[near - 1]):
            stray = "a Markdown fence" if found[1] == "```" else "a `//` comment"
            return _broken(f"{file}:{near}", stray, "Remove the line.")
    if "\N{NO-BREAK SPACE}" in "".join(lines[max(number - 2, 0) : number]):
        problem = "a no-break space on this line or the one before"
        return _broken(f"{file}:{number}", problem, "Type a plain space in its place.")
    problem = re.sub(r"(alias|anchor|handle) '.*'", r"\1", error.problem or "bad syntax")
    span = f"line {number}" if first_line >= number else f"lines {first_line} to {number}"
    remedy = f"Check the indentation, quotes and brackets of {span}."
    return _broken(f"{file}:{number}", problem, remedy)


def _broken(where: str, problem: str, remedy: str) -> ManifestError:
    return ManifestError(where, f"broken YAML: {problem}.", remedy)


class _Converter:
    def __init__(self, file: str) -> None:
        self._file = file
        self._scalars = yaml.constructor.SafeConstructor()
        self._seen: set[yaml.Node] = set()
        self._aliased = 0

    def _where(self, node: yaml.Node) -> str:
        return f"{self._file}:{node.start_mark.line + 1}"

    def convert(self, node: yaml.Node, line: int, depth: int) -> tuple[Any, Lines]:
        if depth == 0:
            self._seen.clear()  # Aliases do not cross documents.
        if depth > MAX_DEPTH:
            raise _too_deep(self._where(node))
        self._aliased += node in self._seen
        self._seen.add(node)
        if self._aliased > MAX_ALIASED_VALUES:
            raise ManifestError(
                self._where(node),
                f"aliases expand to more than {MAX_ALIASED_VALUES:,} values.",
                "Use fewer aliases of aliases.",
            )
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, line, depth)
        if isinstance(node, yaml.SequenceNode):
            items = [self.convert(item, item.start_mark.line + 1, depth + 1) for item in node.value]
            children: dict[str | int, Lines] = dict(enumerate(lines for _, lines in items))
            return [value for value, _ in items], Lines(line, children)
        return self._scalar(node), Lines(line, {})

    def _mapping(self, node: yaml.MappingNode, line: int, depth: int) -> tuple[Any, Lines]:
        values: dict[str, Any] = {}
        children: dict[str | int, Lines] = {}
        written: dict[str, int] = {}
        for key, child in node.value:
            if not isinstance(key, yaml.ScalarNode):  # `{{ x }}` parses as a map keyed by a map.
                raise unrendered(self._where(key))
            value, lines = self.convert(child, key.start_mark.line + 1, depth + 1)
            if key.tag == f"{_TAG}merge":
                for source, source_lines in self._merged(key, value, lines):
                    for name in source.keys() - values.keys():
                        values[name], children[name] = source[name], source_lines.children[name]
                continue
            if key.value in written:
                raise ManifestError(
                    self._where(key),
                    f"duplicate key `{key.value}`, first on line {written[key.value]}.",
                    "Keep one of the two; if they belong to two objects, put `---` between those.",
                )
            values[key.value], children[key.value], written[key.value] = value, lines, lines.line
        return values, Lines(line, children)

    def _merged(self, key: yaml.Node, value: Any, lines: Lines) -> list[tuple[Any, Lines]]:
        sources = [(value, lines)]
        if isinstance(value, list):
            sources = list(zip(value, lines.children.values(), strict=True))
        if not all(isinstance(source, dict) for source, _ in sources):
            raise ManifestError(
                self._where(key), "`<<` can only merge mappings.", "Give it a mapping's alias."
            )
        return sources

    def _scalar(self, node: yaml.Node) -> Any:
        kind = node.tag.removeprefix(_TAG)
        # JSON has no dates, and kubectl's parser has no base-60 numbers such as 12:30.
        if kind in ("str", "timestamp", "value", "merge", "binary") or ":" in node.value:
            return node.value
        if kind in ("null", "bool", "int", "float"):
            try:
                value = getattr(self._scalars, f"construct_yaml_{kind}")(node)
            except (ValueError, LookupError):
                return node.value
            return value if kind != "float" or math.isfinite(value) else node.value
        raise ManifestError(
            self._where(node),
            "a value has a YAML tag that Kubernetes does not know.",
            "Quote the value if it starts with `!`, or render the file first.",
        )
