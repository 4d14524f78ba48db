"""Turns a private copy of the host's mounts into a container's view of the files.

This runs in the child that is about to run_in_child the container. Its descriptors close on exec.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable, Mapping, Sequence

from . import linux
from .command import RequestError, describe, search_path
from .linux import MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY
from .volumes import STAGING, Volumes

Mount = tuple[str, str, str, bool]  # Volume, path, sub-path, read-only.

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}
_DATA_ONLY = MS_NOSUID | MS_NODEV | MS_NOEXEC


def build(
    volumes: Volumes, mounts: Sequence[Mount], argv: Sequence[str], env: Mapping[str, str], cwd: str
) -> None:
    # Sources are taken first: they are about to be covered, or made read-only.
    trees = [(path, linux.clone_tree(file), False) for path, file in volumes.system_files.items()]
    for volume, path, sub_path, read_only in mounts:
        trees.append((path, linux.clone_tree(volumes.source(volume, sub_path)), read_only))
    devices = {
        name: linux.clone_tree(f"/dev/{name}")
        for name in _DEVICES
        if os.path.exists(f"/dev/{name}")
    }

    linux.unmount(STAGING)

    # A read-only mount does not protect a device, and root owns the disk's.
    linux.restrict(os.open("/", os.O_PATH), MS_RDONLY | MS_NOSUID | MS_NODEV, recursive=True)
    # The program may live in a folder that is about to be replaced, by us or by an emptyDir.
    tmp = os.path.realpath("/tmp")
    paths = [path for path in _paths_named(argv, env, cwd) if os.path.exists(path)]
    needed = {
        folder: (os.open(folder, os.O_PATH), _entries_towards(paths, folder))
        for folder in (tmp, "/dev/shm")
    }
    _mount_tmp(tmp, cwd)
    _mount_proc()
    _mount_sys()
    _mount_dev(devices)
    _restore_entries("/dev/shm", *needed["/dev/shm"])

    # These stay writable until the end, for the mount points of nested volumes.
    read_only_later: list[int] = []
    for path, tree, read_only in sorted(trees, key=lambda item: _real(item[0]).count("/")):
        target = _real(path)
        try:
            _make_mount_point(target, _is_folder(tree), read_only_later)
            linux.attach(tree, target)
        except (OSError, RequestError) as error:
            raise RequestError(f"cannot mount a volume at {path}: {describe(error)}") from None
        if target in needed:
            _restore_entries(target, *needed[target])
        if read_only:
            read_only_later.append(tree)
    for tree in read_only_later:
        linux.restrict(tree, MS_RDONLY)


def _mount_tmp(tmp: str, cwd: str) -> None:
    """Mount a private, writable /tmp that still shows the host's files."""
    host = os.open(tmp, os.O_PATH)
    towards_cwd = _entries_towards([cwd], tmp)
    linux.mount("tmpfs", STAGING, MS_NOSUID | MS_NODEV)
    os.mkdir(f"{STAGING}/work")
    os.mkdir(f"{STAGING}/upper")
    os.chmod(f"{STAGING}/upper", 0o1777)
    layers = f"lowerdir={tmp},upperdir={STAGING}/upper,workdir={STAGING}/work,userxattr"
    try:
        linux.mount("overlay", tmp, MS_NOSUID | MS_NODEV, layers)
    except OSError:  # There is no overlayfs, or the host has mounts below /tmp.
        _cover_with_tmpfs(tmp, 0o1777)
    else:
        # The working folder is read-only anywhere else. A verdict must not depend on its place.
        _bind_entries(host, os.open(tmp, os.O_PATH), towards_cwd)


def _mount_proc() -> None:
    linux.mount("proc", "/proc", _DATA_ONLY)
    # Many of the kernel's knobs ask only for uid 0, not for a capability.
    for entry in list(os.scandir("/proc")):
        if entry.name.isdigit() or entry.is_symlink():
            continue
        if entry.is_dir() or entry.stat().st_mode & 0o222:
            tree = linux.clone_tree(entry.path)
            linux.restrict(tree, MS_RDONLY)
            linux.attach(tree, entry.path)


def _mount_sys() -> None:
    """A fresh one lists the pod's interfaces. Where that is refused, the host's will do."""
    with contextlib.suppress(OSError):
        cgroups = linux.clone_tree("/sys/fs/cgroup")  # Runtimes size their pools from it.
        linux.mount("sysfs", "/sys", MS_RDONLY | _DATA_ONLY)
        linux.attach(cgroups, "/sys/fs/cgroup")


def _mount_dev(devices: Mapping[str, int]) -> None:
    linux.mount("tmpfs", "/dev", MS_NOSUID, "mode=0755")
    for name, tree in devices.items():
        _touch(f"/dev/{name}")
        linux.restrict(tree, MS_RDONLY)  # Guards the node's mode; writes to the device work.
        linux.attach(tree, f"/dev/{name}")
    for name, target in _DEVICE_LINKS.items():
        os.symlink(target, f"/dev/{name}")
    os.mkdir("/dev/shm")
    linux.mount("tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV)
    os.mkdir("/dev/pts")
    linux.mount("devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "newinstance,ptmxmode=0666")


def _paths_named(argv: Sequence[str], env: Mapping[str, str], cwd: str) -> set[str]:
    """Every word of a command, or of its *PATH variables, that could be a path."""
    words = {cwd, *argv, *search_path(argv[0], env)}
    for argument in argv:
        words.update(word.strip("\"';") for word in argument.replace("=", " ").split())
    for name, value in env.items():
        if name.endswith("PATH"):
            words.update(value.split(":"))
    return {os.path.join(cwd, word) for word in words}


def _entries_towards(paths: Sequence[str], folder: str) -> set[str]:
    forms = {resolve(path) for path in paths for resolve in (os.path.normpath, os.path.realpath)}
    prefix = f"{folder}/"
    return {form[len(prefix) :].partition("/")[0] for form in forms if form.startswith(prefix)}


def _restore_entries(folder: str, host: int, names: Iterable[str]) -> None:
    """Show entries of the host's folder in what has replaced it, unless that has its own."""
    vacant = [name for name in names if _is_vacant(f"{folder}/{name}")]
    _bind_entries(host, os.open(folder, os.O_PATH), vacant)


def _is_vacant(path: str) -> bool:
    """Missing, or empty like the mount point that an earlier container left."""
    if os.path.isdir(path):
        return not os.listdir(path)
    return not os.path.exists(path) or os.path.getsize(path) == 0


def _make_mount_point(path: str, folder: bool, read_only_later: list[int]) -> None:
    if path == "/":
        raise RequestError("it would hide every file")
    if os.path.exists(path):
        if os.path.isdir(path) != folder:
            found, wanted = ("file", "folder") if folder else ("folder", "file")
            raise RequestError(f"a {found} is there, and the source is a {wanted}")
        return

    def create() -> None:
        os.makedirs(path if folder else os.path.dirname(path), exist_ok=True)
        if not folder:
            _touch(path)

    try:
        create()
    except OSError as error:
        if error.errno not in (errno.EROFS, errno.EACCES, errno.EOVERFLOW):
            raise
        ancestor = os.path.dirname(path)
        while not os.path.exists(ancestor):
            ancestor = os.path.dirname(ancestor)
        read_only_later.append(_cover_with_tmpfs(ancestor, 0o755))
        create()


def _cover_with_tmpfs(folder: str, mode: int) -> int:
    """Cover a folder with a tmpfs that shows the same entries, and has room for more."""
    try:
        names = os.listdir(folder)
    except PermissionError:  # Such as /root, of which the user sees nothing anyway.
        names = []
    original = os.open(folder, os.O_PATH)
    cover = linux.new_tmpfs()
    os.chmod(".", mode, dir_fd=cover)
    linux.attach(cover, folder)
    _bind_entries(original, cover, names)
    if folder == "/":  # A process does not see a mount on its own root.
        os.fchdir(cover)
        os.chroot(".")
    return cover


def _bind_entries(source: int, target: int, names: Iterable[str]) -> None:
    for name in names:
        try:
            mode = os.lstat(name, dir_fd=source).st_mode
            tree = None if stat.S_ISLNK(mode) else linux.clone_tree(name, source)
        except OSError:  # Deleted meanwhile, or another user's FUSE mount.
            continue
        with contextlib.suppress(FileExistsError):  # Left in a volume by an earlier container.
            if tree is None:
                os.symlink(os.readlink(name, dir_fd=source), name, dir_fd=target)
            elif stat.S_ISDIR(mode):
                os.mkdir(name, dir_fd=target)
            else:
                _touch(name, target)
        if tree is not None:
            with contextlib.suppress(FileNotFoundError):
                linux.attach(tree, name, target)
            os.close(tree)


def _real(path: str) -> str:
    return os.path.realpath(os.path.join("/", path))


def _is_folder(fd: int) -> bool:
    return stat.S_ISDIR(os.fstat(fd).st_mode)


def _touch(path: str, dir_fd: int | None = None) -> None:
    os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o644, dir_fd=dir_fd))
