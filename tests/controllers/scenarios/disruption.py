"""PodDisruptionBudgets over several kinds of workload, and evictions that use them up."""

from collections import Counter
from contextlib import suppress

from lagproof.kube import (
    Deployment,
    Pod,
    PodDisruptionBudget,
    ReplicaSet,
    StatefulSet,
    TooManyRequests,
)
from tests.support.batch import budget, job
from tests.support.lockstep import Suite, image, pod_state, status_of
from tests.support.objects import deployment, pod, replica_set, rolling, template, workload


async def observe(api):
    return {
        "budgets": [status_of(each) for each in await api.list(PodDisruptionBudget)],
        "pods": Counter((image(each), pod_state(each)) for each in await api.list(Pod)),
    }


suite = Suite(["disruption", "deployment", "replicaset", "statefulset", "job"], observe)


def counts(play):
    names = ("expectedPods", "desiredHealthy", "currentHealthy", "disruptionsAllowed")
    return tuple(play.state["budgets"][0].get(name, 0) for name in names)


async def evict(play):
    async def attempt(side, pod):
        with suppress(TooManyRequests):
            await side.api.client.evict(pod)

    await play.pods(attempt, "ready", key=lambda pod: pod.metadata.name)


@suite.scenario
async def limits_evictions(play):
    await play.create(replica_set(3), budget(minAvailable=2))
    await play.finish(None)
    await evict(play)
    await evict(play)
    assert counts(play) == (4, 2, 2, 0)
    await play.finish()
    assert counts(play) == (3, 2, 3, 1)


@suite.scenario
async def does_not_limit_a_rollout(play):
    await play.create(deployment(3, strategy=rolling(1, 1)), budget(maxUnavailable=0))
    await play.finish(None)
    await play.patch(Deployment, "web", {"spec": {"template": template("v2")}})
    assert counts(play) == (3, 3, 2, 0)
    await play.finish(None)
    assert play.state["pods"] == {("v2", "ready"): 3}


@suite.scenario
async def percentages_round_up(play):
    await play.create(replica_set(5), pod("bare", {}), budget(minAvailable="50%", selector={}))
    await play.finish(None)
    assert counts(play) == (5, 3, 6, 3)
    bounds = {"minAvailable": None, "maxUnavailable": "10%"}
    await play.patch(PodDisruptionBudget, "web", {"spec": bounds})
    await play.patch(ReplicaSet, "web", {"spec": {"replicas": 6}})
    assert counts(play) == (6, 5, 6, 1)


@suite.scenario
async def stateful_set(play):
    await play.create(StatefulSet.from_dict(workload(2, {})), budget(maxUnavailable=1))
    await play.finish()
    await evict(play)
    assert counts(play) == (2, 1, 1, 0)


@suite.scenario
async def a_job_has_no_scale(play):
    await play.create(job(parallelism=2), budget(minAvailable=1))
    await play.finish(None)
    await play.patch(PodDisruptionBudget, "web", {"spec": {"minAvailable": "50%"}})
    assert play.state["budgets"][0]["DisruptionAllowed"] == ("False", "SyncFailed")
