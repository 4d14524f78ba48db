"""Collects the reports of the prober pods, and probes --url from this machine."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

import aiohttp

from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.kube import Client, Pod
from lagproof.live import programs
from lagproof.live.in_cluster.prober import AGENT, Tracker, responder_of
from lagproof.live.probe_resources import URL_RATE, ProbeResources
from lagproof.live.samples import Samples

_URL_TIMEOUT = 5
# More than for a node, since just one of an ingress's many replicas may be late.
_URL_MISSES_TO_CONFIRM = 40


class Probers:
    def __init__(
        self, client: Client, resources: ProbeResources, changed: Callable[[], None]
    ) -> None:
        self.nodes = {node: Samples() for node in resources.nodes}
        self.unmeasured: dict[str, str] = {}
        self.url = Samples()
        self.url_fault = ""  # What was wrong with the last probe.
        self._client = client
        self._resources = resources
        self._changed = changed
        self._followed: set[str] = set()

    @property
    def active(self) -> dict[str, Samples]:
        return {node: each for node, each in self.nodes.items() if node not in self.unmeasured}

    def on_pod(self, pod: Pod | None, start: Callable[[Coroutine[Any, Any, None]], None]) -> None:
        if pod is None or (node := pod.spec.node_name) in self._followed:
            return
        if node not in self.nodes or node in self.unmeasured:
            return
        try:
            if programs.has_started(pod):
                self._followed.add(node)
                start(self._follow(node, pod))
        except Inconclusive as error:
            self.mark_unmeasured(node, error.reason)

    def mark_unmeasured(self, node: str, reason: str) -> None:
        self.unmeasured.setdefault(node, reason)
        self._changed()

    def check(self) -> None:
        """Raises `Inconclusive` once half of the probers have failed.

        In a large cluster a few always do, and the profile names their nodes.
        """
        if len(self.unmeasured) * 2 >= len(self.nodes):
            node, why = next(iter(self.unmeasured.items()))
            reason = f"{len(self.unmeasured)} of {len(self.nodes)} probers failed; on {node}, {why}"
            remedy = f"Check that `kubectl logs` works. {programs.REMEDY}"
            raise Inconclusive("helper-pod-failed", reason, remedy)

    async def _follow(self, node: str, pod: Pod) -> None:
        try:
            async for report in programs.reports(self._client, pod):
                if node in self.unmeasured:  # It started too late to have seen every round.
                    return
                self.nodes[node].add(report, time.monotonic())
                self._changed()
        except Inconclusive as error:
            self.mark_unmeasured(node, error.reason)

    async def probe(self, url: str) -> None:
        tracker = Tracker(_URL_MISSES_TO_CONFIRM)
        async with aiohttp.ClientSession(
            # A new connection and no cookies for each probe, so that none sticks to a pod.
            connector=aiohttp.TCPConnector(force_close=True),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": AGENT, "Cache-Control": "no-cache"},
            timeout=aiohttp.ClientTimeout(total=_URL_TIMEOUT),
        ) as session:
            while True:
                due = time.monotonic() + 1 / URL_RATE
                responder, self.url_fault = await self._ask(session, url)
                if tracker.note(now := time.monotonic(), responder):
                    self.url.add(tracker.state(now), now)
                    self._changed()
                await asyncio.sleep(due - time.monotonic())

    async def _ask(self, session: aiohttp.ClientSession, url: str) -> tuple[int | None, str]:
        try:
            async with session.get(url, allow_redirects=False) as response:
                responder = responder_of(self._resources.name, await response.content.read(1024))
        except aiohttp.ClientConnectorError as error:
            return None, str(error)
        except (aiohttp.ClientError, OSError) as error:  # Their messages may quote the URL's query.
            return None, type(error).__name__
        fault = f"status {response.status}, and not from a responder"
        return responder, fault if responder is None else ""
