"""Standard output and error that never raise, so that a failed write spoils no other output."""

import errno
import io
import os
import sys
from typing import Any

_CLOSED_PIPE = 141  # What a shell reports for SIGPIPE.
_failures: list[OSError] = []


class _TolerantFile(io.FileIO):
    failed = False

    def write(self, data: Any) -> int:
        if not self.failed:
            try:
                return super().write(data)
            except OSError as error:
                self.failed = True
                _failures.append(error)
        return len(data)


def tolerate_write_errors() -> None:
    """Otherwise Python, click and rich each exit with 1, which reads as "requests were lost"."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed. A report to it must fail, but progress not.
            mode = os.O_RDONLY if name == "stdout" else os.O_WRONLY
            setattr(
                sys, name, io.TextIOWrapper(io.FileIO(os.open(os.devnull, mode), closefd=False))
            )
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            buffer = io.BufferedWriter(_TolerantFile(stream.fileno(), "w", closefd=False))
            # backslashreplace: the locale may lack the letters in a pod's output.
            tolerant = io.TextIOWrapper(
                buffer, stream.encoding, "backslashreplace", line_buffering=True
            )
            setattr(sys, name, tolerant)


def status_after_writing(status: int) -> int:
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    if not _failures:
        return status
    if _failures[0].errno == errno.EPIPE:
        return _CLOSED_PIPE
    print(f"Error: cannot write the report: {_failures[0].strerror}.", file=sys.stderr)
    return 2
