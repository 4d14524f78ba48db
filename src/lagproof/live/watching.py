"""A watch that fails on an outage. An informer would catch up, and record wrong times."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from lagproof.kube import Client, Labels, Object

T = TypeVar("T", bound=Object)


async def follow(
    client: Client,
    kind: type[T],
    namespace: str,
    on_change: Callable[[T, bool], None],
    *,
    labels: Labels = "",
    fields: str = "",
    present: bool = True,
) -> Coroutine[Any, Any, None]:
    """Lists the objects, and returns a coroutine that watches them and may raise `KubeError`.

    `on_change` gets each object and whether it was deleted. With `present`, it also gets the
    objects of the first list.
    """
    listing = await client.list(kind, namespace=namespace, labels=labels, fields=fields)
    for each in listing.items if present else ():
        on_change(each, False)

    async def changes(version: str) -> None:
        while True:
            async with client.watch(
                kind,
                namespace=namespace,
                labels=labels,
                fields=fields,
                resource_version=version,
                bookmarks=True,
            ) as events:
                async for event in events:
                    version = event.resource_version
                    if event.type != "BOOKMARK":
                        on_change(event.object, event.type == "DELETED")
            await asyncio.sleep(0.05)  # API servers and gateways routinely end watches.

    return changes(listing.resource_version)
