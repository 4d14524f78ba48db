import asyncio
import os

import pytest

from lagproof import manifest
from lagproof.cluster import embedded_api
from lagproof.rehearse import Options
from lagproof.rehearse.plan import make_plan
from lagproof.rehearse.selection import select
from lagproof.rehearse.submission import submit
from lagproof.sandbox import SandboxError, open_sandbox
from tests.rehearse.support import write


@pytest.fixture
def plan_for(tmp_path):
    async def plan_for(*objects, sandbox="namespaces", **chosen):
        options, paths = Options(**chosen), [str(write(tmp_path, *objects))]
        selection = select(manifest.read(paths), paths, options)
        async with embedded_api() as client:
            plan = make_plan(selection, *await submit(client, selection), options, sandbox)
            await client.update(plan.workload)
        return plan

    return plan_for


@pytest.fixture(scope="session")
def namespaces():
    async def try_it():
        async with open_sandbox("namespaces"):
            pass

    try:
        asyncio.run(try_it())
    except SandboxError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
