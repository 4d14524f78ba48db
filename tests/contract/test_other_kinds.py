"""Every kind that Kubernetes stores is stored here. Each test compares the two servers."""

from pathlib import Path

import pytest
import yaml

from tests.contract.plain_http import causes, named, owners, pod_spec

SAMPLES = Path(__file__).with_name("other_kinds.yaml").read_text()
KINDS = [sample["kind"] for sample in yaml.safe_load(SAMPLES)]
# The kinds whose defaults are all applied here too.
DEFAULTED = {
    *("CronJob", "HorizontalPodAutoscaler", "Ingress", "NetworkPolicy", "ReplicationController"),
    *("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"),
}


async def stored_resources(api):
    """Discovery's entry for each resource that can be watched, in its preferred version."""
    groups = [
        group
        for group in (await api.get("/apis"))["groups"]
        if "." not in group["name"] or group["name"].endswith(".k8s.io")  # Not other tests' CRDs.
    ]
    roots = ["/api/v1", *(f"/apis/{group['preferredVersion']['groupVersion']}" for group in groups)]
    found = {}
    for root in roots:
        resources = (await api.get(root))["resources"]
        names = {resource["name"] for resource in resources}
        for resource in resources:
            if "watch" in resource["verbs"]:
                resource.pop("storageVersionHash", None)
                has_status = f"{resource['name']}/status" in names
                found[root, resource["kind"]] = resource | {"status": has_status}
    return found


@pytest.mark.real_cluster
async def test_discovery_lists_every_kind_that_kubernetes_stores(both):
    embedded, real = both
    built_in = await stored_resources(real)
    assert await stored_resources(embedded) == built_in
    assert {kind for _, kind in built_in} > set(KINDS)


async def life_cycle(api, kind):
    """What a client sees as it applies, updates and deletes an object of the kind."""
    text = SAMPLES.replace("NAME", api.namespace)
    sample = named(api.namespace) | yaml.load(text, yaml.CSafeLoader)[KINDS.index(kind)]
    edit = sample.pop("edit", {})
    root = "/api/v1" if sample["apiVersion"] == "v1" else f"/apis/{sample['apiVersion']}"
    resource = next(each for each in (await api.get(root))["resources"] if each["kind"] == kind)
    scope = f"/namespaces/{api.namespace}" if resource["namespaced"] else ""
    collection = f"{root}{scope}/{resource['name']}"
    path = f"{collection}/{sample['metadata']['name']}"

    created_by_put = await api.put(path, sample, code=None, dryRun="All")
    created = await api.apply(path, sample, code=201)
    listed = await api.names(collection)
    unconditional = await api.put(path, created | {"metadata": sample["metadata"]}, code=None)
    edited = await api.patch(path, edit | {"metadata": {"finalizers": None}})
    deleted = await api.delete(path, propagationPolicy="Background")
    await api.get(path, code=404)
    seen = {
        "a PUT creates it": created_by_put["kind"] == kind,
        "listed": sample["metadata"]["name"] in listed,
        "an update needs a version": unconditional.get("code"),
        "generation": created["metadata"].get("generation"),
        "reply to a delete": deleted["kind"],
    }
    if kind != "CertificateSigningRequest":  # Kubernetes lets no manager own its spec.
        seen["owners"] = owners(created)
    if kind != "CSIDriver":  # Kubernetes gives it a generation only at its first change.
        seen["generation after an edit"] = edited["metadata"].get("generation")
    if kind in DEFAULTED:
        seen["contents"] = [obj | {"metadata": None} for obj in (created, edited)]
    return seen


@pytest.mark.real_cluster
@pytest.mark.parametrize("kind", KINDS)
async def test_an_object_is_applied_updated_and_deleted_as_in_kubernetes(both, kind):
    embedded, real = both
    assert await life_cycle(embedded, kind) == await life_cycle(real, kind)


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"schedule": ""}, "spec.schedule"),
        ({"schedule": "* * *"}, "spec.schedule"),
        ({"concurrencyPolicy": "Never"}, "spec.concurrencyPolicy"),
        ({"failedJobsHistoryLimit": -1}, "spec.failedJobsHistoryLimit"),
        (
            {"jobTemplate": {"spec": {"template": {"spec": pod_spec()}}}},
            "spec.jobTemplate.spec.template.spec.restartPolicy",
        ),
    ],
)
async def test_an_invalid_cron_job_is_refused(api, spec, field):
    job = {"spec": {"template": {"spec": pod_spec(restartPolicy="Never")}}}
    body = named("a") | {"spec": {"schedule": "@daily", "jobTemplate": job} | spec}
    assert causes(await api.create("cronjobs", body, code=422)) == {field}


async def test_a_role_binding_cannot_change_its_role(api):
    path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{api.namespace}/rolebindings"
    await api.create(path, named("a") | {"roleRef": {"kind": "Role", "name": "a"}})
    assert causes(await api.patch(f"{path}/a", {"roleRef": {"name": "b"}}, code=422)) == {"roleRef"}
