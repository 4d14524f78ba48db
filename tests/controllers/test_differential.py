"""Plays each scenario in `scenarios/` to our controllers and to kube-controller-manager.

They are one test, so that they share two API servers and run concurrently.

SCENARIOS=REGEX plays only some, by names such as `deployment.paused`. SERVER_PAIR=DIR uses the
servers that `paired_servers` already runs there.
"""

import asyncio
import importlib
import os
import re
import traceback
import warnings
from pathlib import Path

import pytest

from harness.api import read_kubeconfig
from harness.rehearsal import Retried
from lagproof.controllers.replicaset import controller as replicaset
from lagproof.kube import Client, Pod, ReplicaSet
from lagproof.testing import Cluster
from tests.controllers.scenarios.replicaset import observe
from tests.support.clusters import paired_servers, require_programs
from tests.support.lockstep import Difference, Suite, play_out
from tests.support.objects import replica_set

pytestmark = pytest.mark.real_cluster

THEIRS = [
    "deployment",
    "replicaset",
    "statefulset",
    "daemonset",
    "job",
    "endpointslice",
    "disruption",
]
AT_ONCE = 24


async def until_at_work(kubeconfig):
    """A kube-controller-manager that is still starting would look like one that disagrees."""
    async with Client(*read_kubeconfig(kubeconfig)) as client:
        api = Cluster(client, "default")
        await api.create(replica_set(0))
        await api.until(ReplicaSet, lambda sets: sets[0].status.observed_generation, 120)
        await api.delete(ReplicaSet, "web")


@pytest.fixture(scope="module")
def kubeconfigs(tmp_path_factory):
    require_programs()
    if folder := os.environ.get("SERVER_PAIR"):
        yield [Path(folder, side, "kubeconfig") for side in ("ours", "real")]
    else:
        with paired_servers(tmp_path_factory.mktemp("servers"), THEIRS) as both:
            asyncio.run(until_at_work(both[1]))
            yield both


def scenarios():
    paths = Path(__file__).with_name("scenarios").glob("*.py")
    # Jobs first: they mostly wait, and the others can use that time.
    for path in sorted(paths, key=lambda path: (path.stem != "job", path.stem)):
        suite = importlib.import_module(f"tests.controllers.scenarios.{path.stem}").suite
        for script in suite.scenarios:
            name = f"{path.stem}.{script.__name__}"
            if re.search(os.environ.get("SCENARIOS", ""), name):
                yield name, suite, script


@pytest.mark.timeout(600)
async def test_same_as_kubernetes(kubeconfigs):
    turn = asyncio.Semaphore(AT_ONCE)
    clock = asyncio.get_running_loop().time
    failures = []

    async def run(name, suite, script):
        async with turn:
            began = clock()
            try:
                if race := await play_out(suite, script, kubeconfigs):
                    warnings.warn(
                        f"{name}: Kubernetes differed from itself {race}", Retried, stacklevel=1
                    )
                print(f"{name}: the same, in {clock() - began:.1f} s")
            except Exception:
                failures.append(f"{name} FAILED\n{traceback.format_exc()}")
                print(failures[-1], flush=True)  # It must survive a run that is cut short.

    played = await asyncio.gather(*(run(*each) for each in scenarios()))
    assert played, "no scenario has such a name"
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


@pytest.mark.parametrize("faulty_plays", [1, 2], ids=["once", "always"])
async def test_a_controller_that_differs_is_caught(kubeconfigs, faulty_plays):
    plays = []

    def register(manager):
        @manager.controller(ReplicaSet, owns=[Pod])
        async def one_short(subject, ctx):
            subject.spec.replicas -= len(plays) <= faulty_plays
            await replicaset.reconcile(subject, ctx)

    async def begin(side):
        await side.api.create(replica_set(2))
        await side.api.until(Pod, lambda pods: len(pods) == 2 or (pods and side is plays[-1].ours))

    async def script(play):
        plays.append(play)
        if len(plays) <= faulty_plays:
            play.max_unchanged = 0
        await play.both("begin", begin)

    with pytest.raises(Difference, match=r"pods\n  real: .*: 2}.\n  ours: .*: 1}"):
        await play_out(Suite([register], observe), script, kubeconfigs)
    assert len(plays) == 2
