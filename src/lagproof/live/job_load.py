"""The load sent by an Indexed Job, and its pods' results merged onto lagproof's clock."""

import asyncio
import base64
import math
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.kube import Job, Pod
from lagproof.kube.meta import Json
from lagproof.live import programs
from lagproof.live.address import FIRST_ANSWER, PATIENCE, Load
from lagproof.live.outside import Finish
from lagproof.live.owned_resources import OwnedResources
from lagproof.live.templates import CONTAINER
from lagproof.live.watching import follow
from lagproof.load.attempt import POOL_SIZE
from lagproof.recording import facts as f
from lagproof.recording.recorder import Recorder
from lagproof.runtime import background

START = 120  # Seconds in which every pod must be sending, image pulls included.
_MATCHING = 1  # Seconds of reports from which a pod's clock is first matched.
_GRACE = FIRST_ANSWER + PATIENCE + 10  # Longer than any request.


def settings(load: Load) -> Json:
    """Each pod's. Together they keep the rate and the pools of one client."""
    lanes = load.configuration(0).lanes()
    rate = load.rate / load.senders
    shares = Counter(kind for _, kind in lanes if kind != "fresh")
    most = math.ceil(POOL_SIZE / load.senders)

    def encoded(target: int, kind: str) -> str:
        request = load.targets[target].encode(load.address.authority, close=kind == "fresh")
        return base64.b64encode(request).decode()

    return {
        "host": load.address.host,
        "port": load.address.port,
        "tls_name": load.tls_name,
        "authorities": load.authorities,
        "lanes": [(target, kind, encoded(target, kind)) for target, kind in lanes],
        "pools": {k: min(most, math.ceil(rate * n / len(lanes))) for k, n in shares.items()},
        "rate": rate,
        "expected": list(load.expected),
        "patience": PATIENCE,
        "first_answer": FIRST_ANSWER,
    }


class Share:
    """One pod's reports, as facts.

    Its clock is never trusted. A report cannot arrive before it was written, so the smallest
    difference between the two times is the clocks' offset, plus the log's quickest delivery.
    """

    def __init__(self, index: int, senders: int, node: str) -> None:
        self._index, self._senders, self._node = index, senders, node
        self._offset = self._first_heard = math.inf
        self._held: list[Json] = []

    def take(self, report: Json, heard: float) -> list[f.Fact]:
        self._offset = min(self._offset, heard - report["now"])
        self._first_heard = min(self._first_heard, heard)
        self._held.append(report)
        # The first reports are a backlog, and would put everything too late.
        return self.rest() if heard - self._first_heard >= _MATCHING else []

    def rest(self) -> list[f.Fact]:
        reports, self._held = self._held, []
        facts: list[f.Fact] = []
        for report in reports:
            facts += map(self._request, report.get("requests", ()))
            closes = map(self._ours, report.get("closes", ()))
            facts += (f.ClosedUnannounced(at, "", "keepalive") for at in closes)
        return facts

    def _ours(self, theirs: float) -> float:
        return round(theirs + self._offset, 6)

    def _request(self, seen: Json) -> f.Request:
        ours = {
            "at": self._ours(seen["at"]),
            "ended": self._ours(seen["ended"]),
            "view": self._node,
        }
        if "connection" in seen:
            ours["connection"] = seen["connection"] * self._senders + self._index
        return msgspec.convert(seen | ours, f.Request)


def job_spec(made: OwnedResources, program: Json, load: Load, limit: float) -> Json:
    # On a busy node a pod gets only what it asks for, and a starved load decides nothing.
    cpu = f"{100 + round(load.rate / load.senders / 2)}m"
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": made.labels("load")},
    }
    pod = {
        "containers": [{"name": CONTAINER, "resources": {"requests": {"cpu": cpu}}}],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": _GRACE,
        "topologySpreadConstraints": [spread],
    }
    return {
        "completionMode": "Indexed",
        "completions": load.senders,
        "parallelism": load.senders,
        "backoffLimit": 0,
        "activeDeadlineSeconds": math.ceil(limit),
        "template": made.template("load", program, {"spec": pod}),
    }


@asynccontextmanager
async def sending(
    load: Load, recorder: Recorder, made: OwnedResources, limit: float
) -> AsyncIterator[Finish]:
    """The block begins once every pod sends. `Inconclusive` may interrupt it."""
    client, limit = made.client, limit + START + _GRACE
    program = await programs.install(
        made, "load", settings(load), limit=limit, secret=load.may_hold_secrets
    )
    heard: dict[str, asyncio.Event] = {}  # Set once a pod's last report is in.
    begun: set[str] = set()
    everyone, finishing = asyncio.Event(), asyncio.Event()
    obstacle = "the Job has no pods; a quota or an admission rule may forbid them"

    async def listen(pod: Pod, share: Share) -> None:
        name = pod.metadata.name
        async for report in programs.reports(client, pod):
            if why := report.get("unserved"):
                if name in begun:
                    raise Inconclusive(
                        "load-failed", f"pod {name} could not go on sending: {why}", "Lower --rate."
                    )
                raise Inconclusive("never-served", *load.unserved(why))
            if report.get("sending"):
                begun.add(name)
            if len(begun) == load.senders:
                everyone.set()
            for fact in share.take(report, recorder.now()):
                recorder.add(fact)
        for fact in share.rest():
            recorder.add(fact)
        if not finishing.is_set():
            raise Inconclusive(
                "helper-pod-failed",
                f"pod {name} was stopped while it sent the load",
                "Verify again.",
            )
        heard[name].set()

    def on_pod(pod: Pod, gone: bool) -> None:
        nonlocal obstacle
        if gone or pod.metadata.name in heard:
            return
        if programs.has_started(pod):
            share = Share(len(heard), load.senders, pod.spec.node_name)
            heard[pod.metadata.name] = asyncio.Event()
            start(listen(pod, share))
        else:
            unmet = (c.message for c in pod.status.conditions if c.type == "PodScheduled")
            obstacle = f"pod {pod.metadata.name} has not started. {next(unmet, '')}".strip(". ")

    async def finish() -> None:
        finishing.set()
        await client.delete(
            Job, job.metadata.name, namespace=made.namespace, propagation="Background"
        )
        for done in heard.values():
            await done.wait()

    async with background() as start:
        start(await follow(client, Pod, made.namespace, on_pod, labels=made.labels("load")))
        job = await made.create(Job, "load", {"spec": job_spec(made, program, load, limit)})
        try:
            await asyncio.wait_for(everyone.wait(), START)
        except TimeoutError:
            reason = f"after {START} s the load had not begun: {obstacle}"
            remedy = f"See the events of Job {job.metadata.name}, and give a --pod-template."
            raise Inconclusive("helper-pod-failed", reason, remedy) from None
        yield finish
