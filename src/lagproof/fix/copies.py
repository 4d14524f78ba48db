"""The copies of the user's files: edited in memory, and written to a folder of their own."""

import difflib
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

import yaml

from lagproof.fix.changes import Change, patch
from lagproof.manifest import Document, ManifestError
from lagproof.manifest.editing import Encoding, locate, put
from lagproof.manifest.files import STDIN, display_name, objects_in, read_files
from lagproof.recording.files import replace_file

_STDIN_COPY = "rendered.yaml"
_PATCHES = "patches"  # kubectl and lagproof read no subfolder, so the folder stays applicable.
_PATCH_HEADER = "# Written by `lagproof rehearse --fix`.\n"
_RENDERED = re.compile(
    r"^# Source: |helm\.sh/chart|managed-by\W+(Helm|kustomize)|config\.kubernetes\.io/origin", re.M
)
_LONG_LINE = 160  # Characters. The diff shows only the changed fields of a longer line.


@dataclass
class _File:
    name: str
    copy: Path
    piped: bool
    encoding: Encoding
    original: str
    text: str
    objects: list[Document]  # Of the original.
    edited: list[Document]  # Of `text`, in the same order.


class Copies:
    def __init__(self, paths: Sequence[str], folder: str) -> None:
        """Reads the originals, once: a pipe cannot be read twice. Nothing is written yet."""
        self._folder = Path(folder)
        read = read_files(paths)
        self._inputs = [*filter(None, (_identity(name) for name, _, _ in read))]
        read = [(name, data, objects) for name, data, objects in read if objects]
        copies = _names([name for name, _, _ in read])
        self._files = []
        for (name, data, objects), copy in zip(read, copies, strict=True):
            encoding = Encoding.of(data)
            text, place = encoding.decode(data), self._folder / copy
            piped = _is_piped(name)
            self._files.append(_File(name, place, piped, encoding, text, text, objects, objects))
        for file in self._files:
            self._check(file.copy)

    @property
    def documents(self) -> list[Document]:
        return [document for file in self._files for document in file.edited]

    @property
    def paths(self) -> list[str]:
        return [display_name(str(file.copy)) for file in self._files]

    def apply(self, changes: Sequence[Change]) -> None:
        """Applies every change, or none and raises `EditError`: some do harm without the rest."""
        texts: dict[int, str] = {}
        for index, file in enumerate(self._files):
            for change in (each for each in changes if each.document in file.edited):
                path = (*locate(file.text, change.document), *change.path)
                text = texts.get(index, file.text)
                texts[index] = put(text, path, change.value, replacing=change.replacing)
        for index, text in texts.items():
            self._files[index].text = text

    def save(self) -> None:
        """Writes the copies and reads them back, so that `documents` has their lines."""
        for file in self._files:
            # A Secret's copy must be no easier to read than the original.
            mode = 0o600 if file.piped else os.stat(file.name).st_mode & 0o666 | 0o200
            self._write(file.copy, file.encoding.encode(file.text), mode)
            file.edited = [*objects_in(str(file.copy), file.copy.read_bytes())]

    def save_patches(self) -> list[str]:
        """Writes patches for files that Helm or kustomize rendered, and returns their paths."""
        written = []
        for file in self._files:
            if file.piped or _RENDERED.search(file.original):
                for before, after in zip(file.objects, file.edited, strict=True):
                    if before.data != after.data:
                        path = self._patch_path(f"{before.kind}-{before.name}".lower())
                        text = _PATCH_HEADER + yaml.safe_dump(patch(before, after), sort_keys=False)
                        self._write(path, text.encode(), file.copy.stat().st_mode & 0o666)
                        written.append(display_name(str(path)))
        return written

    def diff(self, mask: Callable[[str], str]) -> str:
        """A diff with no lines of context, since those could hold another object's password."""
        lines = []
        for file in (each for each in self._files if each.text != each.original):
            lines += [f"--- {display_name(file.name)}", f"+++ {display_name(str(file.copy))}"]
            old, new = (re.split(r"\r\n?|\n", text) for text in (file.original, file.text))
            for a, a_end, b, b_end in _differences(old, new):
                lines.append(f"@@ -{_range(a, a_end)} +{_range(b, b_end)} @@")
                removed, added = [*map(mask, old[a:a_end])], [*map(mask, new[b:b_end])]
                if len(removed) == len(added) == 1 and len(removed[0]) > _LONG_LINE:
                    removed, added = _shortened(removed[0], added[0])
                lines += [*(f"-{line}" for line in removed), *(f"+{line}" for line in added)]
        return "".join(f"{line}\n" for line in lines)

    def _patch_path(self, stem: str) -> Path:
        """A path that replaces no patch of the user's: an overlay may have one of this name."""
        names = chain([f"{stem}.yaml"], (f"{stem}-{number}.yaml" for number in count(2)))
        return next(filter(_is_free, (self._folder / _PATCHES / name for name in names)))

    def _check(self, path: Path) -> None:
        def refuse(problem: str) -> ManifestError:
            return ManifestError(f"--fix {self._folder}", problem, "Choose another folder.")

        if _identity(str(path)) in self._inputs:
            raise refuse(f"the copy {path} would overwrite an original.")
        nearest = next(each for each in path.absolute().parents if os.path.lexists(each))
        if os.path.isdir(path) or not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise refuse(f"cannot write {path}.")

    def _write(self, path: Path, data: bytes, mode: int) -> None:
        self._check(path)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, data, mode)
        except OSError as error:
            problem = f"cannot write it: {error.strerror}."
            raise ManifestError(str(path), problem, "Choose another folder for --fix.") from None


def _identity(name: str) -> tuple[int, int] | None:
    """A file's device and inode. Standard input may be redirected from a file too."""
    try:
        found = os.stat(sys.stdin.fileno() if name == STDIN else name)
    except OSError:
        return None
    return found.st_dev, found.st_ino


def _is_free(path: Path) -> bool:
    try:
        return path.read_bytes().startswith(_PATCH_HEADER.encode())
    except OSError:
        return not os.path.lexists(path)


def _is_piped(name: str) -> bool:
    return name == STDIN or not os.path.isfile(name) or name.startswith(("/dev/fd/", "/dev/stdin"))


def _names(files: Sequence[str]) -> list[str]:
    """Each file's own name. Files of the same name are told apart by a number."""
    names = [_STDIN_COPY if _is_piped(file) else os.path.basename(file) for file in files]
    seen: Counter[str] = Counter()
    taken = {name.lower() for name in names}  # Some file systems ignore case.
    for index, name in enumerate(names):
        seen[name.lower()] += 1
        if (number := seen[name.lower()]) > 1:
            stem, suffix = os.path.splitext(name)
            while (fresh := f"{stem}-{number}{suffix}").lower() in taken:
                number += 1
            names[index] = fresh
            taken.add(fresh.lower())
    return names


def _range(start: int, end: int) -> str:
    """A range of lines, as the header of a hunk in a unified diff writes it."""
    if end == start + 1:
        return f"{start + 1}"
    return f"{start + 1 if end > start else start},{end - start}"


def _shortened(old: str, new: str) -> tuple[list[str], list[str]]:
    """Just the fields that differ, since a whole file of JSON may be one line."""
    removed, added = (line.split(",") for line in (old, new))
    parts = [
        (removed[a:a_end], added[b:b_end]) for a, a_end, b, b_end in _differences(removed, added)
    ]
    before, after = (
        " [...] ".join(["", *(",".join(part[side]).strip() for part in parts if part[side]), ""])
        for side in (0, 1)
    )
    return [before.strip()], [after.strip()]


def _differences(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int, int, int]]:
    opcodes = difflib.SequenceMatcher(None, old, new).get_opcodes()
    return [(a, a_end, b, b_end) for tag, a, a_end, b, b_end in opcodes if tag != "equal"]
