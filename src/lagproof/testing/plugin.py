"""The pytest plugin. It loads the rest of lagproof only when a test asks for `cluster`."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from lagproof.testing.cluster import Cluster


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lagproof")
    group.addoption(
        "--lagproof-kubeconfig",
        metavar="FILE",
        help="give the `cluster` fixture a new namespace of this real cluster",
    )
    group.addoption("--lagproof-context", metavar="NAME", help="a context of that kubeconfig")
    group.addoption(
        "--lagproof-embedded",
        action="store_true",
        help="use the embedded API server even if KUBEBUILDER_ASSETS is set",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("lagproof_context") and not config.getoption("lagproof_kubeconfig"):
        raise pytest.UsageError("--lagproof-context needs --lagproof-kubeconfig")
    if config.getoption("lagproof_embedded") and config.getoption("lagproof_kubeconfig"):
        raise pytest.UsageError("give --lagproof-embedded or --lagproof-kubeconfig, not both")
    if config.pluginmanager.has_plugin("asyncio"):
        import pytest_asyncio

        class Fixtures:
            @pytest_asyncio.fixture
            async def _lagproof_asyncio(
                self, pytestconfig: pytest.Config, _lagproof_kubeconfig: Path | None
            ) -> AsyncIterator[Cluster]:
                async with _start(pytestconfig, _lagproof_kubeconfig) as cluster:
                    yield cluster

        config.pluginmanager.register(Fixtures(), "lagproof-asyncio")


def pytest_report_header(config: pytest.Config) -> list[str]:
    assets = _assets(config)
    return [f"lagproof: `cluster` uses the kube-apiserver in {assets}"] if assets else []


def _assets(config: pytest.Config) -> Path | None:
    """The folder of KUBEBUILDER_ASSETS, unless an option chooses another server."""
    if config.getoption("lagproof_embedded") or config.getoption("lagproof_kubeconfig"):
        return None
    return _path(config, os.environ.get("KUBEBUILDER_ASSETS"))


def _path(config: pytest.Config, given: str | None) -> Path | None:
    # A test may have changed the working directory.
    return config.invocation_params.dir / os.path.expanduser(given) if given else None


@pytest.fixture(scope="session")
def _lagproof_kubeconfig(pytestconfig: pytest.Config) -> Iterator[Path | None]:
    """The real server that all tests share, or None if each gets an embedded one."""
    from lagproof.testing import envtest

    assets = _assets(pytestconfig)
    if assets is None:
        yield _path(pytestconfig, pytestconfig.getoption("lagproof_kubeconfig"))
        return
    try:
        with envtest.api_server(assets) as kubeconfig:
            yield kubeconfig
    except (envtest.StartError, OSError) as error:
        remedy = "Correct the variable, or pass --lagproof-embedded."
        raise pytest.fail.Exception(
            f"KUBEBUILDER_ASSETS: {error}\n{remedy}", pytrace=False
        ) from None


def _start(config: pytest.Config, kubeconfig: Path | None) -> AbstractAsyncContextManager[Cluster]:
    from lagproof.testing.servers import start_cluster

    return start_cluster(kubeconfig, config.getoption("lagproof_context"))


@pytest.fixture
async def _lagproof_anyio(
    pytestconfig: pytest.Config, _lagproof_kubeconfig: Path | None
) -> AsyncIterator[Cluster]:
    async with _start(pytestconfig, _lagproof_kubeconfig) as cluster:
        yield cluster


@pytest.fixture
def cluster(request: pytest.FixtureRequest) -> Cluster:
    """An API server behind a fault proxy: embedded, from KUBEBUILDER_ASSETS, or a cluster's."""
    # The server must live in the event loop of whichever plugin runs the test.
    if "anyio_backend" in request.fixturenames:
        runner = "_lagproof_anyio"
    elif request.config.pluginmanager.has_plugin("asyncio"):
        runner = "_lagproof_asyncio"
    else:
        pytest.fail(
            "`cluster` needs pytest-asyncio: pip install 'lagproof[testing]'", pytrace=False
        )
    started: Cluster = request.getfixturevalue(runner)
    return started
