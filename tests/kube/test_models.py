"""Conditions, what apply sends, generated CRDs, and the models that operators write."""

import copy
from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec
import pytest

from lagproof import kube
from lagproof.kube import (
    Condition,
    Json,
    Model,
    Object,
    ObjectMeta,
    Resource,
    crd_for,
    set_condition,
)
from lagproof.testing import Cluster


class Part(Model, gc=False):
    name: str


class EngineSpec(Model):
    size: Annotated[int, msgspec.Meta(gt=0, description="Cylinders.")] = 4
    fuel: Literal["diesel", "petrol"] = "petrol"
    paused: bool = False
    storage: kube.Quantity = "1Gi"
    parts: list[Part] = []  # noqa: RUF012
    extra: Json = {}  # noqa: RUF012
    note: str | None = None


class EngineStatus(Model):
    conditions: list[Condition] = []  # noqa: RUF012


class Engine(Object, kw_only=True):
    resource = Resource("kube.example.com/v1", "Engine", "engines")

    spec: EngineSpec
    status: EngineStatus | None = None


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy])
def test_apply_sends_the_defaults_that_were_passed_or_assigned(clone):
    spec = EngineSpec(4, parts=[], note=None)
    spec.paused = False
    engine = Engine(spec=clone(spec))
    assert engine._to_apply()["spec"] == {"size": 4, "paused": False, "parts": []}
    assert engine.to_dict()["spec"] == {}


def test_a_model_can_still_be_made_at_run_time():
    model = msgspec.defstruct("Made", [("a", int), ("b_c", int, 1)], bases=(Model,))
    assert msgspec.to_builtins([model(1), model(1, 2)]) == [{"a": 1}, {"a": 1, "bC": 2}]


def test_a_conditions_time_moves_only_with_its_status():
    long_ago = datetime(2020, 1, 1, tzinfo=UTC)
    conditions = [Condition("Ready", "False", "Starting", last_transition_time=long_ago)]
    assert not set_condition(conditions, "Ready", False, "Starting")
    assert set_condition(conditions, "Ready", False, "Rolling", observed_generation=2)
    assert conditions[0].last_transition_time == long_ago
    assert set_condition(conditions, "Ready", True, "RolledOut")
    assert conditions[0].last_transition_time > long_ago
    assert set_condition(conditions, "Degraded", "Unknown", "Starting")
    assert [each.status for each in conditions] == ["True", "Unknown"]
    with pytest.raises(ValueError, match="status"):
        set_condition(conditions, "Ready", "yes", "RolledOut")


@pytest.mark.real_cluster
@pytest.mark.parametrize("kubeconfig", ["real"], indirect=True)
async def test_a_generated_crd_defaults_validates_and_keeps_what_the_model_does(api):
    await Cluster(api.client, api.namespace).install(crd_for(Engine))
    spec = EngineSpec(storage=5, parts=[Part("a")], extra={"any": {"thing": [1]}})
    made = await api.create(Engine(metadata=ObjectMeta("a"), spec=spec))
    assert made.spec == spec
    assert made.to_dict()["spec"]["size"] == 4
    made.status = EngineStatus()
    set_condition(made.status.conditions, "Ready", True, "Started")
    assert (await api.client.update_status(made)).status == made.status
    for bad in ({"size": 0}, {"fuel": "coal"}, {"parts": [{}]}, None):
        with pytest.raises(kube.Invalid):
            await api.patch(Engine, "a", {"spec": bad})


@pytest.mark.real_cluster
@pytest.mark.parametrize("kubeconfig", ["real"], indirect=True)
async def test_the_standard_schema_accepts_a_condition_with_an_empty_message(api):
    class Motor(Engine):
        resource = Resource("kube.example.com/v1", "Motor", "motors")

    crd = crd_for(Motor)
    status = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
    status["properties"]["conditions"]["items"]["required"].append("message")
    await Cluster(api.client, api.namespace).install(crd)
    await api.create(Motor(metadata=ObjectMeta("a"), spec=EngineSpec()))
    patch = {"status": {"conditions": [Condition("Ready", "True")]}}
    assert (await api.patch(Motor, "a", patch, subresource="status")).status.conditions
    without_message = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    with pytest.raises(kube.Invalid):
        await api.patch(Motor, "a", without_message, subresource="status")


def test_a_field_that_no_crd_can_describe_is_named():
    class Odd(Object, kw_only=True):
        resource = Engine.resource
        spec: list[int] | str

    with pytest.raises(TypeError, match=r"Odd\.spec"):
        crd_for(Odd)


async def test_the_common_kinds_survive_a_round_trip(api):
    meta, port = ObjectMeta(api.namespace), kube.ServiceBackendPort(80)
    backend = kube.IngressBackend(kube.IngressServiceBackend("web", port))
    http = kube.HTTPIngressRuleValue([kube.HTTPIngressPath("Prefix", backend, "/")])
    peers = [
        kube.NetworkPolicyPeer(pod_selector=kube.LabelSelector()),
        kube.NetworkPolicyPeer(ip_block=kube.IPBlock("192.0.2.0/24", ["192.0.2.0/28"])),
    ]
    ingress = [kube.NetworkPolicyIngressRule([kube.NetworkPolicyPort(80)], peers)]
    pod = {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}
    rules = [kube.PolicyRule([""], ["pods"], ["get"])]
    subjects = [kube.Subject("ServiceAccount", "a", api.namespace)]
    for obj in [
        kube.Ingress(
            spec=kube.IngressSpec([kube.IngressRule("a.example.com", http)]),
            status={"loadBalancer": {}},
        ),
        kube.NetworkPolicy(spec=kube.NetworkPolicySpec(ingress=ingress, policy_types=["Ingress"])),
        kube.ServiceAccount(automount_service_account_token=False),
        kube.Role(rules=rules),
        kube.ClusterRole(rules=rules),
        kube.RoleBinding(role_ref=kube.RoleRef("Role", "a"), subjects=subjects),
        kube.ClusterRoleBinding(role_ref=kube.RoleRef("ClusterRole", "a"), subjects=subjects),
    ]:
        obj.metadata = meta
        made = await api.create(obj)
        assert msgspec.structs.replace(made, metadata=meta, _source=b"", _items=[]) == obj
    spec = kube.CronJobSpec("0 3 * * *", {"spec": {"template": {"spec": pod}}})
    made = await api.create(kube.CronJob(metadata=meta, spec=spec))
    assert msgspec.structs.replace(made.spec, job_template=spec.job_template) == spec
