"""The proxies' current tables. Choosing from one at connect time is what DNAT does."""

import asyncio
import errno
import itertools
import random
from collections import defaultdict
from collections.abc import AsyncIterator, Hashable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import msgspec

from lagproof.load.connection import Connection
from lagproof.load.flows import Flows
from lagproof.load.protocol import Backend
from lagproof.recording.facts import Outcome

# Long enough for bytes that are on their way; nothing more can come from a removed address.
_LAST_WORD = 0.1
# What the kernel says when it gives up on a silent address before we do.
_SILENCE = (errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EHOSTDOWN)


@dataclass
class Hop:
    """The ingress's side of a request."""

    backend: Backend | None
    connection: int | None = None
    reused: bool = False
    # If it got no whole answer to pass on:
    outcome: Outcome | None = None
    unread: bool = False
    status: int | None = None


class _View:
    def __init__(self, backends: Sequence[Backend]) -> None:
        self.backends = backends
        self._turns: defaultdict[Hashable, list[Backend]] = defaultdict(list)

    def pick(self, stream: Hashable) -> Backend | None:
        """Random, like kube-proxy's rules, but in rounds: no pod escapes its share by luck."""
        turns = self._turns[stream]
        if not turns:
            turns += random.sample(self.backends, len(self.backends))
        return turns.pop() if turns else None


class Routes:
    def __init__(self, entrances: Sequence[Backend] = (), flows: Flows | None = None) -> None:
        self.gone: set[str] = set()
        # Where clients connect if the kernel or an ingress chooses the pod. These name none.
        self.entrances = entrances
        self.flows = flows
        self.hops: dict[int, Hop] = {}  # The latest through the ingress, by the client's port.
        self._by_ip: defaultdict[str, asyncio.Future[Backend]] = defaultdict(asyncio.Future)
        self._views: dict[str, _View] = {}
        self._counts: defaultdict[Hashable, Iterator[int]] = defaultdict(itertools.count)
        self._waiting: defaultdict[str, set[asyncio.Timeout]] = defaultdict(set)

    @property
    def backends(self) -> list[Backend]:
        """Each pod that some view leads to, once."""
        return [*{b.pod: b for view in self._views.values() for b in view.backends}.values()]

    def replace(self, backends: Sequence[Backend], view: str = "") -> None:
        self._views[view] = _View(backends)

    def pick(self, stream: Hashable) -> Backend | None:
        """As if there were a client on each node."""
        if self.entrances:
            return self.entrances[next(self._counts[stream]) % len(self.entrances)]
        return self.pick_pod(stream)

    def pick_pod(self, stream: Hashable) -> Backend | None:
        views = [*self._views.values()]
        return views[next(self._counts[stream]) % len(views)].pick(stream) if views else None

    def connection(self, backend: Backend) -> Connection:
        return Connection(backend)

    def introduce(self, backend: Backend) -> None:
        self._by_ip[backend.host].set_result(backend)

    async def pod_at(self, ip: str, view: str) -> Backend:
        """A rule can be in the kernel a moment before word of its pod has come."""
        return msgspec.structs.replace(await asyncio.shield(self._by_ip[ip]), view=view)

    def mark_gone(self, pod: str) -> None:
        self.gone.add(pod)
        for timeout in self._waiting[pod]:
            _cut_short(timeout)

    @asynccontextmanager
    async def patience(self, pod: str, seconds: float) -> AsyncIterator[None]:
        """A time-out that comes early once the pod is gone. Raises `TimeoutError`."""
        async with asyncio.timeout(seconds) as timeout:
            if pod in self.gone:
                _cut_short(timeout)
            self._waiting[pod].add(timeout)
            try:
                yield
            except OSError as error:
                if error.errno in _SILENCE:
                    raise TimeoutError from error
                raise
            finally:
                self._waiting[pod].discard(timeout)


def _cut_short(timeout: asyncio.Timeout) -> None:
    soon = asyncio.get_running_loop().time() + _LAST_WORD
    if not timeout.expired():
        timeout.reschedule(min(soon, timeout.when() or soon))
