import pytest

from lagproof.testing import start_cluster
from tests.support.fixtures import api, embedded, kubeconfig  # noqa: F401


@pytest.fixture
async def cluster(kubeconfig):  # noqa: F811
    """The plugin's fixture, on the embedded server and then on a real one."""
    async with start_cluster(kubeconfig) as started:
        yield started
