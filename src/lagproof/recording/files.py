"""Writes a result so that no reader ever sees half of it."""

import tempfile
from pathlib import Path


def replace_file(path: Path, data: bytes, mode: int | None = None) -> None:
    """Writes by a rename, so that a failure leaves the earlier file intact. Follows no symlink."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".lagproof-") as scratch:
        fresh = Path(scratch, "new")
        fresh.write_bytes(data)
        if mode is not None:
            fresh.chmod(mode)
        fresh.replace(path)
