import pytest
import yaml

from lagproof.manifest import ManifestError, read
from lagproof.manifest.relations import Relations, deduplicate


def make_object(kind, name="web", namespace=None, api=None, **spec):
    meta = {"name": name, "namespace": namespace}
    return {"apiVersion": api or "v1", "kind": kind, "metadata": meta, "spec": spec}


def workload(name="web", namespace=None, **spec):
    template = {"metadata": {"labels": {"app": name, "tier": "front"}}}
    return make_object("Deployment", name, namespace, "apps/v1", template=template, **spec)


@pytest.fixture
def load(tmp_path):
    def load(*objects):
        (tmp_path / "a.yaml").write_text(yaml.safe_dump_all(objects))
        return read([str(tmp_path)])

    return load


def test_a_service_belongs_to_the_pods_that_it_selects_in_its_namespace(load):
    web = {"app": "web"}
    documents = load(
        workload(namespace="shop"),
        make_object("Service", "same", "shop", selector=web),
        make_object("Service", "anywhere", selector=web),
        make_object("Service", "elsewhere", "bank", selector=web),
        make_object("Service", "narrower", selector={**web, "tier": "back"}),
        make_object("Service", "no-selector", selector={}),
        make_object("Service", "knative", api="serving.knative.dev/v1", selector=web),
    )
    assert [s.name for s in Relations(documents).services(documents[0])] == ["same", "anywhere"]


@pytest.mark.parametrize(
    ("selector", "selected"),
    [
        (None, []),
        ({}, ["web", "api"]),
        ({"matchLabels": {"app": "api"}}, ["api"]),
        ({"key": "app", "operator": "In", "values": ["api", "api", "db"]}, ["api"]),
        ({"key": "app", "operator": "NotIn", "values": ["api"]}, ["web"]),
        ({"key": "tier", "operator": "Exists"}, ["web", "api"]),
        ({"key": "tier", "operator": "DoesNotExist"}, []),
    ],
)
def test_a_pdb_selects_by_labels_and_expressions(load, selector, selected):
    if selector and "key" in selector:
        selector = {"matchExpressions": [selector]}
    documents = load(
        make_object("PodDisruptionBudget", selector=selector), workload(), workload("api")
    )
    assert [w.name for w in Relations(documents).selected_by(documents[0])] == selected


@pytest.mark.parametrize(
    ("kind", "target", "limits", "replicas"),
    [
        ("HorizontalPodAutoscaler", "web", {"minReplicas": 2, "maxReplicas": 9}, (2, 9)),
        ("HorizontalPodAutoscaler", "web", {"maxReplicas": 9}, (1, 9)),
        ("HorizontalPodAutoscaler", "other", {"minReplicas": 2, "maxReplicas": 9}, (3, 3)),
        ("ScaledObject", "web", {"minReplicaCount": 4}, (4, 100)),
    ],
)
def test_an_autoscaler_sets_the_replicas(load, kind, target, limits, replicas):
    scaler = make_object(kind, scaleTargetRef={"kind": "Deployment", "name": target}, **limits)
    documents = load(workload(replicas=3), scaler)
    assert Relations(documents).replicas(documents[0]) == replicas


def test_an_exact_copy_is_dropped_and_a_differing_one_is_refused(load):
    assert len(deduplicate(load(workload(), workload(), workload(namespace="shop")))) == 2
    with pytest.raises(ManifestError, match=r"`web` is also defined at .*a.yaml:1"):
        deduplicate(load(workload(), workload(replicas=2)))
