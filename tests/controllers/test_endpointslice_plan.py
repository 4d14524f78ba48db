import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lagproof.controllers.endpointslice.plan import Plan, plan_writes
from lagproof.kube import Condition, EndpointConditions, PodIP, now
from tests.support import objects
from tests.support.objects import service

NAMES = itertools.count()


def pod(number, ready=True, terminating=False, port=8080):
    made = objects.pod(f"pod-{number}")
    made.metadata.uid = str(number)
    made.metadata.deletion_timestamp = now() if terminating else None
    made.spec.containers[0].ports[0].container_port = port
    made.status.pod_ip = f"10.0.{number // 250}.{number % 250}"
    made.status.conditions = [Condition("Ready", str(ready))]
    return made


def pods(*bounds):
    return [pod(number) for number in range(*bounds)]


def apply(writes, existing):
    by_name = {each.metadata.name: each for each in existing}
    for each in writes.create:
        each.metadata.name = str(next(NAMES))
    by_name |= {each.metadata.name: each for each in writes.create + writes.update}
    for each in writes.delete:
        del by_name[each.metadata.name]
    return list(by_name.values())


def published(members, **spec):
    return apply(plan_writes(service(**spec), members, []), [])


def sizes(slices):
    return [len(each.endpoints) for each in slices]


@pytest.mark.parametrize(
    ("ready", "terminating", "publish", "expected"),
    [
        (True, False, False, (True, True, False)),
        (False, False, False, (False, False, False)),
        (True, True, False, (False, True, True)),
        (False, True, False, (False, False, True)),
        (False, True, True, (True, False, True)),
    ],
)
def test_conditions(ready, terminating, publish, expected):
    [only] = published([pod(1, ready, terminating)], publishNotReadyAddresses=publish)
    assert only.endpoints[0].conditions == EndpointConditions(*expected)


def test_pods_that_ended_or_have_no_address_leave_only_a_placeholder():
    ended, waiting = pods(2)
    ended.status.phase, waiting.status.pod_ip = "Succeeded", ""
    [placeholder] = published([ended, waiting])
    assert (placeholder.endpoints, placeholder.ports) == ([], [])
    assert plan_writes(service(), [], [placeholder]) == Plan()


def test_a_named_port_is_resolved_for_each_pod():
    nameless = pod(3)
    nameless.spec.containers[0].ports[0].protocol = "UDP"
    slices = published([pod(1), pod(2, port=9090), nameless])
    assert [[port.port for port in each.ports] for each in slices] == [[8080], [9090], []]


@pytest.mark.parametrize(("port", "expected"), [({}, 80), ({"targetPort": 81}, 81)])
def test_a_numeric_port_needs_no_declaration(port, expected):
    [only] = published([pod(1)], ports=[{"port": 80, **port}])
    assert only.ports[0].port == expected


def test_each_address_family_has_its_own_endpoint_slice():
    member = pod(1)
    member.status.pod_ips = [PodIP("10.0.0.1"), PodIP("fd00::1")]
    slices = published([member], ipFamilies=["IPv4", "IPv6"])
    found = {each.address_type: each.endpoints[0].addresses for each in slices}
    assert found == {"IPv4": ["10.0.0.1"], "IPv6": ["fd00::1"]}


@pytest.mark.parametrize(
    ("before", "after", "created", "updated", "deleted"),
    [
        pytest.param((0,), (250,), [100, 50], [100], 0, id="the placeholder is reused"),
        pytest.param((150,), (160,), [], [60], 0, id="into a slice with room"),
        pytest.param((195,), (205,), [10], [], 0, id="one write rather than two"),
        pytest.param((150,), (5, 155), [], [100], 0, id="into the slice that changed"),
        pytest.param((150,), (90, 110), [], [10, 10], 0, id="no rebalancing"),
        pytest.param((150,), (0,), [], [0], 1, id="back to a placeholder"),
    ],
)
def test_packing(before, after, created, updated, deleted):
    writes = plan_writes(service(), pods(*after), published(pods(*before)))
    assert (sizes(writes.create), sizes(writes.update)) == (created, updated)
    assert len(writes.delete) == deleted


POOLS = {moved: [pod(n, port=8080 + moved * (n % 2)) for n in range(340)] for moved in (0, 1)}


@given(st.lists(st.tuples(st.integers(0, 120), st.integers(0, 220), st.booleans()), max_size=4))
def test_each_pod_is_listed_once_and_a_second_plan_is_empty(generations):
    existing = []
    for start, count, moved in generations:
        members = POOLS[moved][start : start + count]
        existing = apply(plan_writes(service(), members, existing), existing)
        listed = [endpoint.target_ref.uid for each in existing for endpoint in each.endpoints]
        assert sorted(listed) == sorted(member.metadata.uid for member in members)
        assert max(sizes(existing)) <= 100
        assert plan_writes(service(), members, existing) == Plan()
