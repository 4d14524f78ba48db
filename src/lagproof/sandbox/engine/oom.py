"""Reads the kernel's count of OOM kills in a container's cgroup."""

import contextlib
import re
from pathlib import Path


def counter_of(pid: int) -> Path | None:
    """The file that counts OOM kills in this process's memory cgroup, under cgroup v1 or v2."""
    with contextlib.suppress(OSError):
        groups = Path(f"/proc/{pid}/cgroup").read_text()
        if v1 := re.search(r"^\d+:memory:/(.+)", groups, re.MULTILINE):
            return Path("/sys/fs/cgroup/memory", v1[1], "memory.oom_control")
        if v2 := re.search(r"^0::/(.+)", groups, re.MULTILINE):
            return Path("/sys/fs/cgroup", v2[1], "memory.events")
    return None


def has_killed(counter: Path) -> bool:
    with contextlib.suppress(OSError):  # The cgroup is removed when its container exits.
        return bool(re.search(r"^oom_kill [1-9]", counter.read_text(), re.MULTILINE))
    return False
