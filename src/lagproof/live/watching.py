"""A watch whose events are timed as they arrive, and which therefore must not fall behind.

An informer would catch up after an outage, and the changes would get wrong times. This watch
resumes after an interruption only if nothing changed during it.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable
from functools import partial
from typing import Any, TypeVar

from lagproof.kube import Client, Expired, Labels, Object, TransportError

T = TypeVar("T", bound=Object)

_WATCH_SECONDS = 180  # Azure's load balancer drops a connection that is idle for 240 s.
_SLOW_OPENING = 1  # Seconds. A watch that takes longer to open counts as interrupted.
_RETRY_INTERVAL = 0.05


class MissedChanges(TransportError):
    """Objects changed while they were not being watched, so the times are unknown."""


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
    list_objects = partial(client.list, kind, namespace=namespace, labels=labels, fields=fields)
    watch = partial(client.watch, kind, namespace=namespace, labels=labels, fields=fields)
    listing = await list_objects()
    known = _versions(listing.items)
    for each in listing.items if present else ():
        on_change(each, False)

    async def confirm_unchanged() -> str:
        current = await list_objects()
        if _versions(current.items) != known:
            raise MissedChanges(f"{kind.resource.plural} changed while their watch was down")
        return current.resource_version

    async def changes(version: str) -> None:
        while True:
            began = time.monotonic()
            try:
                opening = watch(resource_version=version, bookmarks=True, timeout=_WATCH_SECONDS)
                async with opening as events:
                    if time.monotonic() - began > _SLOW_OPENING:
                        await confirm_unchanged()
                    async for event in events:
                        version = event.resource_version
                        if event.type == "DELETED":
                            known.pop(event.object.metadata.uid, None)
                            on_change(event.object, True)
                        elif event.type != "BOOKMARK":
                            known[event.object.metadata.uid] = version
                            on_change(event.object, False)
            except MissedChanges:
                raise
            except (TransportError, Expired):  # Events get no bookmarks, so their version expires.
                version = await confirm_unchanged()
            await asyncio.sleep(began + _RETRY_INTERVAL - time.monotonic())

    return changes(listing.resource_version)


def _versions(objects: Iterable[Object]) -> dict[str, str]:
    return {each.metadata.uid: each.metadata.resource_version for each in objects}
