"""The plugin as another project meets it: through its entry point, in a pytest of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.real_cluster import PROGRAMS

EXAMPLE = Path(__file__).parents[2] / "examples" / "operator"


def run_pytest(folder, *options, **env):
    command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", *options]
    command += ["-p", "no:hypothesispytest"]  # It is slow to load.
    env = {**os.environ, "PYTEST_ADDOPTS": "", "KUBEBUILDER_ASSETS": "", **env}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_the_example_operator_passes_its_tests(kubeconfig):
    options = [f"--lagproof-kubeconfig={kubeconfig}"] if kubeconfig else []
    assert "\n3 passed" in run_pytest(EXAMPLE, *options)
    assert len((EXAMPLE / "pools.py").read_text().splitlines()) < 60


def test_it_loads_nothing_until_used_and_then_ignores_the_environments_cluster(tmp_path):
    (tmp_path / "test_it.py").write_text("""
import sys, pytest

def test_unused():
    loaded = {name for name in sys.modules if name.startswith(("lagproof", "aiohttp", "msgspec"))}
    assert loaded == {"lagproof", "lagproof.testing", "lagproof.testing.plugin"}

@pytest.mark.asyncio
async def test_in_strict_mode(cluster):
    await cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})

@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_under_anyio(cluster, anyio_backend):
    await cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})
""")
    (tmp_path / "config").write_text("not: [a kubeconfig")
    assert "\n3 passed" in run_pytest(tmp_path, KUBECONFIG=str(tmp_path / "config"))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["-p", "no:asyncio"], "needs pytest-asyncio"),
        (["--lagproof-embedded", "--lagproof-kubeconfig=a"], "not both"),
        (["--lagproof-context=a"], "needs --lagproof-kubeconfig"),
        (["--lagproof-kubeconfig=absent"], "absent: No such file"),
    ],
)
def test_a_wrong_set_up_is_explained(tmp_path, options, complaint):
    (tmp_path / "test_it.py").write_text("def test_it(cluster): ...")
    assert complaint in run_pytest(tmp_path, *options)


WHICH_SERVER = """
import pathlib, pytest

@pytest.mark.asyncio
@pytest.mark.parametrize("name", "ab")
async def test_it(cluster, name):
    await cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})
    pathlib.Path(name).write_bytes(await cluster.client._transport.request("GET", "/version"))
"""


@pytest.mark.real_cluster
@pytest.mark.usefixtures("real_api_kubeconfig")  # It skips the test if the programs are missing.
def test_kubebuilder_assets_are_started_once_and_leave_nothing_behind(tmp_path):
    (tmp_path / "test_it.py").write_text(WHICH_SERVER)
    for folder in ("assets", "temp"):
        (tmp_path / folder).mkdir()
    for name in ("etcd", "kube-apiserver"):
        write_program(tmp_path / "assets" / name, f'echo $$ >>pids; exec "{PROGRAMS / name}" "$@"')
    output = run_pytest(tmp_path, KUBEBUILDER_ASSETS="assets", TMPDIR=str(tmp_path / "temp"))
    assert "\n2 passed" in output
    assert "lagproof" not in (tmp_path / "a").read_text()
    assert [Path("/proc", pid).exists() for pid in (tmp_path / "pids").read_text().split()] == [
        False,
        False,
    ]
    assert list((tmp_path / "temp").iterdir()) == []


def write_program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def test_broken_assets_are_explained_and_can_be_ignored(tmp_path):
    (tmp_path / "test_it.py").write_text(WHICH_SERVER)
    write_program(tmp_path / "etcd", "exec sleep 600")
    assert "no executable kube-apiserver" in run_pytest(tmp_path, KUBEBUILDER_ASSETS=".")
    write_program(tmp_path / "kube-apiserver", "echo unknown flag; exit 3")
    output = run_pytest(tmp_path, KUBEBUILDER_ASSETS=".")
    assert "unknown flag" in output
    assert "Traceback" not in output
    assert "\n2 passed" in run_pytest(tmp_path, "--lagproof-embedded", KUBEBUILDER_ASSETS=".")
    assert "lagproof" in (tmp_path / "a").read_text()


async def test_a_file_without_a_crd_is_named(cluster, tmp_path):
    (tmp_path / "pod.yaml").write_text("kind: Pod")
    with pytest.raises(ValueError, match=r"pod\.yaml holds no CustomResourceDefinition"):
        await cluster.install(tmp_path / "pod.yaml")
