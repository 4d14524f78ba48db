"""Small operators for the runtime's tests, in which a Secret owns ConfigMaps."""

import asyncio

import pytest

from harness.api import TIMEOUT
from harness.operators import child, manager_of, owner  # noqa: F401
from lagproof.kube import ConfigMap, Secret

guarded_or_not = pytest.mark.parametrize("guarded", [True, False], ids=["guarded", "unguarded"])


def managing(api, reconcile, **options):
    return manager_of(api, reconcile, **options).running(api.lagging)


async def poke(api, running, name="owner"):
    """Give the owner a reason to reconcile, and wait until it was reconciled or postponed."""
    version = (await api.get(Secret, name)).metadata.resource_version
    await api.patch(Secret, name, {"metadata": {"labels": {"poked": version}}})
    await api.settle(running, Secret)


async def keep_one_child(secret, ctx):
    if not ctx.owned(ConfigMap):
        await ctx.create(child())


async def eventually(holds):
    async with asyncio.timeout(TIMEOUT):
        while not holds():  # noqa: ASYNC110 (what is awaited here offers no signal)
            await asyncio.sleep(0.002)


async def nothing(*args, **kwargs):
    """Stands in for a protection that a control test turns off."""
