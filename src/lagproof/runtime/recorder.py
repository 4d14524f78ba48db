"""Sends Events in the background. They are best effort, and never delay or fail a reconcile."""

import asyncio
import logging
import secrets
import time
from collections import OrderedDict
from dataclasses import dataclass, field

from lagproof.kube import (
    Client,
    Event,
    EventSource,
    NotFound,
    Object,
    ObjectMeta,
    ObjectReference,
    now,
)

logger = logging.getLogger(__name__)

_BACKLOG = 1000  # The most Events that may wait to be sent.
_REMEMBERED_OBJECTS = 1024
_LONGEST_MESSAGE = 1024
_SEND_TIMEOUT = 10.0
# client-go's rate limit for each object: a burst, and then one every five minutes.
_BURST = 25
_REFILL_SECONDS = 300.0


@dataclass
class _History:
    allowance: float = _BURST
    checked_at: float = field(default_factory=time.monotonic)
    sent: dict[tuple[str, str, str], tuple[str, int]] = field(default_factory=dict)  # Name, count.

    def allows(self) -> bool:
        since, self.checked_at = self.checked_at, time.monotonic()
        self.allowance = min(self.allowance + (self.checked_at - since) / _REFILL_SECONDS, _BURST)
        if self.allowance < 1:
            return False
        self.allowance -= 1
        return True


class EventRecorder:
    def __init__(self, client: Client, component: str) -> None:
        self.dropped = 0
        self._client = client
        self._component = component
        self._backlog: asyncio.Queue[tuple[Event, _History]] = asyncio.Queue(_BACKLOG)
        self._histories: OrderedDict[tuple[str, str], _History] = OrderedDict()  # Last used last.
        self._failing = False

    def record(self, about: Object, type: str, reason: str, message: str) -> None:
        meta, resource = about.metadata, about.resource
        # By type as well, so that a flood of routine events cannot silence a warning.
        history = self._histories.pop((meta.uid, type), None) or _History()
        self._histories[meta.uid, type] = history
        if len(self._histories) > _REMEMBERED_OBJECTS:
            self._histories.popitem(last=False)
        if self._backlog.full() or not history.allows():
            self.dropped += 1
            return
        # Some kinds allow names that an Event may not have.
        prefix = meta.name[:200].replace(":", "-").rstrip(".-")
        event = Event(
            metadata=ObjectMeta(f"{prefix}.{secrets.token_hex(8)}", meta.namespace or "default"),
            involved_object=ObjectReference(
                resource.api_version, resource.kind, meta.namespace, meta.name, meta.uid
            ),
            type=type,
            reason=reason,
            message=str(message)[:_LONGEST_MESSAGE],
            source=EventSource(self._component),
            count=1,
            first_timestamp=now(),
            last_timestamp=now(),
        )
        self._backlog.put_nowait((event, history))

    async def flush(self) -> None:
        await self._backlog.join()

    async def run(self) -> None:
        # One at a time, so that events never crowd out the controller's own requests.
        while True:
            event, history = await self._backlog.get()
            try:
                async with asyncio.timeout(_SEND_TIMEOUT):
                    await self._send(event, history)
                self._failing = False
            except Exception as error:
                level = logging.DEBUG if self._failing else logging.WARNING
                cause = str(error) or "no answer"
                logger.log(level, "%s: an event was dropped: %s", self._component, cause)
                self._failing = True
                self.dropped += 1
            finally:
                self._backlog.task_done()

    async def _send(self, event: Event, history: _History) -> None:
        content = event.type, event.reason, event.message
        name, count = history.sent.get(content, (event.metadata.name, 0))
        if count:
            again = {"count": count + 1, "lastTimestamp": event.last_timestamp}
            try:
                await self._client.patch(Event, name, again, namespace=event.metadata.namespace)
            except NotFound:  # Events expire.
                name, count = event.metadata.name, 0
        if not count:
            await self._client.create(event)
        history.sent[content] = name, count + 1
        if len(history.sent) > _BURST:
            del history.sent[next(iter(history.sent))]
