"""A namespace on an API server, reached directly by the test and through faults by its subject."""

import asyncio
import secrets
import ssl
from contextlib import asynccontextmanager
from dataclasses import dataclass

import yaml

from lagproof.kube import Client, Namespace, ObjectMeta
from lagproof.testing import Cluster
from lagproof.testing.faults import FaultProxy
from lagproof.testing.servers import add_service_account

TIMEOUT = 20  # Seconds. It bounds a failing test; a passing one never waits for it.


def read_kubeconfig(path):
    """The arguments of `Client`, from a file that `tools/real-cluster` wrote."""
    config = yaml.safe_load(path.read_text())
    cluster = config["clusters"][0]["cluster"]
    context = ssl.create_default_context(cafile=cluster["certificate-authority"])
    return cluster["server"], config["users"][0]["user"]["token"], context


@dataclass
class Api:
    client: Client
    faults: FaultProxy
    lagging: Client  # Goes through `faults`.
    namespace: str

    async def create(self, obj):
        return await self.client.create(obj, namespace=self.namespace)

    async def get(self, kind, name):
        return await self.client.get(kind, name, namespace=self.namespace)

    async def list(self, kind, **selectors):
        return (await self.client.list(kind, namespace=self.namespace, **selectors)).items

    async def patch(self, kind, name, patch, **options):
        return await self.client.patch(kind, name, patch, namespace=self.namespace, **options)

    async def delete(self, kind, name, **options):
        return await self.client.delete(kind, name, namespace=self.namespace, **options)

    async def until(self, kind, holds):
        return await Cluster(self.client, self.namespace).until(kind, holds, TIMEOUT)

    async def settle(self, running, *kinds):
        """Wait until the controllers have seen, and acted on, all there is of these kinds."""

        def versions(objects):
            return {each.metadata.uid: each.metadata.resource_version for each in objects}

        def cached():
            return [versions(running.cache.store(kind).entries()) for kind in kinds]

        async with asyncio.timeout(TIMEOUT):
            while True:
                before = cached()
                await running.idle()
                stored = [versions(await self.list(kind)) for kind in kinds]
                await running.idle()
                if before == stored == cached():
                    return


@asynccontextmanager
async def connect(url, token, context=None, *, service_account=False):
    async with (
        Client(url, token, context) as client,
        FaultProxy(client) as faults,
        faults.connect() as lagging,
    ):
        name = f"test-{secrets.token_hex(4)}"
        await client.create(Namespace(metadata=ObjectMeta(name)))
        if service_account:
            await add_service_account(client, name)
        yield Api(client, faults, lagging, name)
