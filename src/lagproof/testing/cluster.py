"""The `cluster` fixture's object: an API server, and the fault proxy in front of it."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Self, TypeVar, overload
from urllib.parse import unquote

import msgspec

from lagproof.kube import Client, Labels, Object, Patch, PatchType, Propagation
from lagproof.kube.paths import path_of
from lagproof.runtime import Manager
from lagproof.runtime.running import Running
from lagproof.testing import crds
from lagproof.testing.faults import FaultProxy, Request
from lagproof.testing.faults.confinement import Confinement
from lagproof.testing.faults.requests import Route
from lagproof.testing.faults.rules import DEFAULT_TIMEOUT
from lagproof.testing.idle import IdleWaiter, ObservedManager

T = TypeVar("T", bound=Object)
_List = list  # Within the class, `list` is a method.


class Cluster(FaultProxy):
    """The test's own calls go straight to the server, in `namespace`. Faults affect only managers.

    Get one from the fixture `cluster` or from `start_cluster`; the constructor is not public.
    """

    def __init__(self, client: Client, namespace: str, *, shared: bool = False) -> None:
        super().__init__(client)
        self.client = client
        self.namespace = self._namespace = namespace
        self._shared = shared
        self._managers: dict[str, ObservedManager] = {}
        self._own_writes: list[Request] = []

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        if self._shared:
            self._relay.confinement = Confinement(self.client._transport, self.namespace)
        return self

    async def install(self, *sources: crds.Source) -> None:
        """Install the CustomResourceDefinitions in these files or manifests, ready for use."""
        for source in sources:
            for manifest in crds.read(source):
                await crds.install(self.client, manifest)

    @asynccontextmanager
    async def running(self, manager: Manager) -> AsyncIterator[Running]:
        """Run the manager through the fault proxy. Each block starts it with empty caches."""
        label = secrets.token_hex(4)
        async with self._connect(label) as client, manager.running(client) as running:
            self._managers[label] = ObservedManager(running)
            try:
                yield running
            finally:
                del self._managers[label]

    async def idle(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Wait until the managers have seen and acted on all that the open faults let through.

        A failed reconcile is retried at once, until it fails with nothing changed. `requeue_after`
        and a real cluster's own controllers are not waited for: use `until`.

        If every reconcile of a controller still fails while no fault is open, this raises
        `AssertionError` for a bug such as an `AttributeError`, and otherwise warns.
        """
        namespace = self.namespace if self._shared else None
        waiter = IdleWaiter(self.client, namespace, self._relay, self._rules, self._managers)
        await waiter.wait(timeout)
        waiter.report_failures()

    def created(self, kind: type[T]) -> _List[T]:
        """Every object that managers created, as first stored, even if the reply was lost."""
        sent = (each for each in self.requests if each.status == 201)
        target = Route.to("POST", kind).kind
        return [kind.from_json(each.reply) for each in sent if (each.group, each.plural) == target]

    def deleted(self, kind: type[Object]) -> _List[str]:
        """The object's name in each of the managers' delete requests that the server accepted."""
        accepted = (each for each in self.sent("DELETE", kind) if 200 <= each.status < 300)
        return [unquote(each.path.rpartition("/")[2]) for each in accepted]

    @overload
    async def create(self, obj: T) -> T: ...
    @overload
    async def create(self, obj: Mapping[str, Any]) -> Object: ...
    async def create(self, obj: Object | Mapping[str, Any]) -> Object:
        created = await self.client.create(obj, namespace=self.namespace)
        self._record_write(created, 201, obj.to_dict() if isinstance(obj, Object) else obj)
        return created

    async def get(self, kind: type[T], name: str) -> T:
        return await self.client.get(kind, name, namespace=self.namespace)

    async def list(self, kind: type[T], *, labels: Labels = "", fields: str = "") -> _List[T]:
        found = self.client.list(kind, namespace=self.namespace, labels=labels, fields=fields)
        return (await found).items

    async def patch(
        self,
        kind: type[T],
        name: str,
        patch: Patch,
        *,
        type: PatchType = "merge",
        subresource: str = "",
    ) -> T:
        patched = await self.client.patch(
            kind, name, patch, namespace=self.namespace, type=type, subresource=subresource
        )
        self._record_write(patched, 200, patch)
        return patched

    async def delete(
        self,
        kind: type[Object],
        name: str,
        *,
        grace_period: int | None = None,
        propagation: Propagation | None = None,
    ) -> None:
        await self.client.delete(
            kind, name, namespace=self.namespace, grace_period=grace_period, propagation=propagation
        )

    async def until(
        self, kind: type[T], holds: Callable[[_List[T]], object], timeout: float = DEFAULT_TIMEOUT
    ) -> _List[T]:
        """Wait for the server's objects of a kind to satisfy `holds`, and return them."""
        listing = await self.client.list(kind, namespace=self.namespace)
        objects = {each.metadata.name: each for each in listing.items}
        watch = self.client.watch(
            kind, namespace=self.namespace, resource_version=listing.resource_version
        )
        try:
            async with asyncio.timeout(timeout), watch as events:
                while not holds([*objects.values()]):
                    event = await anext(events)
                    objects[event.object.metadata.name] = event.object
                    if event.type == "DELETED":
                        del objects[event.object.metadata.name]
        except TimeoutError:
            state = f"the {kind.resource.plural} are {[*objects.values()]}"
            raise TimeoutError(f"after {timeout:g} s {state}") from None
        return [*objects.values()]

    def _record_write(self, obj: Object, status: int, sent: object) -> None:
        """Record one of the test's own writes, so that it can be cleaned up afterwards."""
        route = Route.to("PUT", type(obj))
        path = path_of(obj.resource, obj.metadata.namespace, obj.metadata.name)
        body, reply = msgspec.json.encode(sent), msgspec.json.encode(obj.to_dict())
        self._own_writes.append(Request(*route, path, {}, status, body, reply))
