import pytest

from lagproof.kube import Pod
from lagproof.kubelet import ConfigError, Sources, environment, volumes
from lagproof.kubelet.config import expand, mounts
from lagproof.sandbox import File, Mount

SOURCES = Sources({("ConfigMap", "c"): {"A": b"1", "B": b"2"}, ("Secret", "s"): {"K": b"key"}})


def pod_with(volumes=(), **container):
    pod = Pod.from_dict(
        {
            "metadata": {"name": "web-1", "labels": {"app": "web"}},
            "spec": {"containers": [{"name": "web", **container}], "volumes": list(volumes)},
            "status": {"podIP": "10.0.0.7"},
        }
    )
    return pod, pod.spec.containers[0]


def value_from(name, **source):
    return {"name": name, "valueFrom": source}


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("$(A)-$(A)", "$(B)-$(B)"),
        ("$$(A)", "$(A)"),
        ("$$$(B)", "$b"),
        ("$(seq 1 3) $(C) $A ${A} $( $", "$(seq 1 3) $(C) $A ${A} $( $"),
    ],
)
def test_references_expand_once_and_unknown_ones_stay(text, expanded):
    assert expand(text, {"A": "$(B)", "B": "b"}) == expanded


def test_env_beats_env_from_and_sees_only_what_came_before():
    pod = pod_with(
        envFrom=[{"configMapRef": {"name": "c"}}, {"secretRef": {"name": "s"}, "prefix": "S_"}],
        env=[
            {"name": "B", "value": "$(A)$(B)$(LATER)"},
            {"name": "LATER", "value": "$(PORT)"},
            {"name": "PORT", "value": "80"},
        ],
    )
    assert environment(*pod, SOURCES, {"PORT": "9"}) == {
        "A": "1",
        "B": "12$(LATER)",
        "S_K": "key",
        "LATER": "9",
        "PORT": "9",
    }


def test_values_come_from_keys_fields_and_resources():
    pod = pod_with(
        resources={"limits": {"cpu": "1500m", "memory": "1Gi"}},
        env=[
            value_from("KEY", secretKeyRef={"name": "s", "key": "K"}),
            value_from("ABSENT", configMapKeyRef={"name": "c", "key": "Z", "optional": True}),
            value_from("IP", fieldRef={"fieldPath": "status.podIP"}),
            value_from("APP", fieldRef={"fieldPath": "metadata.labels['app']"}),
            value_from("CPUS", resourceFieldRef={"resource": "limits.cpu"}),
            value_from("MIB", resourceFieldRef={"resource": "requests.memory", "divisor": "1Mi"}),
        ],
    )
    expected = {"KEY": "key", "IP": "10.0.0.7", "APP": "web", "CPUS": "2", "MIB": "1024"}
    assert environment(*pod, SOURCES, {}) == expected


@pytest.mark.parametrize(
    ("container", "message"),
    [
        ({"envFrom": [{"secretRef": {"name": "c"}}]}, "Secret `c` is missing"),
        ({"env": [value_from("X", configMapKeyRef={"name": "c", "key": "Z"})]}, "no key `Z`"),
    ],
)
def test_what_is_required_and_absent_is_an_error(container, message):
    with pytest.raises(ConfigError, match=message):
        environment(*pod_with(**container), SOURCES, {})


def test_volumes_hold_their_keys_and_only_scratch_space_is_writable():
    items = [{"key": "K", "path": "tls/key", "mode": 0o400}]
    name = {"path": "name", "fieldRef": {"fieldPath": "metadata.name"}}
    parts = [{"secret": {"name": "s"}}, {"downwardAPI": {"items": [name]}}]
    pod = pod_with(
        volumes=[
            {"name": "c", "configMap": {"name": "c", "defaultMode": 0o755}},
            {"name": "s", "secret": {"secretName": "s", "items": items}},
            {"name": "p", "projected": {"sources": parts}},
            {"name": "e", "emptyDir": {}},
            {"name": "unmounted", "secret": {"secretName": "absent"}},
        ],
        volumeMounts=[{"name": n, "mountPath": f"/{n}", "subPathExpr": "$(X)"} for n in "cspe"],
    )
    assert volumes(*pod, SOURCES) == {
        "c": {"A": File(b"1", 0o755), "B": File(b"2", 0o755)},
        "s": {"tls/key": File(b"key", 0o400)},
        "p": {"K": File(b"key"), "name": File(b"web-1")},
        "e": {},
    }
    assert mounts(*pod, {"X": "x"}) == [Mount(n, f"/{n}", "x", n != "e") for n in "cspe"]
