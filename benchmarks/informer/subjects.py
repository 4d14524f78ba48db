"""One client that caches every Pod, in a process of its own: run.py starts it.

Each peer is used in its cheapest ordinary way.
"""

import asyncio
import json
import ssl
import sys
import time
from functools import partial

from meter import Meter, say


async def lagproof(url, ca, size, *, streaming=False, decode=False):
    from lagproof.kube import Client, Pod
    from lagproof.runtime import Informer
    from lagproof.runtime.cache import INDEXES

    context = ssl.create_default_context(cafile=ca)
    meter = Meter(*size)
    async with Client(url, "token", context) as client:
        informer = Informer(client, Pod, indexes=INDEXES, streaming=streaming)
        informer.subscribe((lambda change: meter.count(change.new)) if decode else meter.count)
        await informer.run()


async def bare_loop(url, ca, size):
    """No informer: only the transport, the metadata and the cut of managedFields."""
    import aiohttp
    import msgspec

    class Metadata(msgspec.Struct, rename="camel", gc=False):
        name: str
        namespace: str
        uid: str
        resource_version: str
        labels: dict[str, str]
        managed_fields: msgspec.Raw = msgspec.Raw()

    shapes = {
        "Item": [("metadata", Metadata)],
        "Page": [("metadata", dict), ("items", list[msgspec.Raw])],
        "Frame": [("object", msgspec.Raw)],
    }
    item, page, frame = (
        msgspec.json.Decoder(msgspec.defstruct(name, fields)).decode
        for name, fields in shapes.items()
    )
    context, pods = ssl.create_default_context(cafile=ca), {}
    meter = Meter(*size)

    def keep(raw):
        meta = item(raw).metadata
        start = raw.find(b',"managedFields":')
        end = start + len(b',"managedFields":') + len(meta.managed_fields)
        meta.managed_fields = None
        pods[meta.namespace, meta.name] = meta, raw[:start] + raw[end:]
        meter.count()

    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(ssl=context)) as session:
        token = "0"
        while token:
            async with session.get(f"/api/v1/pods?limit=500&continue={token}") as response:
                listed = page(await response.read())
            token, items = listed.metadata.get("continue"), list(map(bytes, listed.items))
            del listed, response
            while items:
                keep(items.pop())
        async with session.get("/api/v1/pods?watch=true") as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    keep(bytes(frame(line).object))


async def lightkube(url, ca, size):
    from lightkube import AsyncClient, KubeConfig
    from lightkube.config.models import Cluster, User
    from lightkube.resources.core_v1 import Pod

    cluster = Cluster(server=url, certificate_auth=ca)
    config = KubeConfig.from_one(cluster=cluster, user=User(token="token"))
    client, pods = AsyncClient(config, trust_env=False), {}
    meter = Meter(*size)
    listing = client.list(Pod, namespace="*", chunk_size=500)
    async for pod in listing:
        pods[pod.metadata.namespace, pod.metadata.name] = pod
        meter.count()
    async for _, pod in client.watch(Pod, namespace="*", resource_version=listing.resourceVersion):
        pods[pod.metadata.namespace, pod.metadata.name] = pod
        meter.count()


async def kopf(url, ca, size):
    import kopf

    pods, settings = {}, kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True

    @kopf.on.login()
    async def login(**_):
        return kopf.ConnectionInfo(server=url, ca_path=ca, token="token")

    @kopf.on.event("v1", "pods")
    async def keep(event, namespace, name, **_):
        pods[namespace, name] = event["object"]
        meter.count()

    meter = Meter(*size)
    await kopf.operator(standalone=True, clusterwide=True, settings=settings)


async def official(url, ca, size):
    from kubernetes import client
    from kubernetes.informer import SharedInformer

    config = client.Configuration(host=url)
    config.ssl_ca_cert, config.proxy = ca, None
    informer = SharedInformer(
        client.CoreV1Api(client.ApiClient(config)).list_pod_for_all_namespaces
    )
    client.V1PodList(items=[])  # Its models load on first use, which is no part of a sync.
    meter = Meter(*size)
    for kind in ("ADDED", "MODIFIED"):
        informer.add_event_handler(kind, meter.count)
    informer.start()
    await asyncio.Future()


async def relists(url, ca, size):
    """The longest turn of the event loop in each relist that the runner calls for."""
    from lagproof.kube import Client, Pod
    from lagproof.runtime import Informer, WorkQueue
    from lagproof.runtime.cache import INDEXES

    async with Client(url, "token", ssl.create_default_context(cafile=ca)) as client:
        informer, queue = Informer(client, Pod, indexes=INDEXES), WorkQueue()
        informer.subscribe(lambda change: queue.add(change.key))
        async with informer.running():
            say()
            while line := await asyncio.to_thread(sys.stdin.readline):
                informer.request_relist()
                done = asyncio.create_task(informer.catch_up())
                cpu = wall = 0
                while not done.done():
                    before = time.thread_time(), time.perf_counter()
                    await asyncio.sleep(0)
                    cpu = max(cpu, time.thread_time() - before[0])
                    wall = max(wall, time.perf_counter() - before[1])
                assert informer.store.resource_version == str(json.loads(line))
                assert len(informer.store) == size[0]
                say(cpu_ms=cpu * 1000, wall_ms=wall * 1000)


SUBJECTS = {
    "lagproof": lagproof,
    "lagproof, streaming": partial(lagproof, streaming=True),
    "lagproof, decoding all": partial(lagproof, decode=True),
    "bare loop": bare_loop,
    "lightkube": lightkube,
    "kopf": kopf,
    "official": official,
    "relists": relists,
}

if __name__ == "__main__":
    name, url, ca, *size = sys.argv[1:]
    asyncio.run(SUBJECTS[name](url, ca, tuple(map(int, size))))
