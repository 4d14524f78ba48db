"""Installs CustomResourceDefinitions."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import yaml

from lagproof.kube import AlreadyExists, Client, Json, NotFound, Object, Resource
from lagproof.testing.faults.rules import DEFAULT_TIMEOUT

MANAGED_BY_LABEL = {"app.kubernetes.io/managed-by": "lagproof-testing"}

Source = str | os.PathLike[str] | Mapping[str, Any]


class CustomResourceDefinition(Object):
    resource = Resource(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "customresourcedefinitions",
        namespaced=False,
    )


def read(source: Source) -> list[Json]:
    if isinstance(source, Mapping):
        name, documents = "the manifest", [dict(source)]
    else:
        name = os.fspath(source)
        with Path(source).open("rb") as file:  # PyYAML's errors then name the file and line.
            documents = list(yaml.safe_load_all(file))
    kind = CustomResourceDefinition.resource.kind
    if found := [d for d in documents if isinstance(d, dict) and d.get("kind") == kind]:
        return found
    raise ValueError(f"{name} holds no {kind}. For other objects, use `cluster.create`")


async def install(client: Client, manifest: Json) -> None:
    wanted = CustomResourceDefinition.from_dict(manifest)
    wanted.metadata.labels |= MANAGED_BY_LABEL
    name = wanted.metadata.name
    try:
        stored = await client.create(wanted)
    except AlreadyExists:
        stored = await client.get(CustomResourceDefinition, name)
        if _schemas(stored.to_dict()) != _schemas(wanted.to_dict()):
            if not MANAGED_BY_LABEL.items() <= stored.metadata.labels.items():
                raise ValueError(
                    f"the cluster has a different CRD {name}, which no test installed and "
                    "none will change. Update or delete it, or use another cluster"
                ) from None
            stored = await client.patch(CustomResourceDefinition, name, {"spec": manifest["spec"]})
    await _until_served(client, stored.to_dict()["spec"])


def _schemas(definition: Json) -> Json:
    return {
        version["name"]: (version.get("schema"), version.get("subresources") or None)
        for version in definition["spec"]["versions"]
    }


async def _until_served(client: Client, spec: Json) -> None:
    plural, request = spec["names"]["plural"], client._transport.request
    roots = [f"/apis/{spec['group']}/{v['name']}" for v in spec["versions"] if v["served"]]

    async def served(root: str) -> bool:
        try:
            await request("GET", f"{root}/{plural}", {"limit": 1})
            discovered = msgspec.json.decode(await request("GET", root))["resources"]
        except NotFound:
            return False
        return any(each["name"] == plural for each in discovered)

    try:
        async with asyncio.timeout(DEFAULT_TIMEOUT):
            for root in roots:
                while not await served(root):  # noqa: ASYNC110 (discovery cannot be watched)
                    await asyncio.sleep(0.02)
    except TimeoutError:
        raise TimeoutError(f"{plural} are not served: see the conditions of their CRD") from None
