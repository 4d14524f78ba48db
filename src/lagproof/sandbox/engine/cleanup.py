"""Removes a run's containers, networks, volumes and images, and those left by runs that died.

This is a separate process that waits for its standard input to close, so it also cleans up after
lagproof is killed. It runs as a script, and may import only the standard library.
"""

import contextlib
import hashlib
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

LABEL = "lagproof.run"

_RUN_ID = re.compile(r"lagproof-(([0-9a-f]{8})-(\d{1,9})-([0-9a-f]{8})[0-9a-f]{4})-")
_MAX_RUN_AGE = 86400  # Seconds after which a run counts as dead, even if its PID is not visible.
_COMMAND_TIMEOUT = 60
_ATTEMPTS = 3
_FILTER = f"--filter=label={LABEL}"
# The list and remove commands for each kind of resource. Containers go first: they use the rest.
_RESOURCES = (
    (("ps", "--all", _FILTER, "--format={{.Names}}"), ("rm", "--force", "--volumes")),
    (("network", "ls", _FILTER, "--format={{.Name}}"), ("network", "rm")),
    (("volume", "ls", _FILTER, "--format={{.Name}}"), ("volume", "rm")),
    (("images", "--format={{.Repository}}"), ("rmi",)),  # A built image has a name, but no label.
)
_PODMAN_SECRETS = (("secret", "ls", "--format={{.Name}}"), ("secret", "rm"))


def new_run_id() -> str:
    """Make an id from the machine, PID and start time, which `is_abandoned` reads back."""
    return f"{_machine_id()}-{os.getpid()}-{int(time.time()):08x}{secrets.token_hex(2)}"


def is_abandoned(name: str) -> bool:
    if not (found := _RUN_ID.search(name)):
        return False
    if found[2] == _machine_id():
        try:
            os.kill(int(found[3]), 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
    return time.time() - int(found[4], 16) > _MAX_RUN_AGE


def _machine_id() -> str:
    """Identify the host and PID namespace: CI jobs may share an engine, but not their PIDs."""
    identity = socket.gethostname()
    with contextlib.suppress(OSError):
        identity += os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(identity.encode()).hexdigest()[:8]


def temp_dir(run: str) -> str:
    """The directory for the CLI's temporary files: in memory if possible, as they hold Secrets."""
    return os.path.join(_temp_root(), f"lagproof-{run}-spool")


def _temp_root() -> str:
    return "/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir()


def start(program: str, engine: str, run: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, program, engine, run],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )


def finish(process: subprocess.Popen[bytes], program: str, engine: str, run: str) -> None:
    """Block until the run's resources are removed, or the engine has failed several times."""
    process.communicate(b"done")
    if process.returncode:  # The cleanup process was killed, so do its work here.
        _remove(program, engine, lambda name: run in name)


def _remove(program: str, engine: str, matches: Callable[[str], bool]) -> None:
    for name in filter(matches, os.listdir(_temp_root())):
        shutil.rmtree(os.path.join(_temp_root(), name), ignore_errors=True)
    for listing, removal in (*_RESOURCES, _PODMAN_SECRETS) if engine == "Podman" else _RESOURCES:
        for _ in range(_ATTEMPTS):
            with contextlib.suppress(subprocess.SubprocessError, OSError):
                if names := [*filter(matches, _output_of(program, *listing).split())]:
                    _output_of(program, *removal, *names)
                break


def _output_of(*argv: str) -> str:
    return subprocess.run(
        argv,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=True,
        timeout=_COMMAND_TIMEOUT,
    ).stdout


def _main(program: str, engine: str, run: str) -> None:
    _remove(program, engine, is_abandoned)
    crashed = not sys.stdin.read()
    _remove(program, engine, lambda name: run in name)
    if crashed:  # CLI commands that were still running may create more resources.
        time.sleep(2)
        _remove(program, engine, lambda name: run in name)


if __name__ == "__main__":
    _main(*sys.argv[1:])
