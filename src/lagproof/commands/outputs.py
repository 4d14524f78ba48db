"""Where results go. A path is checked before the run, and written only once there is a result."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lagproof.commands import OptionError


def check(
    outputs: Mapping[str, str | None], inputs: Iterable[str], copies: Sequence[str] = ()
) -> None:
    taken = {os.path.realpath(name): "an input" for name in inputs if name != "-"}
    taken |= {os.path.realpath(name): "a copy that --fix writes" for name in copies}
    to_be_made = {os.path.realpath(os.path.dirname(name)) for name in copies}
    taken |= dict.fromkeys(to_be_made, "given to --fix")
    to_be_made = {folder for folder in to_be_made if not os.path.exists(folder)}
    for flag, name in outputs.items():
        if name is None:
            continue
        key = name if name == "-" else os.path.realpath(name)
        if key in taken:
            raise OptionError(f"{flag} {name} is also {taken[key]}. Choose another file.")
        taken[key] = f"given to {flag}"
        if name != "-" and os.path.dirname(key) not in to_be_made and not _is_writable(name):
            raise OptionError(f"{flag} {name}: cannot write there. Choose another file.")


def _is_writable(name: str) -> bool:
    if os.path.exists(name):
        return not os.path.isdir(name) and os.access(name, os.W_OK)
    folder = os.path.dirname(name) or "."
    return bool(name) and os.path.isdir(folder) and os.access(folder, os.W_OK)


def write(name: str, data: bytes) -> None:
    if name == "-":
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return
    try:
        Path(name).write_bytes(data)
    except OSError as error:
        raise OptionError(f"cannot write {name}: {error.strerror}.") from None
