"""Packs files as a tar stream for the engine, which may not share this machine's file system."""

import io
import tarfile
import time
from collections.abc import Mapping

from ..base import File


def pack(entries: Mapping[str, File | None]) -> bytes:
    """Make a tar archive of files by path. An entry of None becomes a world-writable directory."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for path, file in entries.items():
            entry = tarfile.TarInfo(path)
            entry.mtime = int(time.time())
            if file is None:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o777
                archive.addfile(entry)
            else:
                entry.size, entry.mode, entry.gid = len(file.content), file.mode & 0o777, file.group
                archive.addfile(entry, io.BytesIO(file.content))
    return stream.getvalue()
