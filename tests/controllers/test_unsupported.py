import pytest

from lagproof import controllers
from lagproof.controllers.unsupported import REASON, unknown_fields
from lagproof.kube import Event, Pod, ReplicaSet
from lagproof.runtime import Manager
from tests.support.objects import deployment, replica_set, rolling, service


def int_annotation(obj, name, value):
    obj.metadata.annotations[name] = value
    return obj


async def warnings_about(api, subject):
    kind, manager = type(subject), Manager(namespace=api.namespace)
    names = ["deployment", "replicaset", "endpointslice"]
    controllers.register(manager, names)
    async with manager.running(api.client) as running:
        await api.create(subject)
        await api.settle(running, kind)
        await api.patch(kind, "web", {"metadata": {"labels": {"poked": "yes"}}})
        await api.settle(running, kind)
        await running.drain()
    # A real server sometimes warns of a new Service itself, when its cache lacks the address.
    ours = [each for each in await api.list(Event) if each.source.component in names]
    return [each for each in ours if each.type == "Warning"]


@pytest.mark.parametrize(
    ("subject", "field"),
    [
        (service(trafficDistribution="PreferClose"), "spec.trafficDistribution"),
        (int_annotation(service(), "service.kubernetes.io/topology-mode", "Auto"), "topology-mode"),
        (int_annotation(deployment(1), "deprecated.deployment.rollback.to", "1"), "rollback.to"),
    ],
)
async def test_an_unsupported_field_is_reported_once_on_its_object(api, subject, field):
    [event] = await warnings_about(api, subject)
    assert (event.reason, event.count) == (REASON, 1)
    assert event.involved_object.kind == subject.resource.kind
    assert field in event.message


@pytest.mark.parametrize(
    "subject", [deployment(1), replica_set(1), service(sessionAffinity="ClientIP")]
)
async def test_the_servers_own_defaults_are_not_reported(api, subject):
    assert await warnings_about(api, subject) == []


async def test_routine_events_do_not_use_up_the_allowance_for_warnings(embedded):
    api, manager = embedded, Manager()
    controllers.register(manager, ["replicaset"])
    async with manager.running(api.lagging) as running:
        await api.create(replica_set(30))
        await api.settle(running, ReplicaSet, Pod)
        with api.faults.refuse("POST", Pod, 403):
            await api.patch(ReplicaSet, "web", {"spec": {"replicas": 31}})
            events = await api.until(Event, lambda found: "Warning" in {e.type for e in found})
    assert sum(each.reason == "SuccessfulCreate" for each in events) == 25


def test_the_fields_of_a_newer_api_are_found_at_any_depth():
    strategy = rolling(1, 1)
    strategy["rollingUpdate"]["pace"] = 0
    subject = deployment(1, podReplacementPolicy="TerminationComplete", unset={}, strategy=strategy)
    assert sorted(unknown_fields(subject)) == [
        "spec.podReplacementPolicy",
        "spec.strategy.rollingUpdate.pace",
    ]
