"""Writes a result so that no reader ever sees half of it."""

import tempfile
from pathlib import Path


def replace_file(path: Path, data: bytes, mode: int | None = None) -> None:
    """By a rename, so that a failure leaves the earlier file as it was. It follows no link."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".lagproof-") as scratch:
        fresh = Path(scratch, "new")
        fresh.write_bytes(data)
        if mode is not None:
            fresh.chmod(mode)
        fresh.replace(path)
