from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from lagproof.controllers.deployment import revisions
from lagproof.controllers.deployment import status as deployment_status
from lagproof.controllers.deployment.plan import Step, bounds, next_step, resize
from lagproof.controllers.deployment.revisions import Revisions
from lagproof.kube import Condition, ReplicaSetStatus, find_condition
from tests.support.objects import deployment, rolling, template

NOW = datetime(2030, 1, 1, tzinfo=UTC)
RECREATE = {"type": "Recreate"}


def sets(sized_for, new, *old):
    """Revisions named new, old0, old1..., each from (replicas, available)."""

    def one(name, number, size, available):
        made = revisions.new_replica_set(sized_for, number)
        made.metadata.name = name
        resize(made, sized_for.spec, size)
        made.status = ReplicaSetStatus(0, size, size, available, available)
        return made

    olds = [one(f"old{index}", index + 1, *counts) for index, counts in enumerate(old)]
    return Revisions(new and one("new", len(old) + 1, *new), olds)


def step(subject, state, old_pods_remain=False):
    return next_step(subject, state, old_pods_remain=old_pods_remain)


@pytest.mark.parametrize(
    ("replicas", "strategy", "min_available", "max_replicas"),
    [
        (3, {}, 3, 4),
        (4, {}, 3, 5),
        (10, {}, 8, 13),
        (0, {}, 0, 0),
        (3, rolling(0, "10%"), 2, 3),
        (2, rolling(5, 5), 0, 7),
        (100, rolling("7%", "29%"), 71, 107),  # Both come out wrong from 0.07 and 0.29.
        (3, RECREATE, 3, 3),
    ],
)
def test_bounds(replicas, strategy, min_available, max_replicas):
    assert bounds(deployment(replicas, strategy=strategy).spec) == (min_available, max_replicas)


@pytest.mark.parametrize(
    ("new", "old", "expected"),
    [
        pytest.param(None, [], Step(create=10), id="first"),
        pytest.param(None, [(10, 10)], Step(create=3), id="surge"),
        pytest.param((3, 0), [(10, 10)], Step(sizes={"old0": 8}), id="shrink"),
        pytest.param((3, 0), [(8, 10)], Step(sizes={"new": 5}), id="grow"),
        pytest.param((5, 0), [(8, 8)], Step(), id="wait"),
        pytest.param((5, 0), [(8, 10)], Step(), id="old status lags"),
        pytest.param((5, 0), [(8, 0)], Step(), id="unhealthy on both sides"),
        pytest.param((3, 0), [(5, 5), (5, 0)], Step(sizes={"old1": 3}), id="unhealthy go first"),
        pytest.param((5, 4), [(3, 3), (5, 5)], Step(sizes={"old0": 0, "old1": 4}), id="oldest"),
        pytest.param((12, 12), [], Step(sizes={"new": 10}), id="too large"),
    ],
)
def test_rolling_update_of_ten(new, old, expected):
    subject = deployment(10)
    assert step(subject, sets(subject, new, *old)) == expected


@pytest.mark.parametrize(
    ("new", "old", "pods_remain", "expected"),
    [
        (None, (3, 3), True, Step(sizes={"old0": 0})),
        (None, (0, 0), True, Step()),
        (None, (0, 0), False, Step(create=3)),
        ((0, 0), (0, 0), False, Step(sizes={"new": 3})),
        ((3, 0), (0, 0), False, Step()),
    ],
)
def test_recreate(new, old, pods_remain, expected):
    subject = deployment(3, strategy=RECREATE)
    assert step(subject, sets(subject, new, old), pods_remain) == expected


def test_recreate_does_not_trust_a_status_from_before_the_scale_down():
    subject = deployment(3, strategy=RECREATE)
    state = sets(subject, None, (0, 0))
    state.old[0].metadata.generation = 2
    assert step(subject, state) == Step()


@pytest.mark.parametrize(
    ("replicas", "new", "old", "expected"),
    [
        (15, (10, 10), (0, 0), {"new": 15}),
        (15, (5, 0), (8, 8), {"new": 7, "old0": 11}),
        (4, (5, 0), (8, 8), {"new": 3, "old0": 4}),
        (0, (5, 0), (8, 8), {"new": 0, "old0": 0}),
        (12, (6, 0), (6, 6), {"new": 8, "old0": 7}),
    ],
)
def test_scaling_from_ten_is_proportional(replicas, new, old, expected):
    state = sets(deployment(10, strategy=rolling(3, 2)), new, old)
    assert step(deployment(replicas, strategy=rolling(3, 2)), state) == Step(sizes=expected)


def test_a_paused_deployment_scales_but_does_not_roll():
    state = sets(deployment(3), None, (3, 3))
    assert step(deployment(5, paused=True), state) == Step(sizes={"old0": 5})
    assert step(deployment(5, paused=True), Revisions(None, [])) == Step()


@given(st.integers(1, 12), st.integers(0, 4), st.integers(0, 4), st.randoms())
def test_a_rollout_ends_within_its_bounds_however_late_status_is(replicas, surge, spare, random):
    assume(surge or spare)
    subject = deployment(replicas, strategy=rolling(surge, spare))
    state = sets(subject, (0, 0), (replicas, replicas))
    new, old = state.new, state.old[0]
    reports = [random.choice(state.all) for _ in range(4 * replicas)] + [new] * 4 * replicas
    for reporting in reports:
        sizes = step(subject, state).sizes
        for each in state.all:
            each.spec.replicas = sizes.get(each.metadata.name, each.spec.replicas)
        assert new.spec.replicas + old.spec.replicas <= replicas + surge
        assert new.status.available_replicas + old.spec.replicas >= replicas - spare
        reporting.status.available_replicas = reporting.spec.replicas
    assert (new.spec.replicas, old.spec.replicas) == (replicas, 0)


def test_the_hash_covers_unmodelled_fields_but_not_their_order():
    plain = template()
    digest = revisions.template_hash(plain, 0)
    assert revisions.template_hash(dict(reversed(plain.items())), 0) == digest
    assert revisions.template_hash(template(priority=1), 0) != digest
    assert revisions.template_hash(plain, 1) != digest


def test_only_drained_revisions_beyond_the_limit_are_dropped():
    subject = deployment(1, revisionHistoryLimit=1)
    state = sets(subject, (1, 1), (0, 0), (1, 1), (0, 0), (0, 0))
    assert [rs.metadata.name for rs in revisions.beyond_history(subject, state)] == ["old0", "old2"]


def test_progressing_through_a_rollouts_life():
    subject = deployment(2, progressDeadlineSeconds=60)

    def at(second, new, **options):
        time = NOW + timedelta(seconds=second)
        subject.status = deployment_status.status_of(subject, sets(subject, new), time, **options)
        return find_condition(subject.status.conditions, "Progressing").reason

    assert at(0, (2, 0), created=True) == "NewReplicaSetCreated"
    assert at(50, (2, 1)) == at(109, (2, 1)) == "ReplicaSetUpdated"
    subject.spec.paused = True
    assert at(109, (2, 1)) == at(500, (2, 1)) == "DeploymentPaused"
    subject.spec.paused = False
    assert at(500, (2, 1)) == at(559, (2, 1)) == "DeploymentResumed"
    assert at(560, (2, 1)) == "ProgressDeadlineExceeded"
    assert at(600, (2, 2)) == at(9000, (2, 1)) == "NewReplicaSetAvailable"
    assert find_condition(subject.status.conditions, "Available").status == "False"


def test_a_replica_sets_failure_shows_on_its_deployment():
    subject = deployment(1)
    state = sets(subject, (1, 0))
    state.new.status.conditions = [Condition("ReplicaFailure", "True", "FailedCreate", "quota")]
    conditions = deployment_status.status_of(subject, state, NOW).conditions
    assert find_condition(conditions, "ReplicaFailure").message == "quota"
