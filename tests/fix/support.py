"""`fix` with real files and real plans, but rehearsals whose facts the test writes."""

import asyncio
from pathlib import Path

import msgspec
import yaml

from lagproof.cluster import embedded_api
from lagproof.diagnose import diagnose
from lagproof.fix import Copies, fix
from lagproof.recording import facts as f
from lagproof.recording.masking import Masker
from lagproof.rehearse import Options, Rehearsal
from lagproof.rehearse.plan import make_plan
from lagproof.rehearse.selection import select
from lagproof.rehearse.submission import submit
from tests.support.facts import request, rollout

PASSED = rollout(signal=14.0)
STALE = rollout(request(10.5, 10.5, "refused", connected=False))


async def plan_for(documents, options):
    """The API server refuses an edited manifest here as it would in a rehearsal."""
    selection = select(documents, ["."], options)
    async with embedded_api() as client:
        return make_plan(selection, *await submit(client, selection), options, "namespaces")


def run_fix(path, *runs, version=None, secrets=(), **chosen):
    """Each rehearsal has the next of `runs` as its facts. Without more, it passes."""
    options, left = Options(kubernetes_version=version, **chosen), list(runs)

    def rehearse(documents):
        plan = asyncio.run(plan_for(documents, options))
        setup, *facts = left.pop(0) if left else PASSED
        assert isinstance(setup, f.RunStarted)
        setup = msgspec.structs.replace(setup, workload=plan.describe(), event=options.event)
        return Rehearsal(plan, [setup, *facts], Masker(secrets))

    return fix(Copies([str(path)], str(path.parent / "out")), rehearse, diagnose, options)


def objects(fixed):
    return {each["kind"]: each for each in yaml.safe_load_all(Path(fixed.files[0]).read_bytes())}


def pod(fixed, kind="Deployment"):
    return objects(fixed)[kind]["spec"]["template"]["spec"]


def container(fixed, index=0):
    return pod(fixed)["containers"][index]
