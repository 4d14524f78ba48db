"""A pod's files, in a tmpfs of its own that only the sandbox's mount namespaces can see."""

import os
from collections.abc import Mapping

from . import linux
from .command import RequestError

# Pods' files are prepared in a tmpfs over this folder, which every Linux has. Children unmount it.
STAGING = "/dev/shm"

_SYSTEM_FILES = {
    "hosts": "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n{ip}\t{hostname}\n",
    "hostname": "{hostname}\n",
}

Files = Mapping[str, tuple[bytes, int]]  # Content and mode, by relative path.


def mount_staging() -> None:
    linux.mount("tmpfs", STAGING, linux.MS_NOSUID | linux.MS_NODEV, "mode=0700")


class Volumes:
    def __init__(self, ip: str, hostname: str, volumes: Mapping[str, Files]) -> None:
        self._root = f"{STAGING}/{ip}"
        self._folders = {name: f"{self._root}/{index}" for index, name in enumerate(volumes)}
        # What the kubelet provides, by its path in a container.
        self.system_files = {f"/etc/{name}": f"{self._root}/{name}" for name in _SYSTEM_FILES}
        os.mkdir(self._root)
        linux.mount("tmpfs", self._root, linux.MS_NOSUID | linux.MS_NODEV)
        try:
            for name, template in _SYSTEM_FILES.items():
                content = template.format(ip=ip, hostname=hostname).encode()
                _write(f"{self._root}/{name}", content, 0o644)
            for name, files in volumes.items():
                self._fill(name, files)
        except BaseException:
            self.remove()
            raise

    def source(self, name: str, sub_path: str) -> str:
        """What to mount. As in Kubernetes, a missing `sub_path` is made as a folder."""
        path = self._resolve(name, sub_path)
        if not os.path.exists(path):
            os.makedirs(path)
        return path

    def remove(self) -> None:
        linux.unmount(self._root)
        os.rmdir(self._root)  # Also detaches the copies in other pods' mount namespaces.

    def _fill(self, name: str, files: Files) -> None:
        os.mkdir(self._folders[name])
        os.chmod(self._folders[name], 0o777)
        for relative, (content, mode) in files.items():
            try:
                path = self._resolve(name, relative)
                os.makedirs(os.path.dirname(path), exist_ok=True)
                _write(path, content, mode)
            except (OSError, ValueError) as error:
                why = getattr(error, "strerror", error)
                raise RequestError(f"cannot write {relative!r} in volume {name!r}: {why}") from None

    def _resolve(self, name: str, relative: str) -> str:
        if name not in self._folders:
            raise RequestError(f"the pod has no volume {name!r}")
        folder = os.path.realpath(self._folders[name])
        path = os.path.realpath(os.path.join(folder, relative))
        if os.path.commonpath([folder, path]) != folder:
            raise RequestError(f"the path {relative!r} leads out of volume {name!r}")
        return path


def _write(path: str, content: bytes, mode: int) -> None:
    with open(path, "xb") as file:
        file.write(content)
    os.chmod(path, mode & 0o777)
