"""Keeps the last lines of a process's output."""

from collections.abc import Callable

_KEPT = 64 * 1024
_SHOWN_CHARACTERS = 4000


class Tail:
    def __init__(self) -> None:
        self._data = bytearray()
        self._cut = False

    def write(self, chunk: bytes) -> None:
        self._data += chunk
        self._cut |= len(self._data) > _KEPT
        del self._data[:-_KEPT]

    def text(self, mask: Callable[[str], str], lines: int = 30) -> str:
        # Masked before it is shortened, since half a secret would no longer match.
        kept = mask(self._data.decode(errors="replace")).splitlines(keepends=True)
        if self._cut and len(kept) > 1:
            del kept[0]
        return "".join(kept[-lines:])[-_SHOWN_CHARACTERS:]
