"""The fault proxy's public methods: one for each fault."""

import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Self

from lagproof.kube import Client, Object
from lagproof.testing.faults.relay import Relay
from lagproof.testing.faults.requests import Request, Route, Verb
from lagproof.testing.faults.rules import Fault, Rules
from lagproof.testing.faults.versions import Rewriter
from lagproof.testing.faults.watches import Ending, Watch


class FaultProxy:
    """Listens on loopback, and passes requests on through the open client `upstream`.

        async with FaultProxy(client) as faults, faults.connect() as lagging:
            with faults.hold_watch(Pod):
                ...

    A method that returns a `Fault` takes effect at once. Use it in `with`, or leave it open.
    """

    url: str

    def __init__(self, upstream: Client) -> None:
        self.token = secrets.token_hex(32)
        self._upstream = upstream
        self._rules = Rules()
        self._namespace = upstream.namespace  # For lists that only read a version.

    async def __aenter__(self) -> Self:
        self._relay = Relay(self._upstream._transport, self._rules, self.token)
        self.url = await self._relay.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._relay.stop()

    def connect(self) -> Client:
        """A new client whose requests go through the proxy. Open it with `async with`."""
        return self._connect(secrets.token_hex(4))

    def _connect(self, label: str) -> Client:
        return Client(self.url, f"{self.token}.{label}")

    def hold_watch(self, kind: type[Object]) -> Fault:
        """Hold back the kind's watch events, and deliver them in order when the fault closes."""
        return self._rules.open("hold_watch", _key(kind))

    def delay_watch(self, kind: type[Object], seconds: float) -> Fault:
        """Delay each watch event. Closing the fault delivers the delayed events at once."""
        return self._rules.open("delay_watch", _key(kind), seconds)

    async def expire_watch(self, kind: type[Object]) -> None:
        """End the kind's watches with 410. Held events are lost."""
        await self._end_watches(kind, "expire")

    async def cut_watch(self, kind: type[Object]) -> None:
        """Break the connections of the kind's watches. Held events are lost."""
        await self._end_watches(kind, "cut")

    async def silence_watch(self, kind: type[Object]) -> None:
        """The kind's current watches stay open but never deliver again. New watches work."""
        await self._end_watches(kind, "silence")

    def refuse(
        self,
        verb: Verb,
        kind: type[Object],
        code: int,
        when: Callable[[Mapping[str, str]], object] = lambda query: True,
        *,
        subresource: str = "",
    ) -> Fault:
        """Answer with this status code, and do not pass the request on."""
        return self._rules.open("refuse", Route.to(verb, kind, subresource), (code, when))

    def drop_reply(
        self, verb: Verb, kind: type[Object], count: int = 1, *, subresource: str = ""
    ) -> Fault:
        """The next `count` successful requests are applied, but are cut off before the reply."""
        return self._rules.open("drop_reply", Route.to(verb, kind, subresource), count=count)

    def drop_request(
        self, verb: Verb, kind: type[Object], count: int = 1, *, subresource: str = ""
    ) -> Fault:
        """The next `count` requests lose their connection, and never reach the server."""
        return self._rules.open("drop_request", Route.to(verb, kind, subresource), count=count)

    def hold_request(
        self,
        verb: Verb,
        kind: type[Object],
        count: int = 1,
        *,
        subresource: str = "",
        cut: bool = False,
    ) -> Fault:
        """The next `count` requests wait until the fault closes, and then reach the server.

        They do so even if their client has given up. `cut` breaks its connection at once.
        """
        return self._rules.open("hold_request", Route.to(verb, kind, subresource), cut, count)

    @asynccontextmanager
    async def serve_old_list(self, kind: type[Object]) -> AsyncIterator[Fault]:
        """Lists that allow stale data, streamed or not, show the state at the block's start."""
        page = await self._upstream.list(kind, namespace=self._namespace, fields="metadata.name=-")
        with self._rules.open("serve_old_list", _key(kind), page.resource_version) as fault:
            yield fault

    def rewrite_versions(self, kind: type[Object], function: Callable[[str], str]) -> Fault:
        """Show `function(version)` in replies and events. Requests are translated back."""
        return self._rules.open("rewrite_versions", _key(kind), Rewriter(function))

    def outage(self) -> Fault:
        """Break every connection, and each new one. Nothing reaches the server."""
        self._relay.disconnect()
        return self._rules.open("outage", None)

    async def restart(self) -> None:
        """Break every connection. Objects stay, but a watch from an earlier version gets 410."""
        with self.outage():
            await self._relay.compact_history()

    @property
    def requests(self) -> list[Request]:
        """Every request that reached the proxy, in the order in which they were answered."""
        return self._relay.requests

    def sent(self, verb: Verb, kind: type[Object], *, subresource: str = "") -> list[Request]:
        route = Route.to(verb, kind, subresource)
        return [each for each in self.requests if (each.verb, each.group, each.plural) == route]

    async def until_sent(
        self, verb: Verb, kind: type[Object], count: int = 1, *, subresource: str = ""
    ) -> None:
        await self._rules.changes.expect(
            lambda: len(self.sent(verb, kind, subresource=subresource)) >= count,
            f"{count} {verb} of {kind.resource.plural}",
        )

    def _watches(self, kind: type[Object]) -> list[Watch]:
        return [watch for watch in self._relay.watches if watch.route.kind == _key(kind)]

    async def _end_watches(self, kind: type[Object], how: Ending) -> None:
        def affected() -> list[Watch]:
            endings = (None, "silence") if how == "cut" else (None,)
            return [watch for watch in self._watches(kind) if watch.ending in endings]

        await self._rules.changes.expect(affected, f"a watch of {kind.resource.plural}")
        for watch in affected():
            watch.end(how)


def _key(kind: type[Object]) -> tuple[str, str]:
    return Route.to("WATCH", kind).kind
