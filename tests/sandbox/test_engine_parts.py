"""The parts of the container sandbox that need no engine."""

import json
import os
import platform
import signal
import subprocess
import sys
import time

import pytest

from lagproof.sandbox import Image, NoEngineError, StartError
from lagproof.sandbox.engine import cleanup, images, programs
from lagproof.sandbox.engine.client import Engine, EngineInfo
from lagproof.sandbox.engine.variables import EnvPasser

DOCKER = {"ServerVersion": "28.2.2", "Architecture": "aarch64", "NCPU": 8, "CpuCfsQuota": True}
NO_MEMORY = {"resources.limits.memory"}
NO_CGROUPS = {*NO_MEMORY, "resources.limits.cpu", "shareProcessNamespace", "hostPID"}
PODMAN = {"host": {"arch": "amd64", "cpus": 2}, "version": {"Version": "4.3.1"}}
STOPPED = {"ServerErrors": ["Cannot connect to the Docker daemon"]}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts stand-ins that only answer `info` on an empty PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("LAGPROOF_ENGINE")

    def install(**answers):
        for name, info in answers.items():
            (tmp_path / name).write_text(f"#!/bin/sh\necho '{json.dumps(info)}'\n")
            (tmp_path / name).chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("installed", "chosen", "info"),
    [
        ({"docker": DOCKER, "podman": PODMAN}, "", ("Docker", "28.2.2", "aarch64", 8, NO_MEMORY)),
        (
            {"docker": DOCKER, "podman": PODMAN},
            "podman",
            ("Podman", "4.3.1", "amd64", 2, NO_CGROUPS),
        ),
        ({"docker": STOPPED, "podman": PODMAN}, "", ("Podman", "4.3.1", "amd64", 2, NO_CGROUPS)),
        ({"docker": PODMAN}, "", ("Podman", "4.3.1", "amd64", 2, NO_CGROUPS)),
    ],
)
async def test_the_first_engine_that_answers_is_used(install, monkeypatch, installed, chosen, info):
    install(**installed)
    monkeypatch.setenv("LAGPROOF_ENGINE", chosen)
    assert (await Engine.find()).info == EngineInfo(*info)


async def test_with_no_engine_the_error_gives_each_reason_and_both_remedies(install):
    install(docker=STOPPED)
    expected = "Cannot connect.*podman is not installed.*start Docker or Podman.*after `--`"
    with pytest.raises(NoEngineError, match=expected):
        await Engine.find()


async def test_docker_gets_no_value_as_a_flag_and_no_variable_that_affects_its_cli():
    variables = EnvPasser(Engine("docker", EngineInfo.from_json(DOCKER)))
    env = {"A": "1", "KEY": "x\ny", "HOME": "/h", "TOKEN": "t"}
    passed = await variables.arguments(env, ["TOKEN"], {})
    flags = [flag for flag in passed.flags if "proxy" not in flag.lower()]
    assert flags == ["--env=KEY", "--env-file=/dev/stdin"]
    assert {name: value for name, value in passed.env.items() if value} == {"KEY": "x\ny"}
    assert (passed.stdin, passed.for_launcher) == (b"A=1\nHOME=/h\n", {"TOKEN": "t"})
    with pytest.raises(StartError, match="DOCKER_HOST"):
        await variables.arguments({"DOCKER_HOST": "x\n"}, [], {})


@pytest.mark.parametrize("written", ["SIGQUIT", "quit", "3"])
def test_a_stopsignal_may_be_a_name_or_a_number(written):
    assert Image.from_json({"Id": "x", "Config": {"StopSignal": written}}).stop_signal == "SIGQUIT"


def test_an_entrypoint_of_one_empty_string_means_no_entrypoint():
    image = Image.from_json({"Id": "x", "Config": {"Entrypoint": [""], "Cmd": ["serve"]}})
    assert image.argv([], []) == ["serve"]


@pytest.mark.parametrize(
    ("reference", "prefix"),
    [("nginx:1.2", "docker.io/library/"), ("a/b", "docker.io/"), ("a.io/b", ""), ("a:5/b", "")],
)
def test_a_short_name_is_pulled_from_where_a_cluster_would(reference, prefix):
    assert images.qualified(reference) == prefix + reference


def test_only_a_run_that_is_dead_or_a_day_old_is_abandoned():
    machine, own, _ = cleanup.new_run_id().split("-")
    with subprocess.Popen([sys.executable, "-V"], stdout=subprocess.DEVNULL) as dead:
        pass

    def abandoned(machine, pid, age):
        return cleanup.is_abandoned(f"lagproof-{machine}-{pid}-{int(time.time()) - age:08x}abcd-c1")

    assert abandoned(machine, dead.pid, 0)
    assert not abandoned(machine, own, 0)
    assert not abandoned("0" * 8, dead.pid, 3600)
    assert abandoned("0" * 8, own, 90000)
    assert not cleanup.is_abandoned("lagproof-of-the-user")


@pytest.mark.skipif(sys.platform != "linux", reason="it is a Linux program")
def test_the_pause_program_sleeps_until_its_signal(tmp_path):
    pause = programs.pause(platform.machine(), [signal.SIGTERM])
    with subprocess.Popen([_install(tmp_path, pause)]) as process:
        while (state := _state(process.pid)) not in "SZ":
            os.sched_yield()
        process.terminate()
    assert (state, process.returncode) == ("S", 0)


@pytest.mark.skipif(sys.platform != "linux", reason="it is a Linux program")
def test_the_launcher_adds_its_variables_and_runs_the_first_path_that_exists(tmp_path):
    launcher = _install(tmp_path, programs.launcher(platform.machine(), {"A": "é\n=", "B": ""}))

    def run(*args):
        return subprocess.run([launcher, *args], env={"C": "c"}, capture_output=True, text=True)

    found = run("/missing/env", "/usr/bin/env", "", "env", "-0")
    assert sorted(found.stdout.split("\0")) == ["", "A=é\n=", "B=", "C=c"]
    missing = run("/missing/env", "", "env")
    assert (missing.returncode, missing.stderr.endswith("executed\n")) == (127, True)


def _install(folder, file):
    (folder / "program").write_bytes(file.content)
    (folder / "program").chmod(file.mode)
    return folder / "program"


def _state(pid):
    with open(f"/proc/{pid}/stat") as stat:
        return stat.read().rpartition(")")[2].split()[0]
