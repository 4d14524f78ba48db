"""Sets up a container's files: its root, the kernel's file systems, and its volumes.

This runs in the child that is about to run_in_child the container. Its descriptors close on exec.
"""

import contextlib
import os
import stat
from collections.abc import Iterable, Mapping, Sequence

from . import layers, linux, users
from .command import RequestError, describe, search_path
from .linux import MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY
from .volumes import Volumes
from .wire import Message

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}
_DATA_ONLY = MS_NOSUID | MS_NODEV | MS_NOEXEC


_WORLD_WRITABLE = ("/tmp", "/var/tmp", "/run/lock")


def build(skeleton: layers.Skeleton, volumes: Volumes, user: users.User, spec: Message) -> None:
    cwd, home = _real(spec["cwd"]), _real(spec["env"].get("HOME", "/"))
    # Sources are taken first: they are about to be covered, or made read-only.
    sealed = spec["read_only"] or not user.is_root
    trees = [(path, linux.clone_tree(file), sealed) for path, file in volumes.system_files.items()]
    for volume, path, sub_path, read_only in spec["mounts"]:
        trees.append((path, linux.clone_tree(volumes.source(volume, sub_path, user)), read_only))
    devices = {
        name: linux.clone_tree(f"/dev/{name}")
        for name in _DEVICES
        if os.path.exists(f"/dev/{name}")
    }
    # A read-only mount does not protect a device, and root owns the disk's.
    linux.restrict(os.open("/", os.O_PATH), MS_RDONLY | MS_NOSUID | MS_NODEV, recursive=True)
    host_sys = linux.clone_tree("/sys")
    host = os.open("/", os.O_PATH)
    passwd_entry = users.passwd_entry(user, home)

    parents = [os.path.dirname(_real(path)) for path, _, _ in trees]
    layers.enter_new_root(skeleton, [cwd, home, *parents])
    for path, tree, _ in trees:
        with contextlib.suppress(OSError, RequestError):  # `_mount_volumes` reports it.
            _make_mount_point(_real(path), _is_folder(tree))
    if passwd_entry:
        with contextlib.suppress(OSError), open("/etc/passwd", "a") as passwd:
            passwd.write(passwd_entry)
    if sealed:
        # An image may give its user the working folder and a home. We cannot know, so we do.
        _seal_root(() if spec["read_only"] else (*_WORLD_WRITABLE, cwd, home))

    # The program may live in a folder that is about to be replaced, by us or by an emptyDir.
    tmp = _real("/tmp")
    paths = _paths_named(spec["argv"], spec["env"], spec["cwd"])
    needed = {
        tmp: (os.open(tmp, os.O_PATH), _entries_towards(paths, tmp)),
        "/dev/shm": (
            os.open("dev/shm", os.O_PATH, dir_fd=host),
            _entries_towards(paths, "/dev/shm"),
        ),
    }
    _mount_proc()
    _mount_sys(host_sys)
    _mount_dev(devices)
    _restore_entries("/dev/shm", *needed["/dev/shm"])
    _mount_volumes(trees, needed)


def _seal_root(exceptions: Iterable[str]) -> None:
    """Make the root read-only, except for these folders."""
    folders = {folder for folder in map(_real, exceptions) if os.path.isdir(folder)} - {"/"}
    writable = {folder: linux.clone_tree(folder) for folder in sorted(folders)}
    linux.restrict(os.open("/", os.O_PATH), MS_RDONLY, recursive=True)
    for folder, tree in writable.items():
        linux.attach(tree, folder)


def _mount_volumes(
    trees: Sequence[tuple[str, int, bool]], needed: Mapping[str, tuple[int, set[str]]]
) -> None:
    for path, tree, _ in sorted(trees, key=lambda item: _real(item[0]).count("/")):
        target = _real(path)
        try:
            _make_mount_point(target, _is_folder(tree))
            linux.attach(tree, target)
        except (OSError, RequestError) as error:
            raise RequestError(f"cannot mount a volume at {path}: {describe(error)}") from None
        if target in needed:
            _restore_entries(target, *needed[target])
    for _, tree, read_only in trees:  # Last, since a nested volume's mount point had to be made.
        if read_only:
            linux.restrict(tree, MS_RDONLY)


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


def _mount_sys(host_sys: int) -> None:
    """A fresh one lists the pod's interfaces. Where that is refused, the host's will do."""
    linux.attach(host_sys, "/sys")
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


def _entries_towards(paths: Iterable[str], folder: str) -> set[str]:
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


def _make_mount_point(path: str, folder: bool) -> None:
    if path == "/":
        raise RequestError("it would hide every file")
    if not os.path.exists(path):
        os.makedirs(path if folder else os.path.dirname(path), exist_ok=True)
        if not folder:
            _touch(path)
    elif os.path.isdir(path) != folder:
        found, wanted = ("file", "folder") if folder else ("folder", "file")
        raise RequestError(f"a {found} is there, and the source is a {wanted}")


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
