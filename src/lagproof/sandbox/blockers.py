"""Says why namespaces failed on this host, and what would let them work."""

import errno
import os
from dataclasses import dataclass
from pathlib import Path

_OLDEST_KERNEL = (5, 12)  # mount_setattr
_LIMITS = ("user", "net", "mnt", "pid", "uts", "ipc")


@dataclass(frozen=True)
class Blocker:
    reason: str
    remedy: str  # An imperative phrase.


@dataclass(frozen=True)
class HostSettings:
    kernel: tuple[int, ...] = _OLDEST_KERNEL
    zero_limit: str | None = None  # The name of a sysctl that allows no namespace of some type.
    unprivileged_clone_off: bool = False
    apparmor_restricts: bool = False
    seccomp: bool = False
    in_container: bool = False


def explain(failure: str, code: int | None, host: HostSettings) -> Blocker:
    """A setting is blamed only if it would cause the error that was seen."""
    denied = code in (errno.EPERM, errno.EACCES)
    if code == errno.ENOSPC:
        if host.zero_limit:
            return Blocker(
                f"namespaces are turned off by the sysctl {host.zero_limit}",
                f"run `sudo sysctl {host.zero_limit}=15000`",
            )
        return Blocker(
            f"a limit on namespaces has been reached ({failure})",
            "raise the user.max_*_namespaces sysctls",
        )
    if host.kernel < _OLDEST_KERNEL:
        return Blocker(f"this kernel is too old ({failure})", "use Linux 5.12 or later")
    if denied and host.unprivileged_clone_off:
        return Blocker(
            "user namespaces are turned off by the sysctl kernel.unprivileged_userns_clone",
            "run `sudo sysctl kernel.unprivileged_userns_clone=1`",
        )
    if host.in_container and (denied or code in (errno.ENOSYS, errno.EROFS, None)):
        culprit = "seccomp profile" if host.seccomp and "/proc" not in failure else "confinement"
        return Blocker(
            f"the container's {culprit} blocks namespaces ({failure})",
            "start the container with `--security-opt seccomp=unconfined --security-opt "
            "apparmor=unconfined --security-opt systempaths=unconfined`",
        )
    if denied and host.apparmor_restricts:
        return Blocker(
            "AppArmor restricts user namespaces, as it does by default since Ubuntu 24.04",
            "run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`",
        )
    if host.seccomp and (denied or code in (errno.ENOSYS, None)):
        return Blocker(
            f"a seccomp filter blocks namespaces ({failure})",
            "run lagproof outside the service or container that sets the filter",
        )
    if code == errno.EOPNOTSUPP and "veth" in failure:
        return Blocker("the kernel's veth driver is not loaded", "run `sudo modprobe veth`")
    return Blocker(
        f"namespaces cannot be set up ({failure})",
        "use a Linux host that allows unprivileged user namespaces",
    )


def read_host_settings() -> HostSettings:
    limits = (f"user.max_{kind}_namespaces" for kind in _LIMITS)
    version = os.uname().release.partition("-")[0].split(".")[:2]
    return HostSettings(
        kernel=tuple(map(int, version)) if "".join(version).isdigit() else _OLDEST_KERNEL,
        zero_limit=next((name for name in limits if _sysctl(name) == "0"), None),
        unprivileged_clone_off=_sysctl("kernel.unprivileged_userns_clone") == "0",
        apparmor_restricts=_sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1",
        seccomp="Seccomp:\t2" in _read("/proc/self/status"),
        in_container=any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv")))
        or "KUBERNETES_SERVICE_HOST" in os.environ,
    )


def _sysctl(name: str) -> str:
    return _read(f"/proc/sys/{name.replace('.', '/')}").strip()


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
