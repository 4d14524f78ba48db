"""Jobs: completion, failure, suspension and indexes."""

from collections import Counter
from datetime import timedelta

from lagproof.controllers.job.pods import INDEX
from lagproof.kube import Job, Pod, now
from tests.support.batch import exited, indexed_job, job
from tests.support.lockstep import Suite, pod_state, status_of
from tests.support.objects import WEB, pod


def index(pod):
    return pod.metadata.annotations.get(INDEX, "")


async def observe(api):
    def summary(pod):
        meta, spec = pod.metadata, pod.to_dict()["spec"]
        named = (meta.generate_name, spec.get("hostname"), sorted(meta.labels))
        told = (index(pod), meta.labels.get(INDEX), spec["containers"][0].get("env"))
        return repr((pod_state(pod), meta.finalizers, bool(meta.controller), named, told))

    statuses = [status_of(each) for each in await api.list(Job)]
    return {"job": statuses, "pods": Counter(map(summary, await api.list(Pod)))}


suite = Suite(["job"], observe)


def status(play):
    return play.state["job"][0]


async def start(play):
    await play.move("new", None, key=index)


async def succeed(play, count=1, **choice):
    await start(play)
    await play.move("started", count, to="succeed", key=index, **choice)


async def fail(play, ago=3600):
    """By default so long ago that the back-off is over."""
    await start(play)
    ending = exited(now() - timedelta(seconds=ago))
    await play.pods(lambda side, pod: side.kubelet.end(pod, **ending), "started", key=index)


async def let_go(play):
    await play.move("terminating", None, key=index)
    await play.move("ended", None, key=index)


async def change(play, **spec):
    await play.patch(Job, "web", {"spec": spec})


@suite.scenario
async def five_completions_two_at_a_time(play):
    await play.create(job(completions=5, parallelism=2))
    await start(play)
    await play.move("started")
    await play.move("ready", to="succeed")
    for count in (2, 1, 1):
        await succeed(play, count)
    assert status(play)["Complete"] == ("True", "CompletionsReached")


@suite.scenario
async def work_queue(play):
    await play.create(job(parallelism=3))
    await succeed(play)
    await fail(play)
    await succeed(play)
    assert (status(play)["succeeded"], status(play)["failed"]) == (2, 1)
    assert "Complete" in status(play)


@suite.scenario
async def indexed(play):
    await play.create(indexed_job(5, 3))
    await succeed(play, where=lambda pod: index(pod) == "1")
    await succeed(play, where=lambda pod: index(pod) == "2")
    assert status(play)["completedIndexes"] == "1,2"
    await succeed(play, None)
    assert status(play)["completedIndexes"] == "0-4"


@suite.scenario
async def indexed_retries_and_shrinks(play):
    await play.create(indexed_job(4, 4))
    await fail(play)
    await succeed(play, where=lambda pod: index(pod) == "3")
    await change(play, completions=2, parallelism=2)
    await let_go(play)
    await succeed(play, None)
    assert status(play)["completedIndexes"] == "0,1"


@suite.scenario
async def backoff_limit(play):
    await play.create(job(completions=2, parallelism=2, backoffLimit=1))
    await fail(play)
    await fail(play)
    assert "Failed" not in status(play)
    await let_go(play)
    assert (status(play)["Failed"], status(play)["failed"]) == (("True", "BackoffLimitExceeded"), 3)


@suite.scenario
async def replaced_after_the_back_off(play):
    await play.create(job())
    await fail(play, ago=0)
    await play.compare(until=lambda state: state["job"][0].get("active"))
    ended, new = sorted(await play.ours.api.list(Pod), key=pod_state)
    failed_at = ended.status.container_statuses[0].state.terminated.finished_at
    assert new.metadata.creation_timestamp - failed_at >= timedelta(seconds=10)


@suite.scenario
async def restarts_reach_the_limit(play):
    await play.create(job("OnFailure", backoffLimit=2))
    await start(play)
    for count in (1, 2):
        report = {"containerStatuses": [{"name": "web", "restartCount": count}]}
        await play.pods(lambda side, pod, report=report: side.kubelet.report(pod, report))
    await let_go(play)
    assert status(play)["Failed"] == ("True", "BackoffLimitExceeded")


@suite.scenario
async def deadline(play):
    await play.create(job(parallelism=2, activeDeadlineSeconds=3))
    await play.compare(until=lambda state: "Failed" in state["job"][0])
    assert (status(play)["Failed"], status(play)["failed"]) == (("True", "DeadlineExceeded"), 2)


@suite.scenario
async def suspended_and_resumed(play):
    await play.create(job(completions=3, parallelism=2, suspend=True))
    await change(play, suspend=False)
    await succeed(play)
    await start(play)
    await change(play, suspend=True)
    await let_go(play)
    await change(play, suspend=False)
    await succeed(play, None)
    assert "Complete" in status(play)
    assert "failed" not in status(play)


@suite.scenario
async def parallelism_lowered(play):
    await play.create(job(completions=4, parallelism=3))
    await play.move("new", 2)
    await play.move("started")
    await change(play, parallelism=2)
    await change(play, parallelism=1)
    assert (status(play)["ready"], status(play)["terminating"]) == (1, 1)


async def delete_one(play):
    await start(play)
    await play.pods(lambda side, pod: side.api.delete(Pod, pod.metadata.name), "started")


@suite.scenario
async def a_deleted_pod_has_failed(play):
    await play.create(job(backoffLimit=0))
    await delete_one(play)
    await let_go(play)
    assert "Failed" in status(play)


@suite.scenario
async def a_deleted_pod_may_yet_succeed(play):
    await play.create(job(podReplacementPolicy="Failed"))
    await delete_one(play)
    await play.hold()
    await play.move("terminating", to="succeed")
    assert "Complete" in status(play)


@suite.scenario
async def adopts_and_leaves_no_finalizer(play):
    await play.create(pod("stray", restartPolicy="Never"))
    await play.create(job(parallelism=2, manualSelector=True, selector={"matchLabels": WEB}))
    assert status(play)["active"] == 2
    await play.delete(Job, "web", propagation="Background")
    assert not any(each.metadata.finalizers for each in await play.ours.api.list(Pod))
