"""StatefulSets, DaemonSets, Jobs, and the kinds that go with them."""

import msgspec
import pytest

from tests.contract.plain_http import causes, named, pod, pod_spec, workload

TIME = "2026-01-01T00:00:00Z"
GENERATION = "deprecated.daemonset.template.generation"
REQUIRED = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"
NEW_IMAGE = {"template": {"spec": {"containers": [{"name": "app", "image": "app:2"}]}}}


def claim(name="web", **spec):
    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return named(name) | {"spec": storage | spec}


def job(name="web", restart="Never", **spec):
    return named(name) | {"spec": {"template": {"spec": pod_spec(restartPolicy=restart)}, **spec}}


def budget(**spec):
    return named("web") | {"spec": spec}


def revision(**fields):
    return named("web") | {"data": {"a": None}, "revision": 1, **fields}


def rolling(**bounds):
    return workload(updateStrategy={"rollingUpdate": bounds})


def mounting(volume, **spec):
    body = workload(**spec)
    mounts = [{"name": volume, "mountPath": "/data"}]
    body["spec"]["template"]["spec"]["containers"][0]["volumeMounts"] = mounts
    return body


def requiring(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return pod(affinity={"nodeAffinity": required})


def term(part, key, operator, *values):
    return {part: [{"key": key, "operator": operator, "values": values}]}


def holding(*types):
    return [{"type": each, "status": "True"} for each in types]


def without(spec, *names):
    return {name: value for name, value in spec.items() if name not in names}


async def test_a_stateful_sets_defaults(api):
    made = await api.create("statefulsets", mounting("web", volumeClaimTemplates=[claim()]))
    [stored] = made["spec"].pop("volumeClaimTemplates")
    assert without(made["spec"], "selector", "template") == {
        "replicas": 1,
        "serviceName": "",
        "podManagementPolicy": "OrderedReady",
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}},
        "revisionHistoryLimit": 10,
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
    }
    header = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "status": {"phase": "Pending"}}
    assert stored == claim(volumeMode="Filesystem") | header
    assert made["status"] == {"replicas": 0, "availableReplicas": 0}

    strategy = {"type": "RollingUpdate"}
    made = await api.create("statefulsets", workload("other", updateStrategy=strategy))
    assert made["spec"]["updateStrategy"] == strategy


async def test_a_stateful_set_is_scaled(api):
    await api.create("statefulsets", workload())
    await api.patch("statefulsets/web/status", {"status": {"replicas": 1}})
    scale = await api.patch("statefulsets/web/scale", {"spec": {"replicas": 3}})
    assert scale["status"] == {"replicas": 1, "selector": "app=web"}
    scaled = await api.get("statefulsets/web")
    assert (scaled["spec"]["replicas"], scaled["metadata"]["generation"]) == (3, 2)


async def test_a_daemon_set_has_defaults_and_counts_its_templates(api):
    made = await api.create("daemonsets", workload())
    bounds = {"maxUnavailable": 1, "maxSurge": 0}
    assert without(made["spec"], "selector", "template") == {
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": bounds},
        "revisionHistoryLimit": 10,
    }
    counts = "currentNumberScheduled numberMisscheduled desiredNumberScheduled numberReady"
    assert made["status"] == dict.fromkeys(counts.split(), 0)
    for spec, expected in (({"minReadySeconds": 1}, (2, "1")), (NEW_IMAGE, (3, "2"))):
        metadata = (await api.patch("daemonsets/web", {"spec": spec}))["metadata"]
        assert (metadata["generation"], metadata["annotations"][GENERATION]) == expected


async def test_a_job_has_defaults_and_selects_by_its_uid(api):
    await api.create("jobs", job())
    made = await api.get("jobs/web")
    uid = made["metadata"]["uid"]
    assert without(made["spec"], "template") == {
        "parallelism": 1,
        "completions": 1,
        "backoffLimit": 6,
        "completionMode": "NonIndexed",
        "suspend": False,
        "manualSelector": False,
        "podReplacementPolicy": "TerminatingOrFailed",
        "selector": {"matchLabels": {"batch.kubernetes.io/controller-uid": uid}},
    }
    labels = {"job-name": "web", "controller-uid": uid}
    labels |= {f"batch.kubernetes.io/{key}": value for key, value in labels.items()}
    assert made["spec"]["template"]["metadata"]["labels"] == made["metadata"]["labels"] == labels
    assert "completions" not in (await api.create("jobs", job("queue", parallelism=2)))["spec"]


async def test_a_job_orphans_its_pods_unless_told_otherwise(api):
    for name in ("a", "b"):
        await api.create("jobs", job(name))
    assert (await api.delete("jobs/a"))["metadata"]["finalizers"] == ["orphan"]
    assert (await api.delete("jobs/b", propagationPolicy="Background"))["kind"] == "Status"


async def test_a_job_that_never_ran_can_change_its_scheduling_fields(api):
    await api.create("jobs", job(suspend=True))
    await api.patch("jobs/web", {"spec": {"template": {"spec": {"nodeSelector": {"a": "b"}}}}})
    assert causes(await api.patch("jobs/web", {"spec": NEW_IMAGE}, code=422)) == {"spec.template"}


async def test_pvcs_controller_revisions_and_pdbs_are_stored(api):
    made = await api.create("persistentvolumeclaims", claim())
    assert (made["spec"]["volumeMode"], made["status"]) == ("Filesystem", {"phase": "Pending"})
    # Kubernetes compares `data` as bytes, and a patch writes it without spaces.
    await api.create("controllerrevisions", msgspec.json.encode(revision()))
    renumbered = await api.patch("controllerrevisions/web", {"revision": 2})
    assert (renumbered["data"], renumbered["revision"]) == ({"a": None}, 2)
    made = await api.create("poddisruptionbudgets", budget(maxUnavailable=0, selector={}))
    assert made["spec"] == {"maxUnavailable": 0, "selector": {}}
    counts = "disruptionsAllowed currentHealthy desiredHealthy expectedPods"
    assert made["status"] == dict.fromkeys(counts.split(), 0)


async def test_a_node_is_cordoned_and_tainted(api):
    path = f"/api/v1/nodes/{api.namespace}"
    await api.create("/api/v1/nodes", named(api.namespace, labels={"of": api.namespace}))
    taint = {"key": "a", "effect": "NoSchedule"}
    await api.patch(path, {"spec": {"unschedulable": True, "taints": [taint]}})
    query = {"labelSelector": f"of={api.namespace}", "fieldSelector": "spec.unschedulable=true"}
    assert await api.names("/api/v1/nodes", **query) == [api.namespace]
    taints = [taint, taint, {"key": "b", "effect": "Never"}]
    refused = await api.patch(path, {"spec": {"taints": taints}}, code=422)
    assert causes(refused) >= {"metadata.taints[1]", "metadata.taints[2].effect"}
    await api.delete(path)


NEW = {
    "statefulsets": [
        (workload(replicas=-1, ordinals={"start": -1}), "replicas ordinals.start"),
        (workload(podManagementPolicy="Any"), "podManagementPolicy"),
        (workload(serviceName="A.b"), "serviceName"),
        (workload(updateStrategy={"type": "Recreate"}), "updateStrategy"),
        (rolling(partition=-1), "updateStrategy.rollingUpdate.partition"),
        (
            workload(updateStrategy={"type": "OnDelete", "rollingUpdate": {}}),
            "updateStrategy.rollingUpdate",
        ),
        (
            workload(persistentVolumeClaimRetentionPolicy={"whenScaled": "Keep"}),
            "persistentVolumeClaimRetentionPolicy.whenScaled",
        ),
        (workload(selector={"matchLabels": {"a": "b"}}), "template.metadata.labels"),
        (mounting("none"), "template.spec.containers[0].volumeMounts[0].name"),
        (
            workload(volumeClaimTemplates=[claim(accessModes=[])]),
            "volumeClaimTemplates[0].spec.accessModes",
        ),
    ],
    "daemonsets": [
        (rolling(maxSurge=1), "updateStrategy.rollingUpdate.maxSurge"),
        (rolling(maxUnavailable=0), "updateStrategy.rollingUpdate.maxUnavailable"),
        (rolling(maxSurge="101%", maxUnavailable=0), "updateStrategy.rollingUpdate.maxSurge"),
        (workload(updateStrategy={"type": "Recreate"}), "updateStrategy"),
        (workload(minReadySeconds=-1), "minReadySeconds"),
    ],
    "jobs": [
        (job(restart="Always"), "template.spec.restartPolicy"),
        (job(parallelism=-1, backoffLimit=-1), "parallelism backoffLimit"),
        (job(completionMode="Indexed", parallelism=2), "completions"),
        (job(completionMode="Any"), "completionMode"),
        (job(backoffLimitPerIndex=1), "backoffLimitPerIndex"),
        (job(podReplacementPolicy="Never"), "podReplacementPolicy"),
        (job(selector={"matchLabels": {"a": "b"}}), "selector template.metadata.labels"),
        (job(manualSelector=True), "selector template.metadata.labels"),
    ],
    "persistentvolumeclaims": [
        (claim(accessModes=["Any"]), "accessModes"),
        (claim(accessModes=["ReadWriteOnce", "ReadWriteOncePod"]), "accessModes"),
        (claim(resources={}), "resources[storage]"),
        (claim(volumeMode="Tape"), "volumeMode"),
    ],
    "poddisruptionbudgets": [
        (budget(minAvailable="101%"), "minAvailable"),
        (budget(maxUnavailable="1"), "maxUnavailable"),
        (budget(unhealthyPodEvictionPolicy="Never"), "unhealthyPodEvictionPolicy"),
    ],
    "pods": [
        (pod(tolerations=[{"value": "a"}]), "tolerations[0].operator"),
        (pod(tolerations=[{"operator": "Exists", "value": "a"}]), "tolerations[0].operator"),
        (pod(tolerations=[{"key": "a", "tolerationSeconds": 1}]), "tolerations[0].effect"),
        (requiring(), REQUIRED),
        (
            requiring(term("matchExpressions", "a", "Gt")),
            f"{REQUIRED}[0].matchExpressions[0].values",
        ),
        (requiring(term("matchFields", "a", "In", "b")), f"{REQUIRED}[0].matchFields[0].key"),
    ],
}


@pytest.mark.parametrize("plural", NEW)
async def test_an_invalid_spec_is_refused(api, plural):
    found = [causes(await api.create(plural, body, 422)) for body, _ in NEW[plural]]
    assert found == [{f"spec.{name}" for name in names.split()} for _, names in NEW[plural]]


async def test_a_pdb_has_one_bound_and_a_revision_has_data(api):
    both = budget(minAvailable=1, maxUnavailable=1)
    assert causes(await api.create("poddisruptionbudgets", both, 422)) == {"spec"}
    assert causes(await api.create("controllerrevisions", named("web"), 422)) == {"data"}


@pytest.mark.parametrize(
    ("plural", "body", "patch", "field"),
    [
        ("statefulsets", workload(), {"spec": {"serviceName": "other"}}, "spec"),
        ("daemonsets", workload(), {"spec": {"selector": {"matchLabels": None}}}, "spec.selector"),
        ("jobs", job(), {"spec": NEW_IMAGE}, "spec.template"),
        ("jobs", job(), {"spec": {"completions": 2}}, "spec.completions"),
        ("jobs", job(completionMode="Indexed"), {"spec": {"completions": 2}}, "spec.completions"),
        ("persistentvolumeclaims", claim(), {"spec": {"accessModes": ["ReadOnlyMany"]}}, "spec"),
        ("controllerrevisions", revision(), {"data": {"b": 1}}, "data"),
    ],
)
async def test_what_is_immutable(api, plural, body, patch, field):
    await api.create(plural, body)
    assert causes(await api.patch(f"{plural}/web", patch, code=422)) == {field}


async def test_a_jobs_status_is_validated(api):
    await api.create("jobs", job())
    await api.patch("jobs/web/status", {"status": {"startTime": TIME, "failed": 1}})
    failed = {"conditions": holding("FailureTarget", "Failed")}
    cases = [
        ({"ready": 1}, "ready"),
        ({"failed": 0}, "failed"),
        ({"startTime": None}, "startTime"),
        ({"startTime": "2026-01-02T00:00:00Z"}, "startTime"),
        ({"completionTime": TIME}, "completionTime"),
        ({"completedIndexes": "0"}, "completedIndexes"),
        ({"uncountedTerminatedPods": {"failed": ["a", "a"]}}, "uncountedTerminatedPods.failed[1]"),
        ({"conditions": holding("Failed")}, "conditions"),
        ({"conditions": holding("SuccessCriteriaMet", "Complete")}, "completionTime"),
        (failed | {"active": 1}, "active"),
        (failed | {"terminating": 1}, "terminating"),
        (failed | {"uncountedTerminatedPods": {"failed": ["a"]}}, "uncountedTerminatedPods"),
    ]
    for status, field in cases:
        refused = await api.patch("jobs/web/status", {"status": status}, code=422)
        assert causes(refused) == {f"status.{field}"}
    await api.patch("jobs/web/status", {"status": failed})
    refused = await api.patch("jobs/web/status", {"status": {"conditions": None}}, code=422)
    assert causes(refused) == {"status.conditions"}
