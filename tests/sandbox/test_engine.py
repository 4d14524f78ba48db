"""Runs `engine_contract.py` beside a private Podman, and beside a private Docker."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.engines import private_engine

HERE = Path(__file__).parent


@pytest.fixture(scope="module", params=["podman", "docker"])
def engine(request, tmp_path_factory):
    with private_engine(request.param, tmp_path_factory.mktemp(request.param)) as running:
        yield running


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("where", "only"),
    [
        ("enter", "not published"),
        ("remote", "published or forward or volume or signal or cannot_apply"),
    ],
    ids=["on this machine", "as on macOS"],
)
def test_the_container_sandbox_keeps_its_contract(engine, where, only):
    engine.add_base(where)
    tests = [sys.executable, "-m", "pytest", HERE / "engine_contract.py", "-k", only]
    # tests/conftest.py would take the engine away.
    options = ["-q", "-p", "no:cacheprovider", f"--confcutdir={HERE}"]
    command, env = [*engine.prefix(where), *tests, *options], {**os.environ, "ENGINE_ACCESS": where}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
