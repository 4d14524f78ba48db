"""The Job's decisions that are too large or too slow to play to a server."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lagproof.controllers.job.plan import plan_job
from lagproof.controllers.job.pods import (
    INDEX,
    Backoff,
    format_indexes,
    new_pod,
    parse_indexes,
)
from lagproof.kube import Condition, now
from tests.support.batch import indexed_job, job

NOW = now()


def pod_of(owner, uid, phase="Running", index=None, ended=0):
    pod = new_pod(owner, index)
    pod.metadata.uid, pod.status.phase = str(uid), phase
    at = NOW + timedelta(seconds=ended)
    pod.status.conditions = [Condition("Ready", "False", last_transition_time=at)]
    return pod


def uids(pods):
    return {pod.metadata.uid for pod in pods}


@given(st.sets(st.integers(0, 30)), st.integers(0, 31))
def test_indexes_are_parsed_as_they_were_formatted(indexes, completions):
    assert parse_indexes(format_indexes(indexes), completions) == indexes & {*range(completions)}


def test_the_delay_doubles_to_ten_minutes_and_a_success_ends_it():
    owner, backoff, delays = job(), Backoff(), []
    for number in range(9):
        for _ in range(2):  # Seen twice, and then gone.
            backoff.record(owner, [pod_of(owner, number, "Failed", ended=number)])
        delays.append((backoff.until - NOW).seconds - number)
    assert delays == [10, 20, 40, 80, 160, 320, 600, 600, 600]
    backoff.record(owner, [pod_of(owner, "last", "Succeeded", ended=9)])
    assert backoff.until < NOW


def test_many_outcomes_are_counted_in_parts_and_none_is_replaced_meanwhile():
    owner = job(completions=700, parallelism=700)
    pods = [pod_of(owner, number, "Succeeded") for number in range(700)]
    released = []
    while not owner.finished:
        step = plan_job(owner, pods, NOW, NOW)
        assert step.create == []
        owner.status = step.status
        released.append(len(step.release))
        for pod in step.release:
            pod.metadata.finalizers = []
    assert (released, owner.status.succeeded) == ([500, 200, 0], 700)


def test_a_reconcile_creates_at_most_500_pods():
    assert plan_job(indexed_job(10**9, 1000), [], NOW, NOW).create == list(range(500))


def test_duplicate_and_foreign_indexes_are_deleted_before_anything_is_created():
    owner = indexed_job(4, 4)
    pods = [
        pod_of(owner, "kept", index=0),
        pod_of(owner, "behind", "Pending", index=0),
        pod_of(owner, "beyond", index=4),
        pod_of(owner, "none"),
    ]
    step = plan_job(owner, pods, NOW, NOW)
    assert (uids(step.delete_uncounted), step.create) == ({"behind", "beyond", "none"}, [])


def test_a_pod_whose_deletion_was_interrupted_is_tracked_again_if_it_is_needed():
    owner = job()
    pod = pod_of(owner, "a")
    pod.metadata.finalizers = []
    assert plan_job(owner, [pod], NOW, NOW).track == [pod]


@pytest.mark.parametrize(("suspended", "wakes"), [(False, [60]), (True, [])])
def test_the_deadline_counts_from_the_last_resumption(suspended, wakes):
    owner = job(activeDeadlineSeconds=60, suspend=suspended)
    owner.status.start_time = NOW - timedelta(hours=1)
    owner.status.conditions = [Condition("Suspended", "True")]
    step = plan_job(owner, [], NOW, NOW)
    assert [each.type for each in step.status.conditions] == ["Suspended"]
    assert [(at - NOW).seconds for at in step.requeue_at] == wakes


def test_a_long_name_keeps_the_index_and_a_users_variable_wins():
    owner = indexed_job(100, 1)
    owner.metadata.name = "a" * 60
    own = [{"name": "JOB_COMPLETION_INDEX", "value": "mine"}]
    owner.spec.template["spec"]["initContainers"] = [{"name": "first", "image": "a", "env": own}]
    pod = new_pod(owner, 42)
    assert pod.metadata.generate_name == "a" * 54 + "-42-"
    spec = pod.to_dict()["spec"]
    assert spec["initContainers"][0]["env"] == own
    assert INDEX in spec["containers"][0]["env"][0]["valueFrom"]["fieldRef"]["fieldPath"]
