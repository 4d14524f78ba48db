"""`mend` with real files and real plans, but rehearsals whose facts are written by hand."""

import asyncio
from pathlib import Path

import msgspec
import yaml

from lagproof.cluster import embedded_api
from lagproof.diagnose import diagnose
from lagproof.fix import Copies, mend
from lagproof.fix.rounds import Trial
from lagproof.recording import facts as f
from lagproof.recording.masking import Masker
from lagproof.rehearse import Options
from lagproof.rehearse.plan import make_plan
from lagproof.rehearse.rehearsal import Rehearsed
from lagproof.rehearse.selection import select
from lagproof.rehearse.submission import submit
from tests.support.facts import request, rollout

PASSED = rollout(signal=14.0)
STALE = rollout(request(10.5, 10.5, "refused", connected=False))


async def plan_for(documents, options):
    """The API server refuses a mended manifest here as it would in a rehearsal."""
    selection = select(documents, ["."], options)
    async with embedded_api() as client:
        return make_plan(selection, *await submit(client, selection), options, "namespaces")


def mended(path, *runs, version=None, secrets=(), **chosen):
    """Each rehearsal has the next of `runs` as its facts. Without more, it passes."""
    options, left = Options(**chosen), list(runs)

    def rehearse(documents):
        plan = asyncio.run(plan_for(documents, options))
        setup, *facts = left.pop(0) if left else PASSED
        assert isinstance(setup, f.RunStarted)
        setup = msgspec.structs.replace(setup, workload=plan.describe(), event=options.event)
        return Trial(diagnose([setup, *facts]), Rehearsed(plan, Masker(secrets)))

    return mend(Copies([str(path)], str(path.parent / "out")), rehearse, options, version)


def objects(mending):
    return {each["kind"]: each for each in yaml.safe_load_all(Path(mending.files[0]).read_bytes())}


def pod(mending, kind="Deployment"):
    return objects(mending)[kind]["spec"]["template"]["spec"]


def container(mending, index=0):
    return pod(mending)["containers"][index]
