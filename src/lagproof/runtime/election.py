"""Leader election on a Lease, in the form that client-go reads and writes."""

import asyncio
import logging
import math
import random
import secrets
import socket
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass

from lagproof.kube import (
    AlreadyExists,
    Client,
    Conflict,
    Forbidden,
    Invalid,
    KubeError,
    Lease,
    LeaseSpec,
    NotFound,
    ObjectMeta,
    micro_time,
)

logger = logging.getLogger(__name__)


class LeadershipLost(Exception):
    """The Lease was not renewed in time, or was taken. Another process may be leading."""


@dataclass(frozen=True)
class LeaderElection:
    """Which Lease to compete for. Times are in seconds.

    A leader stops `renew_deadline` after it sent its last successful renewal. Others wait for
    `lease_duration` after they saw it. The difference is the time for its last writes to land.
    """

    name: str
    namespace: str
    _: KW_ONLY
    lease_duration: float = 15.0
    renew_deadline: float = 10.0
    retry_period: float = 2.0

    def __post_init__(self) -> None:
        if not (self.name and self.namespace):
            raise ValueError("leader election needs the name and the namespace of a Lease")
        if not 0 < self.retry_period < self.renew_deadline < self.lease_duration:
            raise ValueError("choose 0 < retry_period < renew_deadline < lease_duration")


class LeaderElector:
    """One candidate. Call `acquire`, run `hold` as a task while working, then call `release`.

    It measures only durations on its own clock, so clock skew between machines does not matter.
    """

    def __init__(self, client: Client, election: LeaderElection) -> None:
        self.election = election
        # Unique to this process, so that after a restart it waits for its old Lease to expire.
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(8)}"
        self._client = client
        self._clock = asyncio.get_running_loop().time
        self._leads_until = -math.inf
        self._seen = LeaseSpec()
        self._seen_at = -math.inf

    @property
    def leading(self) -> bool:
        return self._clock() < self._leads_until

    def check(self) -> None:
        """Raise `LeadershipLost` unless leading. Call it before each write.

        It reads the clock, so it is right even if a blocked event loop kept `hold` from running.
        """
        if not self.leading:
            raise LeadershipLost(f"{self.identity} no longer holds the Lease {self._title}")

    async def acquire(self) -> None:
        """Wait to become the leader. Raises only if the first attempt is rejected outright."""
        first = True
        while True:
            try:
                if await self._claim():
                    logger.info("%s leads, by the Lease %s", self.identity, self._title)
                    return
            except (KubeError, TimeoutError) as error:
                if first and isinstance(error, Forbidden | Invalid | NotFound):
                    raise
                self._report(error)
            first = False
            await asyncio.sleep(self.election.retry_period * random.uniform(1, 1.2))

    async def hold(self) -> None:
        """Keep renewing. It ends only by cancellation, or by raising `LeadershipLost`."""
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._leads_until) as term:
                while self.leading:
                    await asyncio.sleep(self.election.retry_period)
                    try:
                        if not (self.leading and await self._claim()):
                            break
                        term.reschedule(self._leads_until)
                    except (KubeError, TimeoutError) as error:
                        self._report(error)
        self._leads_until = -math.inf
        self.check()

    async def release(self) -> None:
        """Let a successor start at once. Call it only when no write can still be on its way."""
        self._leads_until = -math.inf
        try:
            async with asyncio.timeout(self.election.renew_deadline / 2):
                while (lease := await self._read()) and self._is_ours(lease.spec):
                    lease.spec.holder_identity = ""
                    with suppress(Conflict):  # A cancelled renewal was applied after all.
                        await self._client.update(lease)
                        return
        except (KubeError, TimeoutError) as error:
            self._report(error)  # The Lease will expire by itself.

    async def _claim(self) -> bool:
        """Acquire or renew the Lease. Returns False if another candidate holds it."""
        # Half of the deadline, to leave time for a second attempt if this request hangs.
        async with asyncio.timeout(self.election.renew_deadline / 2):
            lease = await self._read()
            # If the Lease was deleted, still wait for it to expire: its holder may not know yet.
            if lease is not None and lease.spec != self._seen:
                self._seen, self._seen_at = lease.spec, self._clock()
            held = self._seen.holder_identity and not self._is_ours(self._seen)
            if held and self._clock() < self._seen_at + self._seen.lease_duration_seconds:
                return False
            sent_at = self._clock()
            if lease is None:
                metadata = ObjectMeta(self.election.name, self.election.namespace)
                await self._client.create(Lease(metadata=metadata, spec=self._renewed(None)))
            else:
                lease.spec = self._renewed(lease.spec)
                await self._client.update(lease)
        self._seen = LeaseSpec()
        self._leads_until = sent_at + self.election.renew_deadline
        return True

    def _renewed(self, old: LeaseSpec | None) -> LeaseSpec:
        present = micro_time()
        duration = math.ceil(self.election.lease_duration)
        if old is not None and self._is_ours(old):
            since, transitions = old.acquire_time, old.lease_transitions
        else:
            since, transitions = present, 0 if old is None else old.lease_transitions + 1
        return LeaseSpec(self.identity, duration, since, present, transitions)

    async def _read(self) -> Lease | None:
        election = self.election
        try:
            return await self._client.get(Lease, election.name, namespace=election.namespace)
        except NotFound:
            return None

    def _is_ours(self, spec: LeaseSpec) -> bool:
        return spec.holder_identity == self.identity

    def _report(self, error: Exception) -> None:
        level = logging.DEBUG if isinstance(error, Conflict | AlreadyExists) else logging.WARNING
        logger.log(level, "the Lease %s: %s", self._title, str(error) or "no answer")

    @property
    def _title(self) -> str:
        return f"{self.election.namespace}/{self.election.name}"
