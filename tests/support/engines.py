"""A Podman or Docker of the tests' own, with images made from this machine's programs."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

TOOLS = Path(__file__).resolve().parents[2] / "tools"
BASE = "localhost/base"  # It has dash, Python and nginx, but no `sleep`.

_DOCKER_TOOLS = os.environ.get("PRIVATE_DOCKER_TOOLS") or Path.home() / ".cache/private-docker"
_NEEDS = {"podman": ("podman", "slirp4netns", "newuidmap"), "docker": ("dockerd", "containerd")}


class PrivateEngine:
    """`where` is `enter` or `remote`, as in tools/private-podman and tools/private-docker."""

    def __init__(self, name, folder):
        self.name, self.folder = name, folder

    def prefix(self, where="enter"):
        return [str(TOOLS / f"private-{self.name}"), where, str(self.folder)]

    def __call__(self, *args, where="enter", **options):
        command = [*self.prefix(where), self.name, *map(str, args)]
        done = subprocess.run(command, capture_output=True, **options)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def add_base(self, where="enter"):
        files = subprocess.check_output([TOOLS / "host-image", "sh", "python3", "nginx"])
        self("import", "-", BASE, where=where, input=files)


@contextmanager
def private_engine(name, folder):
    path = f"{os.environ['PATH']}:/usr/sbin:{_DOCKER_TOOLS}/usr/sbin"
    programs = (*_NEEDS[name], "runc", "iptables", "nginx")
    missing = [program for program in programs if not shutil.which(program, path=path)]
    if missing or os.geteuid() or not Path("/sys/fs/cgroup/memory").is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"tools/private-{name} needs {', '.join(missing) or 'root and cgroup v1'}")
    engine = PrivateEngine(name, folder)
    # It ends when its standard input does, even if pytest is killed.
    command = [*engine.prefix("run"), "sh", "-c", "echo up; cat"]
    try:
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
            assert running.stdout.readline() == b"up\n"
            yield engine
    finally:
        shutil.rmtree(folder)
