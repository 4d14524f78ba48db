"""Random writes by three managers must leave the same object and owners on both servers."""

import asyncio
import random

import pytest

from tests.contract.plain_http import DEFINITIONS, MERGE, STRATEGIC, definition, named, owners

pytestmark = pytest.mark.real_cluster

SEQUENCES, WRITES = 12, 12
TEXT = {"type": "string"}
ITEM = {
    "type": "object",
    "required": ["name"],
    "properties": {"name": TEXT, "zone": TEXT | {"default": "z"}, "x": TEXT, "y": TEXT},
}
PART = {
    "type": "object",
    "properties": {
        "text": TEXT,
        "defaulted": TEXT | {"default": "d"},
        "struct": {"type": "object", "properties": {"x": TEXT, "y": TEXT}},
        "map": {"type": "object", "additionalProperties": TEXT},
        "atomicMap": {
            "type": "object",
            "additionalProperties": TEXT,
            "x-kubernetes-map-type": "atomic",
        },
        "list": {"type": "array", "items": TEXT},
        "set": {"type": "array", "items": TEXT, "x-kubernetes-list-type": "set"},
        "keyed": {
            "type": "array",
            "items": ITEM,
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["name", "zone"],
        },
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    },
}
SCHEMA = {"type": "object", "properties": {"spec": PART, "status": PART}}


class Writes:
    """Makes the bodies. Values come from a small range, so that managers often agree or clash."""

    def __init__(self, seed):
        self.rng = random.Random(seed)

    def some(self, **fields):
        return {name: value for name, value in fields.items() if self.rng.random() < 0.5}

    def text(self):
        return self.rng.choice("112")

    def names(self):
        return self.rng.sample("abcd", self.rng.randint(1, 3))

    def pairs(self):
        return {name: self.text() for name in self.names()}

    def metadata(self):
        finalizers = [f"a.test/{name}" for name in self.names()]
        return self.some(annotations=self.pairs(), finalizers=finalizers)

    def deployment(self):
        containers = [
            {"name": name, "image": f"a:{self.text()}"}
            | self.some(
                args=self.names(),
                env=[{"name": key, "value": value} for key, value in self.pairs().items()],
                ports=[{"containerPort": ord(name)} for name in self.names()],
                resources={"limits": self.some(cpu=self.text(), memory=self.text())},
            )
            for name in self.names()
        ]
        pod = {"containers": containers} | self.some(nodeSelector=self.pairs())
        template = {"metadata": {"labels": {"app": "web"}}, "spec": pod}
        spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
        conditions = [{"type": name, "status": self.text()} for name in self.names()]
        return {
            "spec": spec
            | self.some(replicas=int(self.text()), minReadySeconds=self.rng.randint(0, 1)),
            "status": self.some(replicas=int(self.text()), conditions=conditions),
        }

    def widget(self):
        return {"spec": self.widget_part(), "status": self.widget_part()}

    def widget_part(self):
        return {"text": self.text()} | self.some(
            defaulted=self.text(),
            struct={"x": self.text()} | self.some(y=self.text()),
            map=self.pairs(),
            atomicMap=self.pairs(),
            list=self.names(),
            set=self.names(),
            keyed=[
                {"name": name} | self.some(x=self.text(), y=self.text()) for name in self.names()
            ],
            free={"x": self.text()} | self.some(deep=self.pairs(), list=self.names()),
        )

    def next(self, make_body, name, patch_type):
        """The method of `Api`, the subresource, the body and the options of one write."""
        body = make_body() | named(name, **self.metadata())
        manager, subresource = self.rng.choice("abc"), self.rng.choice(["", "", "/status"])
        if self.rng.random() < 0.25:
            return "patch", subresource, body, {"media": patch_type, "fieldManager": manager}
        force = self.rng.choice(["true", "true", "false"])
        return "apply", subresource, body, {"manager": manager, "force": force}


def outcome(answer):
    if answer["kind"] == "Status":
        return answer["code"], {cause["field"] for cause in answer["details"].get("causes", ())}
    metadata = {
        key: answer["metadata"].get(key) for key in ("annotations", "finalizers", "generation")
    }
    return answer | {"metadata": metadata, "owners": owners(answer)}


async def compare(both, collection, header, body_name, patch_type):
    codes = set()
    for seed in range(SEQUENCES):
        writes, history = Writes(seed), []
        if seed % 2:  # The others begin with an apply.
            body = header | getattr(writes, body_name)() | named(f"n{seed}")
            embedded, real = [
                await api.create(collection.format(api.namespace), body, fieldManager="a")
                for api in both
            ]
            assert outcome(embedded) == outcome(real)
        for _ in range(WRITES):
            write = writes.next(getattr(writes, body_name), f"n{seed}", patch_type)
            history.append(write)
            method, subresource, body, options = write
            embedded, real = [
                await getattr(api, method)(
                    f"{collection.format(api.namespace)}/n{seed}{subresource}",
                    header | body,
                    code=None,
                    **options,
                )
                for api in both
            ]
            assert outcome(embedded) == outcome(real), history
            codes.add(real.get("code", 200))
    assert {200, 409} <= codes


async def is_served(api, path):
    async with api.session.get(path) as response:
        return response.ok


async def test_a_deployment(both):
    header = {"apiVersion": "apps/v1", "kind": "Deployment"}
    await compare(both, "deployments", header, "deployment", STRATEGIC)


async def test_a_custom_resource(both):
    group = f"{both[1].namespace}.test"
    collection = f"/apis/{group}/v1/namespaces/{{}}/widgets"
    header = {"apiVersion": f"{group}/v1", "kind": "Widget"}
    for api in both:
        await api.create(DEFINITIONS, definition(group, SCHEMA))
        path = collection.format(api.namespace)
        async with asyncio.timeout(60):
            while not await is_served(api, path):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        # Unlike other writes, an apply is refused for an unknown field or a null.
        await api.apply(f"{path}/a", header | named("a") | {"spec": {"typo": 1}}, code=500)
        await api.apply(f"{path}/a", header | named("a") | {"spec": {"text": None}}, code=422)
        await api.apply(f"{path}/a", header | named("a") | {"spec": {"map": {"a": "1"}}}, code=201)
        await api.apply(f"{path}/a", header | named("a") | {"spec": {"map": {}}}, code=422)
    await compare(both, collection, header, "widget", MERGE)
