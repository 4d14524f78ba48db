import pytest

from tests.contract.plain_http import (
    causes,
    endpoint_slice,
    named,
    pod,
    service,
    version,
    workload,
)


async def test_a_stale_version_conflicts_and_no_version_overwrites(api):
    stale = await api.create("configmaps", named("a"))
    await api.put("configmaps/a", stale | {"data": {"k": "1"}})
    status = await api.put("configmaps/a", stale | {"data": {"k": "2"}}, code=409)
    assert status["reason"] == "Conflict"
    await api.patch("configmaps/a", {"metadata": {"resourceVersion": version(stale)}}, code=409)
    forced = await api.put("configmaps/a", named("a") | {"data": {"k": "3"}})
    assert (forced["data"], forced["metadata"]["uid"]) == ({"k": "3"}, stale["metadata"]["uid"])


async def test_an_update_must_be_about_the_object_in_the_url(api):
    await api.put("configmaps/a", named("a"), code=404)
    await api.patch("configmaps/a", {}, code=404)
    await api.create("configmaps", named("a"))
    await api.put("configmaps/a", named("b"), code=400)
    await api.put("configmaps/a", named("a", uid="another"), code=409)
    assert causes(await api.patch("configmaps/a", named("a", uid="another"), code=422)) == {
        "metadata.uid"
    }


@pytest.mark.parametrize(
    ("plural", "body"),
    [("deployments", workload()), ("services", service()), ("endpointslices", endpoint_slice())],
)
async def test_an_update_that_changes_nothing_keeps_the_version_and_is_no_event(api, plural, body):
    made = await api.create(plural, body)
    async with api.watch(plural, made) as watch:
        assert version(await api.put(f"{plural}/web", made)) == version(made)
        assert version(await api.put(f"{plural}/web", body)) == version(made)
        assert version(await api.patch(f"{plural}/web", {"metadata": {"labels": {}}})) == version(
            made
        )
        changed = await api.patch(f"{plural}/web", {"metadata": {"labels": {"a": "b"}}})
        assert await watch.next() == ("MODIFIED", changed)


@pytest.mark.parametrize(
    ("plural", "body", "patch", "generation"),
    [
        ("deployments", workload(), {"spec": {"replicas": 2}}, 2),
        ("deployments", workload(), {"metadata": {"annotations": {"a": "b"}}}, 2),
        ("deployments", workload(), {"metadata": {"labels": {"a": "b"}, "generation": 9}}, 1),
        ("replicasets", workload(), {"spec": {"replicas": 2}}, 2),
        ("replicasets", workload(), {"metadata": {"annotations": {"a": "b"}}}, 1),
        ("pods", pod(), {"spec": {"activeDeadlineSeconds": 5}}, 2),
        ("endpointslices", endpoint_slice(), {"metadata": {"labels": {"a": "b"}}}, 2),
        ("services", service(), {"spec": {"selector": {"a": "b"}}}, None),
    ],
)
async def test_what_raises_the_generation(api, plural, body, patch, generation):
    await api.create(plural, body)
    assert (await api.patch(f"{plural}/web", patch))["metadata"].get("generation") == generation


async def test_spec_and_status_are_written_separately(api):
    await api.create("deployments", workload())
    both = {"spec": {"replicas": 5}, "status": {"replicas": 2, "readyReplicas": 0}}
    metadata = {"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}}
    after = await api.patch("deployments/web/status", both | metadata)
    assert (after["spec"]["replicas"], after["status"]) == (1, {"replicas": 2})
    assert after["metadata"]["generation"] == 1
    assert "labels" not in after["metadata"]
    assert after["metadata"]["annotations"] == {"c": "d"}
    after = await api.patch("deployments/web", both | {"status": {"replicas": 9}})
    assert (after["spec"]["replicas"], after["status"]) == (5, {"replicas": 2})


async def test_a_pods_status_is_written_in_normal_form(api):
    await api.create("pods", pod())
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2030-01-01T01:00:00.5+01:00"}
    status = {
        "phase": "Running",
        "podIP": "10.244.0.5",
        "conditions": [ready],
        "containerStatuses": [{"name": "app"}],
    }
    assert (await api.put("pods/web/status", pod() | {"status": status}))["status"] == {
        "phase": "Running",
        "qosClass": "BestEffort",
        "podIP": "10.244.0.5",
        "podIPs": [{"ip": "10.244.0.5"}],
        "conditions": [
            ready | {"lastProbeTime": None, "lastTransitionTime": "2030-01-01T00:00:00Z"}
        ],
        "containerStatuses": [
            {
                "name": "app",
                "state": {},
                "lastState": {},
                "ready": False,
                "restartCount": 0,
                "image": "",
                "imageID": "",
            }
        ],
    }


@pytest.mark.parametrize(
    ("path", "body", "patch", "field"),
    [
        (
            "deployments/web",
            workload(),
            {"spec": {"selector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}}},
            "spec.selector",
        ),
        ("pods/web", pod(), {"spec": {"nodeName": "a"}}, "spec"),
        ("pods/web", pod(), {"spec": {"terminationGracePeriodSeconds": 5}}, "spec"),
        ("pods/web/status", pod(), {"status": {"podIP": "nowhere"}}, "status.podIPs[0]"),
        ("services/web", service(), {"spec": {"clusterIP": "None"}}, "spec.clusterIPs[0]"),
        ("secrets/web", named("web"), {"type": "other"}, "type"),
        ("configmaps/web", named("web") | {"immutable": True}, {"data": {"a": "b"}}, "data"),
        (
            "configmaps/web",
            named("web"),
            {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}},
            "metadata.deletionTimestamp",
        ),
        (
            "endpointslices/web",
            endpoint_slice(),
            {"addressType": "FQDN", "endpoints": []},
            "addressType",
        ),
        (
            "replicasets/web/status",
            workload(),
            {"status": {"readyReplicas": 1}},
            "status.readyReplicas",
        ),
        ("replicasets/web/scale", workload(), {"spec": {"replicas": -1}}, "spec.replicas"),
    ],
)
async def test_changes_that_are_refused(api, path, body, patch, field):
    await api.create(path.partition("/")[0], body)
    assert causes(await api.patch(path, patch, code=422)) == {field}


async def test_a_pods_image_may_change(api):
    made = await api.create("pods", pod())
    made["spec"]["containers"][0]["image"] = "app:2"
    assert (await api.put("pods/web", made))["spec"]["containers"][0]["image"] == "app:2"


async def test_a_node_port_stays_until_the_type_has_no_use_for_it(api):
    made = await api.create("services", service(type="NodePort"))
    assert 30000 <= made["spec"]["ports"][0]["nodePort"] <= 32767
    assert (await api.put("services/web", service(type="NodePort")))["spec"] == made["spec"]
    spec = (await api.patch("services/web", {"spec": {"type": "ClusterIP"}}))["spec"]
    assert "nodePort" not in spec["ports"][0]
    assert "externalTrafficPolicy" not in spec
    alias = {"spec": {"type": "ExternalName", "externalName": "db.test"}}
    assert "clusterIP" not in (await api.patch("services/web", alias))["spec"]


async def test_put_creates_a_service(api):
    made = await api.put("services/web", service(), code=201)
    assert await api.get("services/web") == made


@pytest.mark.parametrize("plural", ["deployments", "replicasets"])
async def test_scale_reads_and_writes_the_replicas(api, plural):
    body = workload(replicas=2)
    body["spec"]["selector"]["matchExpressions"] = [
        {"key": "a", "operator": "NotIn", "values": ["y", "x"]}
    ]
    await api.create(plural, body)
    scale = await api.get(f"{plural}/web/scale")
    assert (scale["apiVersion"], scale["kind"]) == ("autoscaling/v1", "Scale")
    assert scale["spec"] == {"replicas": 2}
    assert scale["status"] == {"replicas": 0, "selector": "a notin (x,y),app=web"}

    emptied = await api.put(f"{plural}/web/scale", scale | {"spec": {"replicas": 0}})
    stored = await api.get(f"{plural}/web")
    assert (emptied["spec"], version(emptied)) == ({}, version(stored))
    assert (stored["spec"]["replicas"], stored["metadata"]["generation"]) == (0, 2)
    await api.put(f"{plural}/web/scale", scale, code=409)
    assert (await api.patch(f"{plural}/web/scale", {"spec": {"replicas": 4}}))["spec"] == {
        "replicas": 4
    }


async def test_a_pod_is_bound_once(api):
    await api.create("pods", pod())
    binding = named("web") | {"target": {"kind": "Node", "name": "a"}}
    await api.create("pods/web/binding", binding | named("web", uid="another"), 409)
    status = await api.create("pods/web/binding", binding)
    assert (status["status"], status["metadata"]) == ("Success", {})
    bound = await api.get("pods/web")
    assert (bound["spec"]["nodeName"], bound["metadata"]["generation"]) == ("a", 1)
    assert [(c["type"], c["status"]) for c in bound["status"]["conditions"]] == [
        ("PodScheduled", "True")
    ]
    await api.create("pods/web/binding", binding, 409)
