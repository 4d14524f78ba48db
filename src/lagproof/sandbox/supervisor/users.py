"""The user that a container runs as.

Without root, only one uid can be mapped. So each container gets a user namespace in which our uid
shows as the one that it asked for. `rootfs` and `volumes` then withhold what that user could not do
on a node.
"""

import os
import pwd
import struct
from collections.abc import Sequence
from typing import NamedTuple

from . import linux

_NOBODY = 65534
# By machine: its AUDIT_ARCH, the calls that change a file's owner, and those that change the user.
_SYSCALLS = {
    "x86_64": (0xC000003E, (92, 93, 94, 260), (105, 106, 113, 114, 116, 117, 119)),
    "aarch64": (0xC00000B7, (54, 55), (143, 144, 145, 146, 147, 149, 159)),
}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06  # Classic BPF instructions.
_ALLOW, _PRETEND_SUCCESS = 0x7FFF0000, 0x00050000  # The latter is SECCOMP_RET_ERRNO with 0.


class User(NamedTuple):
    uid: int
    gid: int
    groups: frozenset[int]  # Including `gid`.
    is_root: bool  # Whether it has root's access to files.


def resolve(uid: int | None, gid: int | None, groups: Sequence[int], non_root: bool) -> User:
    """With no runAsUser, the image would choose, and most images choose root.

    Such a container has root's access to files, but never uid 0: nginx would try to switch to
    another user, and PgBouncer would refuse to start.
    """
    if gid is None:  # A runtime gives group 0 to a uid that the image does not list.
        gid = (os.getegid() or _NOBODY) if uid is None else 0
    if uid is None:
        return User(os.geteuid() or _NOBODY, gid, frozenset([gid, *groups]), not non_root)
    return User(uid, gid, frozenset([gid, *groups]), uid == 0)


def passwd_entry(user: User, home: str) -> str:
    """A line for /etc/passwd if this machine lacks the user, whom the image may well list."""
    try:
        pwd.getpwuid(user.uid)
    except KeyError:
        return f"\nuser{user.uid}:x:{user.uid}:{user.gid}::{home}:/bin/sh\n"
    return ""


def become(user: User) -> None:
    outer_uid, outer_gid = os.geteuid(), os.getegid()
    linux.unshare(linux.CLONE_NEWUSER, "a container's user namespace")
    linux.write_setting("/proc/self/uid_map", f"{user.uid} {outer_uid} 1")
    linux.write_setting("/proc/self/gid_map", f"{user.gid} {outer_gid} 1")


def pretend_privileges(user: User) -> None:
    """Let root's chown, setuid and the like succeed and do nothing: no other user exists here."""
    if not user.is_root or os.uname().machine not in _SYSCALLS:
        return
    architecture, chown, setuid = _SYSCALLS[os.uname().machine]
    calls = (*chown, *setuid) if user.uid == 0 else chown
    program = [
        (_LOAD, 0, 0, 4),
        (_JUMP_IF_EQUAL, 0, len(calls) + 1, architecture),
        (_LOAD, 0, 0, 0),
    ]
    program += [(_JUMP_IF_EQUAL, len(calls) - index, 0, call) for index, call in enumerate(calls)]
    program += [(_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _PRETEND_SUCCESS)]
    linux.add_seccomp_filter([struct.pack("HBBI", *step) for step in program])
