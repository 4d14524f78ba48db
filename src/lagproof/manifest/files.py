"""Reads the files and folders that a user gives, and finds the Kubernetes objects in them."""

import codecs
import errno
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lagproof.manifest.document import Document, Lines, ManifestError, unrendered
from lagproof.manifest.parsing import parse

MAX_BYTES = 64 * 2**20
STDIN = "<stdin>"
_SUFFIXES = (".yaml", ".yml", ".json")


def read(paths: Sequence[str]) -> list[Document]:
    """Every object in these files and folders; `-` is standard input."""
    return [document for name, data in contents(paths) for document in objects_in(name, data)]


def contents(paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    """The name and the bytes of each file."""
    files: dict[Path | None, str] = {}
    for path in paths:
        if path == "-":
            files[None] = STDIN
        else:
            for file in _files(Path(path)):
                files.setdefault(file.resolve(), str(file))
    for real, name in files.items():
        yield name, _content(name if real else None)


def objects_in(name: str, data: bytes) -> Iterator[Document]:
    for value, lines in parse(_decode(data, name), name):
        yield from _objects(shown(name), value, lines)


def read_text(name: str, *, errors: str = "strict") -> str:
    return _decode(_content(name), name, errors)


def shown(name: str) -> str:
    """A file name for reports. Bytes that are not UTF-8 are replaced, since JSON needs text."""
    return os.fsencode(name).decode(errors="replace")


def _files(path: Path) -> list[Path]:
    """List a folder's manifests. Like kubectl, skip subfolders, which often hold overlays."""
    try:
        if not path.is_dir():
            return [path]
        found = [f for f in sorted(path.iterdir()) if f.suffix.lower() in _SUFFIXES and f.is_file()]
    except OSError as error:
        raise _unreadable(str(path), error) from None
    found = [file for file in found if not file.name.startswith(".")]
    if not found:
        raise ManifestError(
            str(path),
            "the folder has no .yaml, .yml or .json file.",
            "Give the folder that holds the manifests; subfolders are not searched.",
        )
    return found


def _unreadable(name: str, error: OSError) -> ManifestError:
    return ManifestError(
        name,
        f"cannot read it: {error.strerror}.",
        "Give a manifest, a folder of them, or `-`. A command to run goes after `--`.",
    )


def _content(name: str | None) -> bytes:
    try:
        if name is None:
            if sys.stdin is None:
                raise OSError(errno.EBADF, "it is closed")
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with open(name, "rb") as file:
                data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise _unreadable(name or STDIN, error) from None
    if len(data) > MAX_BYTES:
        raise ManifestError(
            name or STDIN,
            f"larger than {MAX_BYTES // 2**20} MiB.",
            "Give only the workload, its Service, and their ConfigMaps and Secrets.",
        )
    return data


def _decode(data: bytes, name: str, errors: str = "strict") -> str:
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_utf16 else "utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ManifestError(f"{name}:{line}", "not UTF-8 text.", "Save it as UTF-8.") from None


def _objects(file: str, value: Any, lines: Lines) -> Iterator[Document]:
    """Unwrap lists, and skip documents with no `kind`, such as Helm values files."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _objects(file, item, lines.children[index])
    elif isinstance(value, dict) and isinstance(kind := value.get("kind"), str):
        if not (kind.endswith("List") and isinstance(value.get("items"), list)):
            document = Document(file, value, lines)
            if "{{" in document.name:  # Inside a word or quotes, a template is valid YAML.
                raise unrendered(document.where("metadata", "name"))
            yield document
            return
        # The API leaves the kind off the items of a typed list.
        implied = {"kind": kind.removesuffix("List"), "apiVersion": value.get("apiVersion")}
        items = [implied | item if isinstance(item, dict) else item for item in value["items"]]
        yield from _objects(file, items, lines.children["items"])
