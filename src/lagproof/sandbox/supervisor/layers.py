"""Builds a root file system that shows the host's files, and keeps every write in memory.

Each top-level folder is an overlay, since a user namespace may not overlay a folder that has mounts
below it, as / always has.

An overlay cannot copy up what another user owns, because only our own uid is mapped. So an extra
layer, the `Skeleton`, repeats the host's system folders under our uid.
"""

import contextlib
import os
import shutil
import stat
from collections import deque
from collections.abc import Collection, Iterable

from . import linux
from .linux import MS_NODEV, MS_NOSUID
from .volumes import STAGING

_SKELETON = f"{STAGING}/skeleton"
_SCRATCH = f"{STAGING}/scratch"  # Each container mounts a tmpfs of its own here.
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
# Where servers write. These get a writable stand-in even where an overlay is impossible.
_STATE_FOLDERS = ("/etc", "/run", "/tmp", "/var/cache", "/var/lib", "/var/log", "/var/tmp")
_OTHER_FOLDERS = ("/var", "/usr/local", "/opt", "/srv")
_FOLDERS_PER_TREE = 400  # Bounds the time that the skeleton takes. The shallowest come first.
_LARGEST_COPY = 64 * 1024


class Skeleton:
    """Made once, and shared read-only by all containers."""

    def __init__(self) -> None:
        self.sockets: list[str] = []  # A connect through an overlay would not reach these.
        self._trees: set[str] = set()
        os.mkdir(_SKELETON)
        os.mkdir(_SCRATCH)
        for folder in (*_STATE_FOLDERS, *_OTHER_FOLDERS):
            if not folder.endswith("/tmp"):  # Anyone may write there already.
                self.add_tree(folder)

    def add_tree(self, top: str) -> None:
        if top in self._trees or top == "/" or is_within(top, _KERNEL_FOLDERS):
            return
        self._trees.add(top)
        queue = deque([top])
        for _ in range(_FOLDERS_PER_TREE):
            if queue:
                with contextlib.suppress(OSError):  # Missing, unreadable or just deleted.
                    queue.extend(self._add_folder(queue.popleft(), top))

    def _add_folder(self, folder: str, top: str) -> list[str]:
        """Returns its subfolders."""
        status = os.lstat(folder)
        if not stat.S_ISDIR(status.st_mode) or status.st_dev != os.lstat(top).st_dev:
            return []
        if not _is_ours(status):
            _mirror(folder, _SKELETON)
        subfolders = []
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                subfolders.append(entry.path)
            elif entry.is_file(follow_symlinks=False):
                if top in ("/etc", "/run", "/var/log"):
                    _adopt_file(entry.path, keep_content=top != "/var/log")
            elif is_within(top, ("/run", "/var")) and _is_socket(entry):
                self.sockets.append(entry.path)
        return [path for path in subfolders if path not in self._trees]


def enter_new_root(skeleton: Skeleton, folders: Iterable[str]) -> None:
    """Make the overlays this process's root. `folders` will be writable, whoever owns them."""
    linux.mount("tmpfs", _SCRATCH, MS_NOSUID | MS_NODEV)
    root, wanted = f"{_SCRATCH}/root", {*_STATE_FOLDERS, *folders}
    for name in ("root", "upper", "work"):
        os.mkdir(f"{_SCRATCH}/{name}")
    for folder in wanted:
        with contextlib.suppress(OSError):  # The rest of the path is not on the host.
            _mirror(folder, f"{_SCRATCH}/upper")
    linux.mount("tmpfs", root, MS_NOSUID | MS_NODEV, "mode=0755")
    _show_entries("/", root, wanted)
    for path in skeleton.sockets:
        with contextlib.suppress(OSError):
            linux.attach(linux.clone_tree(path), root + path)
    tree = linux.clone_tree(root)
    linux.unmount(STAGING)
    linux.attach(tree, "/")
    os.fchdir(tree)  # A process does not see a mount on its own root.
    os.chroot(".")


def is_within(path: str, folders: Iterable[str]) -> bool:
    return any(path == folder or path.startswith(f"{folder}/") for folder in folders)


def _show_entries(folder: str, root: str, wanted: Collection[str]) -> None:
    for entry in list(os.scandir(folder)):
        path, target = entry.path, root + entry.path
        # An entry may be deleted meanwhile, or be a stale NFS mount or another user's FUSE mount.
        with contextlib.suppress(OSError):
            if entry.is_symlink():
                os.symlink(os.readlink(path), target)
            elif entry.is_dir():
                os.mkdir(target)
                if path not in _KERNEL_FOLDERS and os.access(path, os.X_OK):
                    _show_folder(path, root, wanted)
            elif not _copy_if_small(path, target):
                os.mknod(target)
                linux.attach(linux.clone_tree(path), target)


def _show_folder(folder: str, root: str, wanted: Collection[str]) -> None:
    target = root + folder
    try:
        _overlay(folder, target)
    except OSError:  # It has mounts below it, or its file system cannot be a layer.
        if any(is_within(path, [folder]) for path in wanted) and os.access(folder, os.R_OK):
            os.chmod(target, _mode_for_us(folder))
            _show_entries(folder, root, wanted)
        else:
            linux.attach(linux.clone_tree(folder), target)  # Read-only, as all the host's mounts.


def _overlay(folder: str, target: str) -> None:
    upper, work = f"{_SCRATCH}/upper{folder}", f"{_SCRATCH}/work{folder}"
    _mirror(folder, f"{_SCRATCH}/upper")
    os.makedirs(work)
    lower = [path for path in (_SKELETON + folder, folder) if os.path.isdir(path)]
    fds = [os.open(path, os.O_PATH) for path in (upper, work, *lower)]
    try:
        # By descriptor, since a comma or colon in a name would break the options.
        upper, work, *lower = (f"/proc/self/fd/{fd}" for fd in fds)
        options = f"lowerdir={':'.join(lower)},upperdir={upper},workdir={work},userxattr"
        linux.mount("overlay", target, MS_NOSUID | MS_NODEV, options)
    finally:
        for fd in fds:
            os.close(fd)


def _mirror(folder: str, layer: str) -> None:
    """Repeat a folder of the host, and its parents, in a layer."""
    copy = layer + folder
    if os.path.isdir(copy):
        return
    _mirror(os.path.dirname(folder), layer)
    mode = _mode_for_us(folder)
    if not os.path.isdir(folder):
        raise NotADirectoryError
    os.mkdir(copy)
    os.chmod(copy, mode)
    if not os.access(folder, os.X_OK):  # Hide the original, in which every lookup would fail.
        os.setxattr(copy, "user.overlay.opaque", b"y")


def _adopt_file(path: str, *, keep_content: bool) -> None:
    with contextlib.suppress(OSError):
        if not _is_ours(os.lstat(path)):
            _mirror(os.path.dirname(path), _SKELETON)
            if keep_content:
                _copy_if_small(path, _SKELETON + path)
            else:
                os.mknod(_SKELETON + path, 0o644)


def _copy_if_small(path: str, target: str) -> bool:
    status = os.lstat(path)
    small = stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_COPY
    if not (small and os.access(path, os.R_OK)):
        return False
    shutil.copyfile(path, target)
    os.chmod(target, status.st_mode & 0o777 | 0o600)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
    return True


def _mode_for_us(folder: str) -> int:
    return os.stat(folder).st_mode & 0o1777 | 0o700


def _is_ours(status: os.stat_result) -> bool:
    # Other users' files show as nobody's. If we are nobody, they cannot be told from ours.
    return (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid()) and status.st_uid != 65534


def _is_socket(entry: os.DirEntry[str]) -> bool:
    return not entry.is_symlink() and stat.S_ISSOCK(entry.stat().st_mode)
