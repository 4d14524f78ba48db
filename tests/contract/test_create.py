import re
from ipaddress import ip_address, ip_network

import pytest

from tests.contract.plain_http import (
    causes,
    endpoint_slice,
    name,
    named,
    pod,
    service,
    version,
    workload,
)

CONTAINER_DEFAULTS = {
    "imagePullPolicy": "IfNotPresent",
    "resources": {},
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
}
PROBE_DEFAULTS = {
    "timeoutSeconds": 1,
    "periodSeconds": 10,
    "successThreshold": 1,
    "failureThreshold": 3,
}


async def test_the_server_sets_the_uid_and_timestamps(api):
    claimed = {
        "uid": "mine",
        "creationTimestamp": "2001-01-01T00:00:00Z",
        "deletionTimestamp": "2001-01-01T00:00:00Z",
    }
    made = await api.create("configmaps", named("a", **claimed))
    metadata = made["metadata"]
    assert (made["apiVersion"], made["kind"]) == ("v1", "ConfigMap")
    assert metadata["namespace"] == api.namespace
    assert all(metadata.get(field) != value for field, value in claimed.items())
    assert "generation" not in metadata
    assert await api.get("configmaps/a") == made


@pytest.mark.parametrize("prefix", ["web-", "w" * 70])
async def test_a_generated_name_has_five_random_characters_and_fits_a_label(api, prefix):
    made = await api.create("configmaps", {"metadata": {"generateName": prefix}})
    assert re.fullmatch(prefix[:58] + "[a-z0-9]{5}", name(made))


async def test_a_taken_name_is_refused(api):
    await api.create("deployments", workload())
    status = await api.create("deployments", workload(), 409)
    assert status["reason"] == "AlreadyExists"
    assert status["message"] == 'deployments.apps "web" already exists'


async def test_a_404_names_the_missing_object(api):
    status = await api.get("deployments/web", code=404)
    assert status["reason"] == "NotFound"
    assert status["details"] == {"name": "web", "group": "apps", "kind": "deployments"}
    status = await api.create("/api/v1/namespaces/absent/configmaps", named("a"), 404)
    assert status["details"] == {"name": "absent", "kind": "namespaces"}


@pytest.mark.parametrize(
    "body", [named("a", namespace="other"), named("a") | {"kind": "Secret"}, b"{", b"[]"], ids=str
)
async def test_a_body_that_does_not_fit_the_url_is_a_bad_request(api, body):
    assert (await api.create("configmaps", body, 400))["reason"] == "BadRequest"


async def test_a_dry_run_stores_nothing(api):
    made = await api.create("deployments", workload(), dryRun="All")
    assert made["spec"]["replicas"] == 1
    assert await api.names("deployments") == []
    made = await api.create("deployments", workload())
    changed = await api.patch("deployments/web", {"spec": {"replicas": 2}}, dryRun="All")
    assert (changed["spec"]["replicas"], version(changed)) == (2, version(made))
    await api.delete("deployments/web", {"dryRun": ["All"]})
    assert await api.get("deployments/web") == made


async def test_a_deployment_gets_defaults_and_loses_zero_values_and_status(api):
    body = workload(minReadySeconds=0, paused=False, strategy=None) | {"status": {"replicas": 3}}
    body["spec"]["template"]["spec"] = {
        "serviceAccountName": "web",
        "nodeSelector": {},
        "containers": [
            {
                "name": "app",
                "image": "app:1",
                "args": [],
                "ports": [{"containerPort": 80}],
                "env": [
                    {"name": "EMPTY", "value": ""},
                    {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
                ],
                "readinessProbe": {"httpGet": {"port": 80}, "periodSeconds": 0},
                "livenessProbe": {"grpc": {"port": 81}},
                "lifecycle": {"postStart": {"httpGet": {"port": "web"}}, "preStop": {"sleep": {}}},
            }
        ],
        "volumes": [
            {"name": "a"},
            {"name": "b", "secret": {"secretName": "b"}},
            {"name": "c", "hostPath": {"path": "/c"}},
        ],
    }
    made = await api.create("deployments", body)
    http = {"path": "/", "scheme": "HTTP"}
    container = CONTAINER_DEFAULTS | {
        "name": "app",
        "image": "app:1",
        "ports": [{"containerPort": 80, "protocol": "TCP"}],
        "env": [
            {"name": "EMPTY"},
            {
                "name": "IP",
                "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "status.podIP"}},
            },
        ],
        "readinessProbe": PROBE_DEFAULTS | {"httpGet": http | {"port": 80}},
        "livenessProbe": PROBE_DEFAULTS | {"grpc": {"port": 81, "service": ""}},
        "lifecycle": {
            "postStart": {"httpGet": http | {"port": "web"}},
            "preStop": {"sleep": {"seconds": 0}},
        },
    }
    assert made["spec"].pop("template")["spec"] == {
        "containers": [container],
        "volumes": [
            {"name": "a", "emptyDir": {}},
            {"name": "b", "secret": {"secretName": "b", "defaultMode": 0o644}},
            {"name": "c", "hostPath": {"path": "/c", "type": ""}},
        ],
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
        "dnsPolicy": "ClusterFirst",
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "serviceAccount": "web",
        "serviceAccountName": "web",
    }
    assert made["spec"] == {
        "replicas": 1,
        "selector": {"matchLabels": {"app": "web"}},
        "strategy": {
            "type": "RollingUpdate",
            "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"},
        },
        "revisionHistoryLimit": 10,
        "progressDeadlineSeconds": 600,
    }
    assert (made["status"], made["metadata"]["generation"]) == ({}, 1)


async def test_zero_is_kept_in_a_pointer_field(api):
    body = workload(replicas=0, revisionHistoryLimit=0, strategy={"rollingUpdate": {"maxSurge": 0}})
    body["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 0
    spec = (await api.create("deployments", body))["spec"]
    assert spec["replicas"] == spec["revisionHistoryLimit"] == 0
    assert spec["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": "25%"}
    assert spec["template"]["spec"]["terminationGracePeriodSeconds"] == 0
    assert (await api.create("replicasets", workload()))["status"] == {"replicas": 0}


@pytest.mark.parametrize(
    ("resources", "qos_class"),
    [
        ({}, "BestEffort"),
        ({"limits": {"cpu": "1"}}, "Burstable"),
        ({"limits": {"cpu": "1", "memory": "1Gi"}}, "Guaranteed"),
    ],
)
async def test_a_new_pod_is_pending_and_requests_its_limits(api, resources, qos_class):
    body = pod() | {"status": {"phase": "Running"}}
    body["spec"]["containers"][0]["resources"] = resources
    made = await api.create("pods", body)
    assert made["status"] == {"phase": "Pending", "qosClass": qos_class}
    assert made["spec"]["containers"][0]["resources"].get("requests") == resources.get("limits")
    assert made["spec"]["enableServiceLinks"] is True


async def test_an_image_without_a_fixed_tag_is_always_pulled(api):
    policies = {
        "app": "Always",
        "app:latest": "Always",
        "registry.test:5000/app": "Always",
        "registry.test:5000/app:1": "IfNotPresent",
        f"app@sha256:{'0' * 64}": "IfNotPresent",
    }
    containers = [{"name": f"c{i}", "image": image} for i, image in enumerate(policies)]
    made = await api.create("pods", pod(containers=containers))
    assert {c["image"]: c["imagePullPolicy"] for c in made["spec"]["containers"]} == policies


async def test_quantities_are_written_in_canonical_form(api):
    forms = {
        0.5: "500m",
        2: "2",
        "1000m": "1",
        "1.5Gi": "1536Mi",
        "1024Mi": "1Gi",
        2000: "2k",
        "0.0": "0",
        "12e6": "12e6",
    }
    containers = [
        {"name": f"c{i}", "image": "app:1", "resources": {"requests": {"memory": given}}}
        for i, given in enumerate(forms)
    ]
    made = await api.create("pods", pod(containers=containers))
    written = [c["resources"]["requests"]["memory"] for c in made["spec"]["containers"]]
    assert written == list(forms.values())


async def test_each_service_gets_its_own_cluster_ip(api):
    spec = (await api.create("services", service()))["spec"]
    address = spec["clusterIP"]
    assert ip_address(address) in ip_network("10.96.0.0/16")
    assert spec == {
        "type": "ClusterIP",
        "selector": {"app": "web"},
        "ports": [{"port": 80, "targetPort": 80, "protocol": "TCP"}],
        "clusterIP": address,
        "clusterIPs": [address],
        "ipFamilies": ["IPv4"],
        "ipFamilyPolicy": "SingleStack",
        "internalTrafficPolicy": "Cluster",
        "sessionAffinity": "None",
    }
    assert (await api.create("services", service("other")))["spec"]["clusterIP"] != address
    status = await api.create("services", service("thief", clusterIP=address), 422)
    assert causes(status) == {"spec.clusterIPs"}


async def test_headless_and_external_name_services_get_no_address(api):
    headless = await api.create("services", service(clusterIP="None", ports=None))
    assert headless["spec"]["clusterIPs"] == ["None"]
    alias = await api.create(
        "services", service("alias", type="ExternalName", externalName="db.test")
    )
    assert "clusterIP" not in alias["spec"]


async def test_string_data_is_folded_into_a_secrets_data(api):
    body = named("a") | {"data": {"x": "b2xk", "y": "b2xk"}, "stringData": {"y": "new"}}
    made = await api.create("secrets", body)
    assert (made["type"], made["data"]) == ("Opaque", {"x": "b2xk", "y": "bmV3"})
    assert "stringData" not in made


async def test_an_endpoint_slice_has_port_defaults_and_null_for_no_endpoints(api):
    made = await api.create("endpointslices", endpoint_slice())
    assert made["ports"] == [{"name": "", "port": 80, "protocol": "TCP"}]
    assert made["endpoints"][0]["conditions"] == {"ready": False}
    emptied = await api.patch("endpointslices/web", {"endpoints": []})
    assert (emptied["endpoints"], emptied["metadata"]["generation"]) == (None, 2)


async def test_an_event_is_found_by_the_object_it_is_about(api):
    for about in ("a", "b"):
        involved = {"kind": "Pod", "name": about, "namespace": api.namespace}
        await api.create("events", named(f"{about}.1") | {"involvedObject": involved})
    assert await api.names("events", fieldSelector="involvedObject.name=b") == ["b.1"]


async def test_a_node_has_no_namespace_and_keeps_the_status_it_came_with(api):
    body = named(api.namespace, namespace="x") | {"status": {"capacity": {"pods": "9"}}}
    made = await api.create("/api/v1/nodes", body)
    await api.delete(f"/api/v1/nodes/{api.namespace}")
    assert "namespace" not in made["metadata"]
    assert made["status"]["allocatable"] == {"pods": "9"}


async def test_discovery_describes_what_is_served(api):
    assert {"default", "kube-system"} <= set(await api.names("/api/v1/namespaces"))
    assert (await api.get("/version"))["major"] == "1"
    assert (await api.get("/api"))["versions"] == ["v1"]
    groups = {group["name"]: group for group in (await api.get("/apis"))["groups"]}
    assert groups["apps"]["preferredVersion"] == {"groupVersion": "apps/v1", "version": "v1"}
    resources = {item["name"]: item for item in (await api.get("/apis/apps/v1"))["resources"]}
    assert resources["deployments"]["shortNames"] == ["deploy"]
    assert resources["deployments/scale"] == {
        "name": "deployments/scale",
        "singularName": "",
        "namespaced": True,
        "group": "autoscaling",
        "version": "v1",
        "kind": "Scale",
        "verbs": ["get", "patch", "update"],
    }
