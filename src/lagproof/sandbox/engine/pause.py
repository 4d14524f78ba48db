"""Builds the pause image, whose container holds a pod's namespaces while others come and go.

Kubernetes pulls its pause image. This one is generated, so that no registry is needed and the
user's image does not have to contain `sleep`.
"""

import struct

from ..base import File, SandboxError
from .archive import pack
from .client import Engine

_X86_64 = bytes.fromhex(
    "b822000000"  # mov eax, 34 (pause)
    "0f05"  # syscall
    "ebf7"  # jmp to the start
)
_AARCH64 = struct.pack(
    "<7I",
    *(0xD2800000 + register for register in range(4)),  # mov x0..x3, 0
    0xD2800928,  # mov x8, 73 (ppoll, with no descriptors and no timeout)
    0xD4000001,  # svc 0
    0x17FFFFFA,  # b to the start
)
# The ELF machine number and the code, under Docker's and Podman's names for each architecture.
_MACHINES = {
    **dict.fromkeys(("x86_64", "amd64"), (62, _X86_64)),
    **dict.fromkeys(("aarch64", "arm64"), (183, _AARCH64)),
}
_BASE = 0x400000
_HEADER = struct.Struct("<16sHHIQQQIHHH6x")
_SEGMENT = struct.Struct("<IIQQQQQQ")


def program(architecture: str) -> bytes:
    """A static ELF executable, whose one segment is the whole file."""
    if architecture not in _MACHINES:
        raise SandboxError(f"The container sandbox needs x86_64 or aarch64, not {architecture}.")
    machine, code = _MACHINES[architecture]
    ehsize, phsize = _HEADER.size, _SEGMENT.size
    entry, size = _BASE + ehsize + phsize, ehsize + phsize + len(code)
    header = _HEADER.pack(b"\x7fELF\2\1\1", 2, machine, 1, entry, ehsize, 0, 0, ehsize, phsize, 1)
    return header + _SEGMENT.pack(1, 5, 0, _BASE, _BASE, size, size, 0x10000) + code


async def install(engine: Engine) -> str:
    """Import the image, whose only file is /pause, and return its name."""
    layer = pack({"pause": File(program(engine.info.architecture), 0o755)})
    name = f"localhost/{engine.new_name('pause')}"
    await engine.call("import", "--change", f"LABEL {engine.label}", "-", name, stdin=layer)
    return name
