"""Each test runs against the embedded server and against kube-apiserver, the reference."""

import ssl
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
import yaml

from lagproof.apiserver import ApiServer
from tests.contract.plain_http import Api, connect, name

SERVERS = ["embedded", pytest.param("real", marks=pytest.mark.real_cluster)]


@asynccontextmanager
async def in_new_namespace(kubeconfig):
    async with AsyncExitStack() as stack:
        if kubeconfig is None:
            server = await stack.enter_async_context(ApiServer(managed_fields=True))
            session = connect(server.url, server.token)
        else:
            config = yaml.safe_load(kubeconfig.read_text())
            cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
            tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
            session = connect(cluster["server"], user["token"], ssl=tls)
        await stack.enter_async_context(session)
        body = {"metadata": {"generateName": "contract-"}}
        yield Api(session, name(await Api(session, "").create("/api/v1/namespaces", body)))


@pytest.fixture(params=SERVERS)
def api_kubeconfig(request):
    return request.getfixturevalue("real_api_kubeconfig") if request.param == "real" else None


@pytest.fixture(params=SERVERS)
def collecting_kubeconfig(request):
    real = request.param == "real"
    return request.getfixturevalue("real_control_plane_kubeconfig") if real else None


@pytest.fixture
async def api(api_kubeconfig):
    async with in_new_namespace(api_kubeconfig) as api:
        yield api


@pytest.fixture
async def both(real_api_kubeconfig):
    """The embedded server and the real one, for a test that compares their answers."""
    async with in_new_namespace(None) as embedded, in_new_namespace(real_api_kubeconfig) as real:
        yield embedded, real


@pytest.fixture
async def collecting_api(collecting_kubeconfig):
    """A server with a garbage collector."""
    async with in_new_namespace(collecting_kubeconfig) as api:
        yield api
