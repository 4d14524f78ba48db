"""Listens to the probers on the nodes, and is itself the prober of a URL."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

import aiohttp

from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.kube import Client, Pod
from lagproof.live import programs
from lagproof.live.in_cluster.prober import AGENT, Tracker, signer
from lagproof.live.probe_resources import URL_RATE, ProbeResources
from lagproof.live.samples import Samples

_URL_PATIENCE = 5
_URL_PROOF = 40  # More than for a node: only one of an ingress's replicas may still be late.


class Probers:
    def __init__(self, client: Client, stage: ProbeResources, changed: Callable[[], None]) -> None:
        self.nodes = {node: Samples() for node in stage.nodes}
        self.unmeasured: dict[str, str] = {}
        self.url = Samples()
        self.url_fault = ""  # What was wrong with the last probe.
        self._client = client
        self._stage = stage
        self._changed = changed
        self._followed: set[str] = set()

    @property
    def active(self) -> dict[str, Samples]:
        return {node: each for node, each in self.nodes.items() if node not in self.unmeasured}

    def meet(self, pod: Pod | None, start: Callable[[Coroutine[Any, Any, None]], None]) -> None:
        if pod is None:
            return
        node = pod.spec.node_name
        if node not in self.nodes or node in self._followed or node in self.unmeasured:
            return
        try:
            if programs.has_started(pod):
                self._followed.add(node)
                start(self._follow(node, pod))
        except Inconclusive as why:
            self.give_up_on(node, why.reason)

    def give_up_on(self, node: str, why: str) -> None:
        self.unmeasured.setdefault(node, why)
        self._changed()

    def check(self) -> None:
        """A few nodes may fail, as some always do in a large cluster. The report names them."""
        if len(self.unmeasured) * 2 >= len(self.nodes):
            node, why = next(iter(self.unmeasured.items()))
            raise Inconclusive(
                "helper-pod-failed",
                f"{len(self.unmeasured)} of {len(self.nodes)} probers failed; on {node}, {why}",
                f"See that `kubectl logs` works. {programs.REMEDY}",
            )

    async def _follow(self, node: str, pod: Pod) -> None:
        try:
            async for report in programs.reports(self._client, pod):
                if node in self.unmeasured:  # It started too late to have seen every round.
                    return
                self.nodes[node].hear(report, time.monotonic())
                self._changed()
        except Inconclusive as why:
            self.give_up_on(node, why.reason)

    async def probe(self, url: str) -> None:
        tracker = Tracker(_URL_PROOF)
        async with aiohttp.ClientSession(
            # A new connection each time, to any of the name's addresses, and with no stickiness.
            connector=aiohttp.TCPConnector(force_close=True),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": AGENT, "Cache-Control": "no-cache"},
            timeout=aiohttp.ClientTimeout(total=_URL_PATIENCE),
        ) as session:
            while True:
                due = time.monotonic() + 1 / URL_RATE
                responder, self.url_fault = await self._ask(session, url)
                if tracker.note(now := time.monotonic(), responder):
                    self.url.hear(tracker.state(now), now)
                    self._changed()
                await asyncio.sleep(due - time.monotonic())

    async def _ask(self, session: aiohttp.ClientSession, url: str) -> tuple[int | None, str]:
        try:
            async with session.get(url, allow_redirects=False) as response:
                responder = signer(self._stage.name, await response.content.read(1024))
        except aiohttp.ClientConnectorError as error:
            return None, str(error)
        except (aiohttp.ClientError, OSError) as error:  # Their words may quote the URL's query.
            return None, type(error).__name__
        stranger = f"status {response.status}, and not from a responder"
        return responder, stranger if responder is None else ""
