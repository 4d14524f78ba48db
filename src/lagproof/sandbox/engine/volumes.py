"""The pods' volumes, as directories in stores. A store is a volume of the engine."""

import csv
import io
import math
import mmap
import posixpath
import sys
import tarfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self

from ..base import File, Mount, SandboxError, StartError
from .archive import pack
from .client import Engine

NO_SELINUX_LABEL = "--security-opt=label=disable"  # SELinux would deny access to bind mounts.
_USAGE_PERIOD = 5  # Seconds between measurements. Each costs CPU that the rehearsal needs.
_MAX_READ = 2**20
_PAGE_SIZE = mmap.PAGESIZE if sys.platform == "linux" else 4096  # Or else that of the engine's VM.


@dataclass
class VolumeStore:
    name: str
    path: str  # On the engine's machine, which need not be this one.
    # The container through which files are copied. A tmpfs lasts only while this runs.
    mounter: str = ""

    @classmethod
    async def create(cls, engine: Engine, *, in_memory: bool, size: int = 0) -> Self:
        name = engine.new_name("files")
        options = ["--opt=type=tmpfs", "--opt=device=tmpfs"] if in_memory else []
        if size:  # In pages, because Podman takes `size` for a disk quota.
            options.append(f"--opt=o=nr_blocks={math.ceil(size / _PAGE_SIZE)}")
        await engine.call("volume", "create", "--label", engine.label, *options, name)
        return cls(name, (await engine.inspect("volume", name))["Mountpoint"])

    @property
    def mount_flag(self) -> str:
        return f"--volume={self.name}:/{self.name}"

    def address(self, path: str = "") -> str:
        """A path in the store, as the `cp` command takes it."""
        return f"{self.mounter}:/{self.name}/{path}"


def bind_flag(source: str, target: str, *, read_only: bool) -> str:
    fields = ["type=bind", f"source={source}", f"target={target}", f"ro={str(read_only).lower()}"]
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)  # A path may hold a comma.
    return f"--mount={line.getvalue()}"


class Volumes:
    """The volumes of one pod. `stores` has each one's store, and `own` holds lagproof's files."""

    def __init__(
        self, engine: Engine, pod: str, stores: Mapping[str, VolumeStore], own: VolumeStore
    ) -> None:
        self._engine, self._pod, self._stores, self._own = engine, pod, stores, own
        self._created: set[str] = set()
        self._usage: dict[str, tuple[float, int | None]] = {}  # With the time of its measurement.

    async def fill(self, volumes: Mapping[str, Mapping[str, File]]) -> None:
        for store in {each.name: each for each in self._stores.values()}.values():
            entries: dict[str, File | None] = {}
            try:
                for name in (name for name in volumes if self._stores[name] is store):
                    entries[self._path(name, "")] = None
                    entries |= {self._path(name, at): file for at, file in volumes[name].items()}
            except StartError as error:
                raise SandboxError(f"Cannot fill a volume: {error}.") from None
            await self._copy(store, entries)

    async def flag(self, mount: Mount) -> str:
        if not (store := self._stores.get(mount.volume)):
            raise StartError(f"the pod has no volume {mount.volume!r}")
        path = self._path(mount.volume, mount.sub_path)
        # An init container may have created the subPath. If not, the kubelet does.
        if path not in self._created and not await self._engine.copy_out(store.address(path)):
            await self._copy(store, {path: None})
        target = posixpath.join("/", mount.path)
        return bind_flag(f"{store.path}/{path}", target, read_only=mount.read_only)

    async def file_flag(self, file: File, target: str, *, read_only: bool = True) -> str:
        """Store a file of our own, outside every volume, and return the flag that mounts it."""
        path = self._engine.new_name("file")
        await self._copy(self._own, {path: file})
        return bind_flag(f"{self._own.path}/{path}", target, read_only=read_only)

    async def read(self, volume: str, path: str) -> bytes | None:
        """The start of a regular file, or None if there is no such file."""
        try:
            source = self._stores[volume].address(self._path(volume, path))
            copied = await self._engine.copy_out(source, keep=2 * _MAX_READ)
            with tarfile.open(fileobj=io.BytesIO(copied[0] if copied else b"")) as archive:
                entry = archive.next()
                file = archive.extractfile(entry) if entry and entry.isfile() else None
                return file.read(_MAX_READ) if file else None
        except (KeyError, StartError, tarfile.TarError):
            return None

    async def usage(self, volume: str) -> int | None:
        """The size of the volume as a tar archive, which is close to its disk usage."""
        measured_at, size = self._usage.get(volume, (-math.inf, None))
        if volume in self._stores and time.monotonic() - measured_at > _USAGE_PERIOD:
            source = self._stores[volume].address(self._path(volume, ""))
            size = copied[1] if (copied := await self._engine.copy_out(source)) else None
            self._usage[volume] = time.monotonic(), size
        return size

    def _path(self, volume: str, relative: str) -> str:
        if relative.startswith("/") or ".." in relative.split("/"):
            raise StartError(f"the path {relative!r} leads out of volume {volume!r}")
        return str(PurePosixPath(self._pod, volume, relative))

    async def _copy(self, store: VolumeStore, entries: Mapping[str, File | None]) -> None:
        parents = {str(parent) for path in entries for parent in PurePosixPath(path).parents[:-1]}
        with_parents = dict.fromkeys(sorted(parents - self._created)) | dict(entries)
        await self._engine.copy_in(store.address(), pack(with_parents))
        self._created.update(with_parents.keys() - {self._pod})  # Each store needs that one.
