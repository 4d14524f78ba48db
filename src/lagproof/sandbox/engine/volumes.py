"""The pods' volumes: directories of one tmpfs, which lasts while a container has it mounted."""

import csv
import io
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self

from ..base import File, Mount, SandboxError, StartError
from .archive import pack
from .client import Engine, EngineError

_ROOT = "/volumes"  # In the "mounter": the pause container that keeps the tmpfs mounted.
NO_SELINUX_LABEL = "--security-opt=label=disable"  # SELinux would deny access to bind mounts.


@dataclass(frozen=True)
class VolumeStore:
    name: str
    path: str  # On the engine's machine, which need not be this one.

    @classmethod
    async def create(cls, engine: Engine) -> Self:
        name = engine.new_name("files")
        in_memory = ("--opt", "type=tmpfs", "--opt", "device=tmpfs")
        await engine.call("volume", "create", "--label", engine.label, *in_memory, name)
        return cls(name, (await engine.inspect("volume", name))["Mountpoint"])

    @property
    def mount_flag(self) -> str:
        return f"--volume={self.name}:{_ROOT}"


def bind_flag(source: str, target: str, *, read_only: bool) -> str:
    fields = ["type=bind", f"source={source}", f"target={target}", f"ro={str(read_only).lower()}"]
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)  # A path may hold a comma.
    return f"--mount={line.getvalue()}"


class Volumes:
    """The volumes of one pod."""

    def __init__(self, engine: Engine, store: VolumeStore, mounter: str, pod: str) -> None:
        self._engine, self._store, self._mounter, self._pod = engine, store, mounter, pod
        self._created: set[str] = set()

    async def fill(self, volumes: Mapping[str, Mapping[str, File]]) -> None:
        try:
            entries: dict[str, File | None] = {self._path(name, ""): None for name in volumes}
            for name, files in volumes.items():
                entries |= {self._path(name, path): file for path, file in files.items()}
        except StartError as error:
            raise SandboxError(f"Cannot fill a volume: {error}.") from None
        if entries:
            await self._copy(entries)

    async def flag(self, mount: Mount) -> str:
        if self._path(mount.volume, "") not in self._created:
            raise StartError(f"the pod has no volume {mount.volume!r}")
        path = self._path(mount.volume, mount.sub_path)
        if path not in self._created:
            try:  # Check whether the subPath exists: an init container may have created it.
                await self._engine.call("cp", f"{self._mounter}:{_ROOT}/{path}", "-")
            except EngineError:
                await self._copy({path: None})  # The kubelet also creates a missing subPath.
        target = posixpath.join("/", mount.path)
        return bind_flag(f"{self._store.path}/{path}", target, read_only=mount.read_only)

    async def file_flag(self, file: File, target: str) -> str:
        """Store a file of our own, outside every volume, and return the flag that mounts it."""
        path = self._engine.new_name("file")
        await self._copy({path: file})
        return bind_flag(f"{self._store.path}/{path}", target, read_only=True)

    def _path(self, volume: str, relative: str) -> str:
        if relative.startswith("/") or ".." in relative.split("/"):
            raise StartError(f"the path {relative!r} leads out of volume {volume!r}")
        return str(PurePosixPath(self._pod, volume, relative))

    async def _copy(self, entries: Mapping[str, File | None]) -> None:
        parents = {str(parent) for path in entries for parent in PurePosixPath(path).parents[:-1]}
        with_parents = dict.fromkeys(sorted(parents - self._created)) | dict(entries)
        await self._engine.copy_in(f"{self._mounter}:{_ROOT}", pack(with_parents))
        self._created.update(with_parents)
