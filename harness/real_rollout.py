"""Roll one case on a real node under load, and print what was lost as JSON.

Run it inside the node: `tools/real-cluster exec DIR python -m harness.real_rollout CASE.yaml`.
Rehearsals are judged by this, so it shares no code with lagproof.
"""

import argparse
import asyncio
import collections
import json
import subprocess
import sys
import time
import uuid
from pathlib import Path

import yaml

POOL = 30
EXTRA_TIMEOUT = 5  # Seconds that a request may take beyond its normal duration.
LIMIT = 300  # Seconds after which the load stops, whatever the rollout does.


def on_the_host_image(case, namespace):
    """The node has no registry, so the pods run the host's programs in the case's folder."""
    documents = [document for document in yaml.safe_load_all(case.read_text()) if document]
    folders = ["/usr", str(case.parent)]
    for document in documents:
        document["metadata"]["namespace"] = namespace
        if document["kind"] != "Deployment":
            continue
        pod = document["spec"]["template"]["spec"]
        containers = [*pod.get("initContainers", ()), *pod["containers"]]
        for container in containers:
            container.update(image="real-cluster.local/host:1", workingDir=str(case.parent))
        for number, folder in enumerate(folders):
            name = f"host-{number}"
            pod.setdefault("volumes", []).append({"name": name, "hostPath": {"path": folder}})
            mount = {"name": name, "mountPath": folder, "readOnly": True}
            for container in containers:
                container.setdefault("volumeMounts", []).append(mount)
    return documents


class Load:
    def __init__(self, address, client):
        self.address, self.client = address, client
        self.pool = collections.deque([None] * POOL)
        self.timeout = 60
        self.outcomes = collections.Counter()

    async def exchange(self):
        pooled = self.client != "fresh"
        streams = self.pool.popleft() if pooled and self.pool else None
        if streams and self.client == "keepalive" and streams[0].at_eof():
            streams[1].close()
            streams = None
        keep = False
        try:
            streams = streams or await asyncio.open_connection(*self.address)
            reader, writer = streams
            closing = "" if pooled else "Connection: close\r\n"
            writer.write(f"GET / HTTP/1.1\r\nHost: web\r\n{closing}\r\n".encode())
            head = await reader.readuntil(b"\r\n\r\n")  # The cases' answers have no body.
            keep = pooled and b"connection: close" not in head.lower()
            status = head.split()[1].decode()
            return "ok" if status == "200" else status
        finally:
            if streams and not keep:
                streams[1].close()
            if pooled:
                self.pool.append(streams if keep else None)

    async def attempt(self):
        try:
            return await asyncio.wait_for(self.exchange(), self.timeout)
        except ConnectionRefusedError:
            return "refused"
        except ConnectionError:
            return "reset"
        except asyncio.IncompleteReadError:
            return "closed"
        except OSError:  # Also "no route to host": a dead pod's silence, cut short by ARP.
            return "timeout"

    async def count_one(self):
        self.outcomes[await self.attempt()] += 1

    async def warm_up(self):
        """Wait until a whole batch succeeds, which shows that every pod serves."""
        for _ in range(100):
            began = time.monotonic()
            if set(await asyncio.gather(*(self.attempt() for _ in range(POOL)))) == {"ok"}:
                self.timeout = time.monotonic() - began + EXTRA_TIMEOUT
                return self.timeout - EXTRA_TIMEOUT
            await asyncio.sleep(0.3)
        sys.exit("the Service never answered")

    async def run(self, rate, done):
        began = time.monotonic()
        async with asyncio.TaskGroup() as requests:
            for number in range(int(rate * LIMIT)):
                await asyncio.sleep(began + number / rate - time.monotonic())
                if done.is_set():
                    break
                requests.create_task(self.count_one())


async def roll(case, client, rate):
    namespace = f"case-{uuid.uuid4().hex[:8]}"

    async def kubectl(*arguments, text=None):
        command = ["kubectl", "--namespace", namespace, *arguments]
        return await asyncio.to_thread(subprocess.check_output, command, input=text, text=True)

    documents = on_the_host_image(case, namespace)
    service = next(d for d in documents if d["kind"] == "Service")
    name = next(d["metadata"]["name"] for d in documents if d["kind"] == "Deployment")
    await kubectl("create", "namespace", namespace)
    try:
        await kubectl("apply", "-f", "-", text=yaml.safe_dump_all(documents))
        await kubectl("rollout", "status", f"deployment/{name}", "--timeout=120s")
        old_pods = (await kubectl("get", "pods", "-o", "name")).split()
        ip = await kubectl(
            "get", "service", service["metadata"]["name"], "-o", "jsonpath={.spec.clusterIP}"
        )
        await asyncio.sleep(1.2)  # One minSyncPeriod, for the last pod's rule.
        load = Load((ip, service["spec"]["ports"][0]["port"]), client)
        normal = await load.warm_up()
        done = asyncio.Event()
        running = asyncio.create_task(load.run(rate, done))
        await asyncio.sleep(1 + normal)
        await kubectl("rollout", "restart", f"deployment/{name}")
        await kubectl("rollout", "status", f"deployment/{name}", "--timeout=200s")
        await kubectl("wait", "--for=delete", "--timeout=100s", *old_pods)
        await asyncio.sleep(2)  # New pods with no probe may still be starting.
        done.set()
        await running
    finally:
        await kubectl("delete", "deployment,service", "--all", "--wait=false")
        await kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")
    errors = {kind: count for kind, count in load.outcomes.items() if kind != "ok"}
    return {"sent": load.outcomes.total(), "lost": sum(errors.values()), "errors": errors}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("--client", choices=["fresh", "keepalive", "blind"], default="fresh")
    parser.add_argument("--rate", type=float, default=100)
    options = parser.parse_args()
    print(json.dumps(asyncio.run(roll(options.case.resolve(), options.client, options.rate))))
