"""Fixtures for a conftest to import."""

import pytest

from harness.api import connect, read_kubeconfig
from lagproof.apiserver import ApiServer


@pytest.fixture
async def embedded():
    async with ApiServer() as server, connect(server.url, server.token) as api:
        yield api


@pytest.fixture(params=["embedded", pytest.param("real", marks=pytest.mark.real_cluster)])
def kubeconfig(request):
    return request.getfixturevalue("real_api_kubeconfig") if request.param == "real" else None


@pytest.fixture
async def api(kubeconfig):
    """The embedded server, and then a real one."""
    if kubeconfig is None:
        async with ApiServer() as server, connect(server.url, server.token) as api:
            yield api
    else:
        async with connect(*read_kubeconfig(kubeconfig), service_account=True) as api:
            yield api
