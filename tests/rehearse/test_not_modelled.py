"""What is listed as not modelled in a pod of several containers."""

import pytest

from lagproof import manifest
from lagproof.cluster import embedded_api
from lagproof.rehearse import Options, not_modelled
from lagproof.rehearse.plan import make_plan
from lagproof.rehearse.selection import select
from lagproof.rehearse.submission import submit
from tests.rehearse.support import deployment, service, write


async def listed(folder, workload, sandbox="namespaces"):
    options, paths = Options(), [str(write(folder, service(), workload))]
    selection = select(manifest.read(paths), paths, options)
    async with embedded_api() as client:
        plan = make_plan(selection, *await submit(client, selection), options, sandbox)
    return "\n".join(not_modelled.describe(plan, options, sandbox))


async def test_what_another_container_takes_on_trust_is_listed_too(tmp_path):
    lifecycle = {"preStop": {"exec": {"command": ["/bin/sleep", "5"]}}}
    workload = deployment()
    edge = {"name": "edge", "image": "x", "command": ["x"], "lifecycle": lifecycle}
    workload["spec"]["template"]["spec"]["containers"].append(edge)
    text = await listed(tmp_path, workload)
    assert "whether the image of edge has `sleep`" in text
    assert "has `sleep`" not in await listed(tmp_path, workload, "container")


@pytest.mark.parametrize(
    ("key", "value", "injected"),
    [
        ("sidecar.istio.io/inject", "true", True),
        ("sidecar.istio.io/inject", "false", False),
        ("istio.io/rev", "canary", True),
        ("linkerd.io/inject", "ingress", True),
        ("dapr.io/enabled", "true", True),
    ],
)
async def test_an_injected_sidecar_is_listed(tmp_path, key, value, injected):
    workload = deployment()
    workload["spec"]["template"]["metadata"]["annotations"] = {key: value}
    assert ("injected sidecars" in await listed(tmp_path, workload)) == injected
