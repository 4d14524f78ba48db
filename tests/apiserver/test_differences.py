"""Where the embedded server departs from Kubernetes on purpose."""

import pytest

from tests.contract.plain_http import STRATEGIC, endpoint_slice, named, owners, service, workload

PROTOBUF = "application/vnd.kubernetes.protobuf"


@pytest.mark.parametrize(
    ("method", "path", "options", "code", "thing"),
    [
        ("GET", "/apis/autoscaling/v1/horizontalpodautoscalers", {}, 404, "of autoscaling/v1"),
        ("POST", "/apis/authentication.k8s.io/v1/tokenreviews", {}, 404, "tokenreviews"),
        ("GET", "/openapi/v3", {}, 404, "/openapi/v3"),
        ("POST", "pods/web/exec", {}, 404, "pods/exec"),
        ("GET", "pods/web/proxy/a/b", {}, 404, "pods/proxy"),
        ("GET", "pods/web/binding", {}, 405, "GET"),
        ("DELETE", "/api/v1/pods", {}, 405, "DELETE"),
        ("GET", "pods/web", {"watch": "true"}, 400, "watch on a name"),
        ("GET", "pods", {"fieldSelector": "spec.colour=red"}, 400, "spec.colour"),
        ("POST", "pods", {"media": PROTOBUF}, 415, "protobuf"),
        ("POST", "pods", {"fieldValidation": "Strict"}, 400, "fieldValidation=Strict"),
        ("PATCH", "pods/web", {"media": "application/apply-patch+cbor"}, 415, "cbor"),
    ],
)
async def test_what_is_not_offered_is_refused_by_name(api, method, path, options, code, thing):
    message = (await api.call(method, path, code=code, **options))["message"]
    assert "does not offer" in message
    assert thing in message


@pytest.mark.parametrize("accept", [PROTOBUF, "application/json;as=Table;v=v1;g=meta.k8s.io"])
async def test_a_client_must_accept_plain_json(api, accept):
    async with api.session.get("/api/v1/pods", headers={"Accept": accept}) as response:
        assert response.status == 406
        assert accept in (await response.json())["message"]
    async with api.session.get("/api/v1/pods", headers={"Accept": f"{accept}, */*"}) as response:
        assert (await response.json())["kind"] == "PodList"


async def test_unknown_fields_and_the_stop_signal_are_kept(api):
    body = workload(future={"a": [0, None]})
    body["spec"]["template"]["spec"]["containers"][0]["lifecycle"] = {"stopSignal": "SIGQUIT"}
    await api.create("deployments", body)
    spec = (await api.patch("deployments/web", {"spec": {"future": {"b": 1}}}, STRATEGIC))["spec"]
    assert spec["future"] == {"a": [0, None], "b": 1}
    assert spec["template"]["spec"]["containers"][0]["lifecycle"] == {"stopSignal": "SIGQUIT"}


async def test_by_default_an_object_has_field_managers_only_once_it_is_applied(api):
    body = named("a") | {"apiVersion": "v1", "kind": "ConfigMap", "data": {"x": "1"}}
    assert owners(await api.create("configmaps", body)) == {}
    await api.apply("configmaps/a", body | {"data": {"x": "2"}}, code=409)
    await api.apply("configmaps/a", body | {"data": {"x": "2"}}, force="true")
    patched = await api.patch("configmaps/a", {"data": {"y": "1"}}, fieldManager="b")
    assert set(owners(patched)) == {"a Apply", "b Update", "before-first-apply Update"}


async def test_loopback_endpoints_and_another_clusters_service_address_are_accepted(api):
    made = await api.create("endpointslices", endpoint_slice(address="127.0.0.1"))
    assert made["endpoints"][0]["addresses"] == ["127.0.0.1"]
    made = await api.create("services", service(clusterIP="172.20.0.10"))
    assert made["spec"]["clusterIPs"] == ["172.20.0.10"]


async def test_an_owner_of_a_kind_that_is_not_offered_counts_as_present(api):
    owner = {"apiVersion": "example.com/v1", "kind": "Widget", "name": "a", "uid": "1"}
    await api.create("configmaps", named("a", ownerReferences=[owner]))
    assert await api.names("configmaps") == ["a"]
