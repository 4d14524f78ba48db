"""Plain HTTP calls to an API server, and small objects to send. No lagproof client is involved."""

import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY = "application/apply-patch+yaml"
HOLD = "example.com/hold"

GROUPS = {
    "deployments": "apps",
    "replicasets": "apps",
    "statefulsets": "apps",
    "daemonsets": "apps",
    "controllerrevisions": "apps",
    "jobs": "batch",
    "cronjobs": "batch",
    "poddisruptionbudgets": "policy",
    "endpointslices": "discovery.k8s.io",
    "leases": "coordination.k8s.io",
}
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class Api:
    """Paths are relative to a namespace (`pods/web/status`) unless they start with a slash."""

    def __init__(self, session, namespace):
        self.session = session
        self.namespace = namespace

    def path(self, path):
        if path.startswith("/"):
            return path
        group = GROUPS.get(path.partition("/")[0])
        return f"{f'/apis/{group}' if group else '/api'}/v1/namespaces/{self.namespace}/{path}"

    async def call(self, method, path, body=None, *, code=200, media="application/json", **query):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        async with self.session.request(
            method, self.path(path), data=data, params=query, headers={"Content-Type": media}
        ) as response:
            answer = await response.json()
        assert code in (None, response.status), answer
        if response.status >= 400:
            assert (answer["kind"], answer["code"]) == ("Status", response.status)
        return answer

    async def get(self, path, **options):
        return await self.call("GET", path, **options)

    async def create(self, path, body, code=201, **options):
        return await self.call("POST", path, body, code=code, **options)

    async def put(self, path, body, **options):
        return await self.call("PUT", path, body, **options)

    async def patch(self, path, body, media=MERGE, **options):
        return await self.call("PATCH", path, body, media=media, **options)

    async def apply(self, path, body, manager="a", **options):
        return await self.patch(path, body, APPLY, fieldManager=manager, **options)

    async def delete(self, path, body=None, **options):
        return await self.call("DELETE", path, body, **options)

    async def names(self, path, **query):
        return [name(item) for item in (await self.get(path, **query))["items"]]

    @asynccontextmanager
    async def watch(self, path, after=None, **query):
        if after is not None:
            query["resourceVersion"] = version(after)
        async with self.session.get(self.path(path), params={"watch": "true", **query}) as response:
            assert response.status == 200, await response.text()
            yield Watch(response)

    async def until(self, path, since, condition):
        """Follow the object `since` until `condition(event_type, obj)` holds."""
        async with self.watch(path, since, fieldSelector=f"metadata.name={name(since)}") as watch:
            while not condition(*(event := await watch.next())):
                pass
        return event[1]

    async def gone(self, path, since):
        return await self.until(path, since, lambda event_type, _: event_type == "DELETED")


class Watch:
    def __init__(self, response):
        self.response = response

    async def next(self):
        """The next event's type and object, or None at the end."""
        async with asyncio.timeout(60):
            line = await self.response.content.readline()
        if not line:
            return None
        event = json.loads(line)
        return event["type"], event["object"]


def connect(url, token, **tls):
    return aiohttp.ClientSession(
        url, headers={"Authorization": f"Bearer {token}"}, connector=aiohttp.TCPConnector(**tls)
    )


def name(obj):
    return obj["metadata"]["name"]


def version(obj):
    return obj["metadata"]["resourceVersion"]


def owners(obj):
    """The fields of each manager, keyed by its name, operation and subresource."""
    return {
        " ".join(filter(None, (each["manager"], each["operation"], each.get("subresource")))): each[
            "fieldsV1"
        ]
        for each in obj["metadata"].get("managedFields", ())
    }


def causes(status):
    assert status["reason"] == "Invalid"
    return {cause["field"] for cause in status["details"]["causes"]}


def named(name, **metadata):
    return {"metadata": {"name": name, **metadata}}


def pod_spec(**spec):
    return {"containers": [{"name": "app", "image": "app:1"}], **spec}


def pod(name="web", labels=None, **spec):
    return named(name, labels=labels) | {"spec": pod_spec(**spec)}


def workload(name="web", **spec):
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod_spec()}
    selector = {"matchLabels": {"app": "web"}}
    return named(name) | {"spec": {"selector": selector, "template": template, **spec}}


def service(name="web", **spec):
    return named(name) | {"spec": {"selector": {"app": "web"}, "ports": [{"port": 80}], **spec}}


def endpoint_slice(name="web", address="10.244.0.5"):
    endpoints = [{"addresses": [address], "conditions": {"ready": False}}]
    return named(name) | {"addressType": "IPv4", "endpoints": endpoints, "ports": [{"port": 80}]}


def definition(group, schema=None, scope="Namespaced", status=True, **version):
    """Of the kind Widget."""
    schema = schema or {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version |= {"name": "v1", "served": True, "storage": True}
    version |= {"schema": {"openAPIV3Schema": schema}}
    version |= {"subresources": {"status": {}}} if status else {}
    names = {"plural": "widgets", "kind": "Widget"}
    spec = {"group": group, "scope": scope, "names": names, "versions": [version]}
    header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return header | named(f"widgets.{group}") | {"spec": spec}
