"""The pytest plugin. It loads the rest of lagproof only when a test asks for `cluster`."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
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


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("lagproof_context") and not config.getoption("lagproof_kubeconfig"):
        raise pytest.UsageError("--lagproof-context needs --lagproof-kubeconfig")
    if config.pluginmanager.has_plugin("asyncio"):
        import pytest_asyncio

        class Fixtures:
            @pytest_asyncio.fixture
            async def _lagproof_asyncio(
                self, pytestconfig: pytest.Config
            ) -> AsyncIterator[Cluster]:
                async with _start(pytestconfig) as cluster:
                    yield cluster

        config.pluginmanager.register(Fixtures(), "lagproof-asyncio")


def _start(config: pytest.Config) -> AbstractAsyncContextManager[Cluster]:
    from lagproof.testing.servers import start_cluster

    given = config.getoption("lagproof_kubeconfig")
    # A test may have changed the working directory.
    path = config.invocation_params.dir / os.path.expanduser(given) if given else None
    return start_cluster(path, config.getoption("lagproof_context"))


@pytest.fixture
async def _lagproof_anyio(pytestconfig: pytest.Config) -> AsyncIterator[Cluster]:
    async with _start(pytestconfig) as cluster:
        yield cluster


@pytest.fixture
def cluster(request: pytest.FixtureRequest) -> Cluster:
    """An API server behind a fault proxy: the embedded one, or that of --lagproof-kubeconfig."""
    # The server must live in the event loop of whichever plugin runs the test.
    if "anyio_backend" in request.fixturenames:
        runner = "_lagproof_anyio"
    elif request.config.pluginmanager.has_plugin("asyncio"):
        runner = "_lagproof_asyncio"
    else:
        pytest.fail("`cluster` needs pytest-asyncio: pip install 'lagproof[testing]'", False)
    started: Cluster = request.getfixturevalue(runner)
    return started
