"""Two tiny static Linux programs that run in containers: `pause` and a launcher for secrets.

They are generated here, so that no registry or compiler is needed and the user's image need not
contain anything. Each is a few system calls in machine code, one instruction per hex word, followed
by its data. To read one: `objdump -D -b binary -m i386:x86-64 --start-address=120 FILE`.
"""

import os
import signal
import socket
import struct
from collections.abc import Collection, Mapping

from ..base import File, SandboxError

_PAUSE = {
    "x86_64": (
        # rt_sigaction(SIGCHLD, data + 8, NULL, 8)
        "bf11000000 488d3565000000 31d2 41ba08000000 b80d000000 0f05"
        "bf02000000 89fe b829000000 0f05"  # socket(AF_INET, SOCK_DGRAM, 0)
        "89c7 be0c890000 488d155a000000 b810000000 0f05"  # ioctl(socket, SIOCDELRT, data + 40)
        "31ff 488d3522000000 31d2 b80e000000 0f05"  # rt_sigprocmask(SIG_BLOCK, data, NULL, 8)
        # rt_sigtimedwait(data, NULL, NULL, 8), until it gets a signal
        "4889f7 31f6 b880000000 0f05 85c0 78f5"
        "31ff b83c000000 0f05"  # exit(0)
    ),
    "aarch64": (
        "200280d2 81030010 020080d2 030180d2 c81080d2 010000d4"  # rt_sigaction
        "400080d2 410080d2 c81880d2 010000d4"  # socket
        "812191d2 42030010 a80380d2 010000d4"  # ioctl
        "000080d2 81010010 020080d2 e81080d2 010000d4"  # rt_sigprocmask
        "00010010 010080d2 281180d2 010000d4 80ffffb7"  # rt_sigtimedwait
        "000080d2 a80b80d2 010000d4"  # exit
    ),
}
_LAUNCHER = {
    "x86_64": (
        "59 488d5c2408 488d34cb"  # rbx = argv + 1; rsi = envp
        "31c0 50 48ad 4885c0 75f8"  # Push NULL, then each pointer in envp.
        # Push a pointer to each string at data + 64, up to an empty one.
        "488d358e000000 56 ac 84c0 75fb 3806 75f6"
        "4889e2"  # The stack is now the new environment.
        "4889de 48ad 803800 75f9"  # rsi = the arguments after the empty one
        "488b3b b83b000000 0f05 4883c308 4839f3 75ed"  # execve(*rbx++, rsi, rdx), until rbx == rsi
        "bf02000000 488d3518000000 ba40000000 b801000000 0f05"  # write(2, data, 64)
        "bf7f000000 b83c000000 0f05"  # exit(127)
    ),
    "aarch64": (
        "e2030091 440040f9 45400091 a10c048b"  # x5 = argv + 1; x1 = envp
        "000080d2 408c1ff8 208440f8 c0ffffb5"  # Push NULL and envp, below x2.
        "e1040010 418c1ff8 20144038 e0ffff35 20004039 80ffff35"  # Push the strings.
        "e10305aa 208440f8 00004039 c0ffff35"  # x1 = the arguments after the empty one
        "a08440f8 a81b80d2 010000d4 bf0001eb 81ffff54"  # execve
        "400080d2 e1000010 020880d2 080880d2 010000d4"  # write
        "e00f80d2 a80b80d2 010000d4"  # exit
    ),
}
_NOT_FOUND = b"exec: the command was not found in $PATH, or cannot be executed\n"  # 64 bytes.
_PODMAN_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
_ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
_BASE = 0x400000
_HEADER = struct.Struct("<16sHHIQQQIHHH6x")
_SEGMENT = struct.Struct("<IIQQQQQQ")


def pause(architecture: str, exit_on: Collection[int], *, delete_route: bool = False) -> File:
    """Like Kubernetes' pause, this reaps orphans and sleeps until one of the signals arrives.

    With `delete_route`, it first deletes its network's default route, which needs CAP_NET_ADMIN.
    """
    signals = struct.pack("<Q", sum(1 << (number - 1) for number in exit_on))
    ignore = struct.pack("<Q24x", signal.SIG_IGN)  # A struct sigaction. The kernel then reaps.
    # A struct rtentry for 0.0.0.0/0. With no address family, the kernel rejects the request.
    route = struct.pack("<8xH110x", socket.AF_INET if delete_route else socket.AF_UNSPEC)
    return _executable(architecture, _PAUSE, signals + ignore + route)


def launcher(architecture: str, env: Mapping[str, str]) -> File:
    """A program that adds `env`, which must not be empty, to its environment and execs a command.

    Its arguments are the paths to try, an empty string, and then the command's own arguments.
    """
    strings = b"".join(os.fsencode(f"{name}={value}\0") for name, value in env.items())
    return _executable(architecture, _LAUNCHER, _NOT_FOUND + strings + b"\0")


def _executable(architecture: str, code: Mapping[str, str], data: bytes) -> File:
    """A static ELF executable, whose one segment is the whole file."""
    architecture = _PODMAN_ARCHITECTURES.get(architecture, architecture)
    if architecture not in code:
        raise SandboxError(f"The container sandbox needs x86_64 or aarch64, not {architecture}.")
    machine, body = _ELF_MACHINES[architecture], bytes.fromhex(code[architecture]) + data
    ehsize, phsize = _HEADER.size, _SEGMENT.size
    entry, size = _BASE + ehsize + phsize, ehsize + phsize + len(body)
    header = _HEADER.pack(b"\x7fELF\2\1\1", 2, machine, 1, entry, ehsize, 0, 0, ehsize, phsize, 1)
    return File(header + _SEGMENT.pack(1, 5, 0, _BASE, _BASE, size, size, 0x10000) + body, 0o555)
