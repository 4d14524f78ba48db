from datetime import UTC, datetime, timedelta

import pytest

from lagproof.controllers.batches import slow_start
from lagproof.controllers.pods import seconds_to_next_available
from lagproof.controllers.replicaset import plan
from lagproof.kube import Condition, ContainerStatus
from tests.support import objects

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def pod(uid, node="n", phase="Running", ready_for=100, age=100, restarts=0, cost=None):
    made = objects.pod(uid, nodeName=node)
    made.metadata.uid = uid
    made.metadata.creation_timestamp = NOW - timedelta(seconds=age)
    made.status.phase = phase
    made.status.container_statuses = [ContainerStatus("web", restart_count=restarts)]
    if cost is not None:
        made.metadata.annotations["controller.kubernetes.io/pod-deletion-cost"] = cost
    if ready_for is not None:
        since = NOW - timedelta(seconds=ready_for)
        made.status.conditions = [Condition("Ready", "True", last_transition_time=since)]
    return made


# The pod to go first loses on the next rule, and on its UID, so only this rule can explain it.
@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param({"node": ""}, {"phase": "Pending"}, id="unscheduled"),
        pytest.param({"phase": "Pending"}, {"phase": "Unknown", "ready_for": None}, id="pending"),
        pytest.param({"phase": "Unknown"}, {"ready_for": None}, id="unknown"),
        pytest.param({"ready_for": None}, {"cost": "-5"}, id="not ready"),
        pytest.param({"cost": "-1"}, {"cost": "junk", "node": "crowded"}, id="cheaper"),
        pytest.param({"node": "crowded"}, {"ready_for": 1}, id="crowded node"),
        pytest.param({"ready_for": 1}, {"restarts": 9}, id="ready more recently"),
        pytest.param({"restarts": 1}, {"age": 1}, id="more restarts"),
        pytest.param({"age": 1}, {}, id="newer"),
    ],
)
def test_deletion_order(first, second):
    pods = [pod("z", **first), pod("a", **second)]
    siblings = [pod("s", node="crowded")]
    assert plan.deletion_order(pods, siblings, NOW) == pods
    assert plan.deletion_order(pods[::-1], siblings, NOW) == pods


def test_similar_ages_are_settled_by_uid():
    pods = [pod("a", ready_for=101), pod("z", ready_for=100, restarts=9)]
    assert plan.deletion_order(pods[::-1], [], NOW) == pods


@pytest.mark.parametrize(
    ("count", "batches"), [(0, []), (1, [1]), (7, [1, 2, 4]), (10, [1, 2, 4, 3])]
)
def test_slow_start(count, batches):
    assert list(slow_start(count)) == batches


@pytest.mark.parametrize(
    ("wait", "ready_for", "available", "recheck"),
    [
        (0, None, 0, None),
        (0, -3, 1, None),  # The node's clock is ahead.
        (5, None, 0, None),
        (5, 4.75, 0, 0.25),
        (5, 5, 1, None),
    ],
)
def test_availability(wait, ready_for, available, recheck):
    pods = [pod("a", ready_for=ready_for)]
    owner = objects.replica_set(1, minReadySeconds=wait)
    counts = plan.count_pods(owner, pods, NOW)
    assert counts.next_available == (recheck and NOW + timedelta(seconds=recheck))
    status = plan.status_of(owner, counts, None, NOW)
    assert (status.replicas, status.available_replicas) == (1, available)
    assert status.ready_replicas == (ready_for is not None)
    assert seconds_to_next_available(pods, wait, NOW) == recheck


def test_a_failure_is_reported_once_and_then_withdrawn():
    owner = objects.replica_set(1)
    owner.status = plan.status_of(owner, plan.PodCounts(), ("FailedCreate", "first"), NOW)
    assert plan.status_of(owner, plan.PodCounts(), ("FailedCreate", "second"), NOW) == owner.status
    assert [each.message for each in owner.status.conditions] == ["first"]
    assert plan.status_of(owner, plan.PodCounts(), None, NOW).conditions == []
