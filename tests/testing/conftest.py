import pytest

from lagproof.testing import start_cluster
from tests.support.fixtures import kubeconfig  # noqa: F401


@pytest.fixture
async def any_cluster(kubeconfig):  # noqa: F811
    """Runs the test on the embedded server and on a real one. `cluster` is only the former."""
    async with start_cluster(kubeconfig) as cluster:
        yield cluster
