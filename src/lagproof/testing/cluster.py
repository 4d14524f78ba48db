"""What a test sees of an API server."""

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
from lagproof.testing import definitions
from lagproof.testing.faults import FaultProxy, Request
from lagproof.testing.faults.confinement import Confinement
from lagproof.testing.faults.requests import Route
from lagproof.testing.faults.rules import PATIENCE
from lagproof.testing.idleness import Idleness

T = TypeVar("T", bound=Object)
_List = list  # Within the class, `list` is a method.


class Cluster(FaultProxy):
    """The test's own calls go straight to the server, in `namespace`. Managers meet the faults.

    Get one from the fixture `cluster` or from `start_cluster`; the constructor is not public.
    """

    def __init__(self, client: Client, namespace: str, *, shared: bool = False) -> None:
        super().__init__(client)
        self.client = client
        self.namespace = self._home = namespace
        self._shared = shared
        self._managers: dict[str, Running] = {}
        self._own_writes: list[Request] = []

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        if self._shared:
            self._relay.confinement = Confinement(self.client._transport, self.namespace)
        return self

    async def install(self, *sources: definitions.Source) -> None:
        """Install the CustomResourceDefinitions in these files or manifests, ready for use."""
        for source in sources:
            for manifest in definitions.read(source):
                await definitions.install(self.client, manifest)

    @asynccontextmanager
    async def running(self, manager: Manager) -> AsyncIterator[Running]:
        """Run the manager behind the faults. Each block is a new process, with empty caches."""
        label = secrets.token_hex(4)
        async with self._connect(label) as client, manager.running(client) as running:
            self._managers[label] = running
            try:
                yield running
            finally:
                del self._managers[label]

    async def idle(self, timeout: float = PATIENCE) -> None:
        """Wait until the managers have seen and acted on all that the open faults let through.

        A failed run is retried at once, until it fails with nothing changed. `requeue_after`
        and a real cluster's own controllers are not waited for: use `until`.
        """
        namespace = self.namespace if self._shared else None
        await Idleness(self.client, namespace, self._relay, self._rules, self._managers).wait(
            timeout
        )

    def created(self, kind: type[T]) -> _List[T]:
        """All that managers have created, as it was then, whether or not they got the reply."""
        sent = (each for each in self.requests if each.status == 201)
        target = Route.to("POST", kind)[1:]
        return [kind.from_json(each.reply) for each in sent if (each.group, each.plural) == target]

    def deleted(self, kind: type[Object]) -> _List[str]:
        """The name in each delete of theirs that the server accepted."""
        accepted = (each for each in self.sent("DELETE", kind) if 200 <= each.status < 300)
        return [unquote(each.path.rpartition("/")[2]) for each in accepted]

    @overload
    async def create(self, obj: T) -> T: ...
    @overload
    async def create(self, obj: Mapping[str, Any]) -> Object: ...
    async def create(self, obj: Object | Mapping[str, Any]) -> Object:
        made = await self.client.create(obj, namespace=self.namespace)
        self._note(made, 201, obj.to_dict() if isinstance(obj, Object) else obj)
        return made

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
        self._note(patched, 200, patch)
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
        self, kind: type[T], holds: Callable[[_List[T]], object], timeout: float = PATIENCE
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
            plural = kind.resource.plural
            raise TimeoutError(
                f"after {timeout:g} s the {plural} are {[*objects.values()]}"
            ) from None
        return [*objects.values()]

    def _note(self, obj: Object, status: int, sent: object) -> None:
        """Remember a write of the test's, for clearing up after it."""
        route = Route.to("PUT", type(obj))
        path = path_of(obj.resource, obj.metadata.namespace, obj.metadata.name)
        body, reply = msgspec.json.encode(sent), msgspec.json.encode(obj.to_dict())
        self._own_writes.append(Request(*route, path, {}, status, body, reply))
