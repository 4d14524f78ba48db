"""Sends the load from the pods of an Indexed Job, and converts their results to facts."""

import asyncio
import base64
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.kube import Job, Pod
from lagproof.kube.meta import Json
from lagproof.live import programs
from lagproof.live.address import TIMEOUT_MARGIN, Load
from lagproof.live.local_load import Finish
from lagproof.live.owned_resources import OwnedResources
from lagproof.live.templates import CONTAINER
from lagproof.live.watching import follow
from lagproof.recording import facts as f
from lagproof.recording.recorder import Recorder
from lagproof.runtime import background

START_TIMEOUT = 120  # Seconds in which every pod must be sending, image pulls included.
_CLOCK_SYNC = 1  # Seconds of reports to collect before a pod's clock offset is first used.


def settings(load: Load) -> Json:
    """One pod's settings. The pods divide the rate and the connection pools between them."""
    config = load.configuration(0)

    def encoded(target: int, kind: str) -> str:
        request = load.targets[target].encode(load.address.authority, close=kind == "fresh")
        return base64.b64encode(request).decode()

    return {
        "host": load.address.host,
        "port": load.address.port,
        "tls_name": load.tls_name,
        "authorities": load.authorities,
        "schedule": [(n, kind, encoded(n, kind)) for n, kind in config.target_clients()],
        "pools": {k: config.pool_size(k, load.senders) for k in load.clients if k != "fresh"},
        "rate": load.rate / load.senders,
        "expected": list(load.expected),
        "timeout_margin": TIMEOUT_MARGIN,
        "request_timeout": load.request_timeout,
        "first_answer": load.first_answer_timeout,
    }


class PodReports:
    """Converts one pod's reports to facts on lagproof's clock.

    A report cannot arrive before it was written. So the smallest difference between the two times
    is the offset between the clocks, plus the log's quickest delivery.
    """

    def __init__(self, index: int, senders: int, node: str) -> None:
        self._index, self._senders, self._node = index, senders, node
        self._offset = self._first_arrival = math.inf
        self._pending: list[Json] = []

    def add(self, report: Json, arrived: float) -> list[f.Fact]:
        self._offset = min(self._offset, arrived - report["now"])
        self._first_arrival = min(self._first_arrival, arrived)
        self._pending.append(report)
        # The first reports arrive as a backlog, so their offset would put every request too late.
        return self.flush() if arrived - self._first_arrival >= _CLOCK_SYNC else []

    def flush(self) -> list[f.Fact]:
        reports, self._pending = self._pending, []
        facts: list[f.Fact] = []
        for report in reports:
            facts += map(self._request, report.get("requests", ()))
            closes = map(self._local_time, report.get("closes", ()))
            facts += (f.ClosedUnannounced(at, "", "keepalive") for at in closes)
        return facts

    def _local_time(self, pod_time: float) -> float:
        return round(pod_time + self._offset, 6)

    def _request(self, result: Json) -> f.Request:
        times = {key: self._local_time(result[key]) for key in ("at", "ended")}
        if "connection" in result:  # Each pod numbers its connections from 1.
            result["connection"] = result["connection"] * self._senders + self._index
        return msgspec.convert(result | times | {"view": self._node}, f.Request)


def _grace_period(load: Load) -> int:
    """Longer than any request, so that a stopping pod sees all of its requests end."""
    return math.ceil(load.first_answer_timeout) + TIMEOUT_MARGIN + 10


def job_spec(owned: OwnedResources, program: Json, load: Load, limit: float) -> Json:
    # On a busy node a pod gets only the CPU that it requests, and a late load is inconclusive.
    cpu = f"{100 + round(load.rate / load.senders / 2)}m"
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": owned.labels("load")},
    }
    pod = {
        "containers": [{"name": CONTAINER, "resources": {"requests": {"cpu": cpu}}}],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": _grace_period(load),
        "topologySpreadConstraints": [spread],
    }
    return {
        "completionMode": "Indexed",
        "completions": load.senders,
        "parallelism": load.senders,
        "backoffLimit": 0,
        "activeDeadlineSeconds": math.ceil(limit),
        "template": owned.template("load", program, {"spec": pod}),
    }


@asynccontextmanager
async def sending(
    load: Load, recorder: Recorder, owned: OwnedResources, limit: float
) -> AsyncIterator[Finish]:
    """Enters the block once every pod is sending. `Inconclusive` may interrupt it."""
    client, limit = owned.client, limit + START_TIMEOUT + _grace_period(load)
    program = await programs.install(
        owned, "load", settings(load), limit=limit, secret=load.may_hold_secrets
    )
    finished: dict[str, asyncio.Event] = {}  # Set once a pod's last report is in.
    sending_pods: set[str] = set()
    all_sending, finishing = asyncio.Event(), asyncio.Event()
    waiting_for = "the Job has no pods; a quota or an admission rule may forbid them"

    async def read_reports(pod: Pod, reports: PodReports) -> None:
        name = pod.metadata.name
        async for report in programs.reports(client, pod):
            if why := report.get("unserved"):
                if name in sending_pods:
                    reason = f"pod {name} could not go on sending: {why}"
                    raise Inconclusive("load-failed", reason, "Lower --rate.")
                raise load.unserved(why, untrusted=report.get("untrusted", False))
            if report.get("sending"):
                sending_pods.add(name)
            if len(sending_pods) == load.senders:
                all_sending.set()
            for fact in reports.add(report, recorder.now()):
                recorder.add(fact)
        for fact in reports.flush():
            recorder.add(fact)
        if not finishing.is_set():
            reason = f"pod {name} was stopped while it sent the load"
            raise Inconclusive("helper-pod-failed", reason, "Verify again.")
        finished[name].set()

    def on_pod(pod: Pod, gone: bool) -> None:
        nonlocal waiting_for
        if gone or pod.metadata.name in finished:
            return
        if programs.has_started(pod):
            reports = PodReports(len(finished), load.senders, pod.spec.node_name)
            finished[pod.metadata.name] = asyncio.Event()
            start(read_reports(pod, reports))
        else:
            unmet = (c.message for c in pod.status.conditions if c.type == "PodScheduled")
            waiting_for = f"pod {pod.metadata.name} has not started. {next(unmet, '')}".strip(". ")

    async def finish() -> None:
        finishing.set()
        await client.delete(
            Job, job.metadata.name, namespace=owned.namespace, propagation="Background"
        )
        for done in finished.values():
            await done.wait()

    async with background() as start:
        start(await follow(client, Pod, owned.namespace, on_pod, labels=owned.labels("load")))
        job = await owned.create(Job, "load", {"spec": job_spec(owned, program, load, limit)})
        try:
            await asyncio.wait_for(all_sending.wait(), START_TIMEOUT)
        except TimeoutError:
            reason = f"after {START_TIMEOUT} s the load had not begun: {waiting_for}"
            remedy = f"See the events of Job {job.metadata.name}, and give a --pod-template."
            raise Inconclusive("helper-pod-failed", reason, remedy) from None
        yield finish
