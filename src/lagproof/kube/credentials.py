"""A client's token or certificate, and its renewal."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from ssl import SSLContext

from lagproof.kube.errors import CredentialsError


@dataclass(frozen=True)
class Credential:
    token: str | None = field(default=None, repr=False)
    ssl: SSLContext | None = None  # The trusted CAs, and any client certificate.
    # On the wall clock, which unlike the monotonic one goes on while a laptop sleeps.
    renew_at: float = field(default=math.inf, compare=False)


class Credentials:
    """Holds the current credential. `renew` is given the old one, or raises `CredentialsError`."""

    def __init__(
        self,
        first: Credential,
        renew: Callable[[Credential], Awaitable[Credential]] | None = None,
    ) -> None:
        self._current = first
        self._renew = renew
        self._lock = asyncio.Lock()
        self._failure: CredentialsError | None = None

    async def get(self) -> Credential:
        current = self._current
        return current if time.time() < current.renew_at else await self.renew(current)

    async def renew(self, old: Credential) -> Credential:
        """Renew `old`. Concurrent callers share one renewal."""
        earlier = self._failure
        async with self._lock:
            if self._renew and self._current is old:
                if self._failure is not earlier:
                    raise CredentialsError(str(self._failure))
                try:
                    self._current = await self._renew(old)
                except CredentialsError as failure:
                    self._failure = failure
                    raise
            return self._current


def is_valid_header_value(token: str) -> bool:
    return token.isascii() and token.isprintable()
