"""The watch verb: follows a table's change log, and turns it into one client's events."""

import asyncio
import math
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from lagproof.apiserver import status
from lagproof.apiserver.kinds import Kind
from lagproof.apiserver.listing import LIST_OPTIONS
from lagproof.apiserver.request import flag, number, resource_version
from lagproof.apiserver.status import ApiError
from lagproof.apiserver.store import Change, Selection, Store
from lagproof.apiserver.validation import Field

# Kubernetes sends a last bookmark this many seconds before a watch times out, so that the client's
# next watch can start from a recent resourceVersion.
_LAST_BOOKMARK_LEAD = 2.0


@dataclass(frozen=True)
class WatchOptions:
    version: int  # Zero starts at the current resourceVersion.
    timeout: float
    bookmarks: bool
    initial_events: bool  # Start with an ADDED event for each existing object.
    streaming_list: bool  # Mark the end of the initial events with a bookmark.

    @classmethod
    def parse(cls, query: Mapping[str, str]) -> "WatchOptions":
        version = resource_version(query)
        match = Field(dict(query))["resourceVersionMatch"]
        explicit, streaming = "sendInitialEvents" in query, flag(query, "sendInitialEvents")
        if match.value and not explicit:
            match.forbidden("has no meaning for a watch without sendInitialEvents")
        elif explicit and match.value != "NotOlderThan":
            match.forbidden("must be NotOlderThan with sendInitialEvents")
        if match.causes:
            raise status.invalid(LIST_OPTIONS, match.causes)
        timeout = number(query, "timeoutSeconds") or math.inf
        bookmarks = flag(query, "allowWatchBookmarks")
        initial = streaming if explicit else not version
        return cls(version, timeout, bookmarks, initial, streaming and bookmarks)


async def follow(
    store: Store, kind: Kind, selection: Selection, options: WatchOptions, bookmark_interval: float
) -> AsyncGenerator[bytes, None]:
    """The JSON lines of a watch response. The store may change during every `yield`."""
    clock = asyncio.get_running_loop().time
    table = store.tables[kind]
    ends_at = clock() + options.timeout

    def next_bookmark() -> float:
        last = ends_at - _LAST_BOOKMARK_LEAD
        due = options.bookmarks and clock() < last
        return min(clock() + bookmark_interval, last) if due else math.inf

    bookmark_at = next_bookmark()
    position, epoch = options.version or store.version, table.epoch
    if options.initial_events:
        if position > store.version:
            yield _error(status.too_new(position, store.version))
            return
        position = store.version
        for entry in table.select(selection):
            yield _line("ADDED", entry.encoded)
        if options.streaming_list:
            yield _bookmark(kind, position, annotations={"k8s.io/initial-events-end": "true"})

    with table.watched() as changed:
        while clock() < ends_at:
            changed.clear()
            try:
                changes = table.changes_after(position)
            except ApiError as error:
                yield _error(error)
                return
            position, ended = max(position, store.version), table.epoch != epoch
            for change in changes:
                if line := _event(change, selection):
                    yield line
            if ended:
                return
            if clock() >= bookmark_at:
                bookmark_at = next_bookmark()
                yield _bookmark(kind, position)
            wake_at = min(bookmark_at, ends_at)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(wake_at if wake_at < math.inf else None):
                    await changed.wait()


def _event(change: Change, selection: Selection) -> bytes | None:
    old = change.old if change.old and selection.includes(change.old) else None
    if change.new and selection.includes(change.new):
        return _line("MODIFIED" if old else "ADDED", change.new.encoded)
    if old is None:
        return None
    # Deleted, or no longer selected: send the last state that the client saw, at the new version.
    obj = old.load()
    obj["metadata"]["resourceVersion"] = str(change.version)
    return _line("DELETED", msgspec.json.encode(obj))


def _error(error: ApiError) -> bytes:
    return _line("ERROR", msgspec.json.encode(error.to_status()))


def _bookmark(kind: Kind, version: int, **metadata: object) -> bytes:
    header = {"kind": kind.name, "apiVersion": kind.api_version}
    obj = header | {"metadata": {"resourceVersion": str(version), **metadata}}
    return _line("BOOKMARK", msgspec.json.encode(obj))


def _line(event_type: str, encoded: bytes) -> bytes:
    return b'{"type":"%b","object":%b}\n' % (event_type.encode(), encoded)
