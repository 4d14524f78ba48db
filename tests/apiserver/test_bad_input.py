import copy
import json

import pytest

from tests.contract.plain_http import (
    DEFINITIONS,
    JSON_PATCH,
    MERGE,
    STRATEGIC,
    definition,
    endpoint_slice,
    named,
    pod,
    service,
    workload,
)

SECRET = "hunter2-hunter2"
ODD_VALUES = [None, True, -1, 1.5, 2**70, "1e99", "", "x", [], [None], [[]], {}, {"x": {}}]

CONTAINER = {
    "name": "app",
    "image": "app:1",
    "ports": [{"name": "http", "containerPort": 80}],
    "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "a", "key": "a"}}}],
    "envFrom": [{"configMapRef": {"name": "a"}}],
    "resources": {"limits": {"cpu": "1"}},
    "volumeMounts": [{"name": "a", "mountPath": "/a", "subPath": "a"}],
    "readinessProbe": {"httpGet": {"port": "http", "httpHeaders": [{"name": "A", "value": "a"}]}},
    "lifecycle": {"preStop": {"sleep": {"seconds": 1}}},
}
FILES = {"name": "a", "items": [{"key": "a", "path": "a"}]}
VOLUMES = [
    {"name": "a", "configMap": FILES},
    {"name": "b", "projected": {"sources": [{"secret": FILES}]}},
]
OWNER = {"apiVersion": "example.test/v1", "kind": "Pool", "name": "a", "uid": "1"}
SELECTOR = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["web"]}]}
OBJECTS = {
    "pods": pod(
        containers=[CONTAINER], volumes=VOLUMES, hostNetwork=True, terminationGracePeriodSeconds=5
    )
    | {"status": {"podIPs": [{"ip": "10.0.0.1"}]}},
    "deployments": workload(
        replicas=1,
        selector=SELECTOR,
        strategy={"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}},
    ),
    "services": service(
        type="NodePort", clusterIP="10.96.0.9", ports=[{"port": 80, "nodePort": 30000}]
    ),
    "endpointslices": endpoint_slice(),
    "secrets": named("web", labels={"a": "b"}, ownerReferences=[OWNER], finalizers=["a.test/b"])
    | {"data": {"a": "YQ=="}, "stringData": {"b": "b"}},
    "events": named("web")
    | {"involvedObject": {"namespace": "default"}, "eventTime": "2030-01-01T00:00:00.000000Z"},
    "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies": named("web")
    | {"spec": {"egress": [{"ports": [{"port": 1}]}]}},
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings": named("web")
    | {"roleRef": {"name": "a"}, "subjects": [{"kind": "User"}]},
    "cronjobs": named("web")
    | {
        "spec": {
            "schedule": "@daily",
            "jobTemplate": {"spec": {"template": {"spec": pod(restartPolicy="Never")["spec"]}}},
        }
    },
    "/api/v1/nodes": named("web") | {"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}},
    "/api/v1/namespaces": named("web") | {"spec": {"finalizers": ["kubernetes"]}},
}


def damaged(value):
    """Every copy of `value` that has an odd value in one place."""
    yield from ODD_VALUES
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for replacement in damaged(value[key]):
                variant = copy.copy(value)
                variant[key] = replacement
                yield variant


async def assert_no_crash(api, method, path, body, **options):
    answer = await api.call(
        method, path, json.dumps(body).encode(), code=None, dryRun="All", **options
    )
    assert answer.get("code", 200) in (200, 201, 400, 409, 422), body


@pytest.mark.parametrize("path", OBJECTS)
async def test_no_damaged_object_is_a_server_error(api, path):
    for body in damaged(OBJECTS[path]):
        await assert_no_crash(api, "POST", path, body)
    await api.create(path, OBJECTS[path])
    for body in damaged(OBJECTS[path]):
        await assert_no_crash(api, "PATCH", f"{path}/web", body, media=STRATEGIC)


@pytest.mark.parametrize(
    ("method", "path", "media", "body"),
    [
        (
            "DELETE",
            "pods/web",
            "application/json",
            {
                "gracePeriodSeconds": 2**62,
                "propagationPolicy": "Orphan",
                "preconditions": {"uid": None},
            },
        ),
        ("POST", "pods/web/binding", "application/json", named("web") | {"target": {"name": "a"}}),
        (
            "PUT",
            "deployments/web/scale",
            "application/json",
            named("web") | {"spec": {"replicas": 1}},
        ),
        (
            "PATCH",
            "pods/web/status",
            MERGE,
            {"status": {"podIPs": [{"ip": "::1"}], "startTime": "0001-01-01T00:00:00+01:00"}},
        ),
        (
            "PATCH",
            "pods/web",
            JSON_PATCH,
            [{"op": "copy", "from": "/spec", "path": "/a"}, {"op": "add", "path": "", "value": {}}],
        ),
        (
            "PATCH",
            "pods/web",
            STRATEGIC,
            {
                "metadata": {
                    "finalizers": ["a.test/b"],
                    "$deleteFromPrimitiveList/finalizers": ["a"],
                },
                "spec": {
                    "$retainKeys": ["containers"],
                    "$setElementOrder/containers": [{"name": "app"}],
                    "containers": [
                        {"name": "a", "$patch": "delete"},
                        *[{"name": "b", "env": [{"name": "A"}]}] * 2,
                    ],
                },
            },
        ),
    ],
)
async def test_no_damaged_request_is_a_server_error(api, method, path, media, body):
    await api.create("pods", pod(nodeName="a"))
    await api.create("deployments", workload())
    for variant in damaged(body):
        await assert_no_crash(api, method, path, variant, media=media)


async def test_no_damaged_apply_or_managed_fields_entry_is_a_bug(api):
    body = OBJECTS["services"] | {"apiVersion": "v1", "kind": "Service"}
    body |= named("web", labels={"a": "b"}, finalizers=["a.test/b"])
    created = await api.apply("services/web", body, code=201)
    for variant in damaged(body):
        for manager in "ab":
            answer = await api.apply(
                "services/web", json.dumps(variant).encode(), manager, code=None, dryRun="All"
            )
            assert answer.get("reason") != "InternalError", variant
    for entries in damaged(created["metadata"]["managedFields"]):
        await assert_no_crash(
            api, "PATCH", "services/web", named("web", managedFields=entries), media=MERGE
        )


@pytest.mark.parametrize(
    "body",
    [
        b"a: &a [1]\nb: *a",
        b"a: !!set {b}",
        b"\xff",
        b"? [a]\n: b",
        b"[" * 5000,
        b"a: !!int b",
        b"a: !!bool b",
    ],
)
async def test_yaml_that_is_not_like_json_is_refused(api, body):
    await api.apply("configmaps/a", body, code=400)


async def test_a_wrong_type_is_named_by_its_whole_path(api):
    body = pod(containers=[CONTAINER | {"env": [{"name": "A"}, {"name": "B", "value": 8}]}])
    status = await api.create("pods", body, 400)
    assert status["message"] == "spec.containers[0].env[1].value: must be a string, not an integer"


@pytest.mark.parametrize(
    ("body", "code"),
    [
        pytest.param(b'{"a": "\xff"}', 400, id="not UTF-8"),
        pytest.param(b'{"a":' * 200 + b"1" + b"}" * 200, 400, id="deep"),
        pytest.param(b"[" * 10**5, 400, id="bottomless"),
        pytest.param(b" " * (3 * 2**20 + 1), 413, id="huge"),
    ],
)
async def test_unreasonable_bodies_are_refused(api, body, code):
    await api.create("configmaps", body, code)
    assert await api.names("configmaps") == []


async def test_a_json_patch_cannot_double_an_object_without_end(api):
    await api.create("configmaps", named("a") | {"x": ["x" * 10**5]})
    doubling = [{"op": "copy", "from": "/x", "path": "/x/-"}] * 50
    status = await api.patch("configmaps/a", doubling, JSON_PATCH, code=413)
    assert status["reason"] == "RequestEntityTooLarge"


@pytest.mark.parametrize(
    ("media", "patch"),
    [
        (MERGE, {"data": {"b": SECRET}}),
        (MERGE, {"data": SECRET}),
        (MERGE, {"stringData": {"b": [SECRET]}}),
        (MERGE, {"stringData": {"bad key": SECRET}}),
        (MERGE, {"stringData": {"a": SECRET * 10**5}}),
        (MERGE, f'{{"stringData": {{"a": {SECRET}}}}}'.encode()),
        (STRATEGIC, {"stringData": {"$patch": SECRET}}),
        (JSON_PATCH, [{"op": "test", "path": "/data/a", "value": SECRET}]),
        (JSON_PATCH, [{"op": "remove", "path": "/data/absent/deeper"}]),
    ],
    ids=lambda case: str(case)[:40],
)
async def test_errors_never_echo_a_secret(api, media, patch):
    made = await api.create("secrets", named("a") | {"stringData": {"a": SECRET}})
    status = await api.patch("secrets/a", patch, media, code=None)
    assert status["code"] in (400, 422)
    assert SECRET not in str(status)
    assert made["data"]["a"] not in str(status)


async def test_no_damaged_crd_or_custom_resource_is_a_server_error(api):
    item = {"type": "object", "required": ["n"], "additionalProperties": {"type": "integer"}}
    parts = {"type": "array", "items": item, "x-kubernetes-list-map-keys": ["n"], "maxItems": 2}
    code = {"type": "string", "pattern": "a", "enum": ["a"], "default": "a"}
    size = {"type": "integer", "minimum": 1, "multipleOf": 1, "default": 1}
    schema = {"type": "object", "properties": {"parts": parts, "word": code, "size": size}}
    sound = definition("a.test", schema, selectableFields=[{"jsonPath": ".size"}])
    for body in damaged(sound):
        await assert_no_crash(api, "POST", DEFINITIONS, body)
    await api.create(DEFINITIONS, sound)
    for body in damaged(sound):
        await assert_no_crash(api, "PATCH", f"{DEFINITIONS}/widgets.a.test", body, media=MERGE)

    path = "/apis/a.test/v1/namespaces/default/widgets"
    widget = named("a") | {"apiVersion": "a.test/v1", "kind": "Widget"}
    widget |= {"parts": [{"n": 1}], "word": "a", "size": 1}
    await api.create(path, widget)
    for body in damaged(widget):
        await assert_no_crash(api, "POST", path, body)
        await assert_no_crash(api, "PATCH", f"{path}/a", body, media=MERGE)
