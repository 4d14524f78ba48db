"""The requests that an informer makes for one namespace, or for all."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Generic, TypeVar

from lagproof.kube import Client, Listing, Object, WatchEvent
from lagproof.runtime.versions import version_number

T = TypeVar("T", bound=Object)

Events = AsyncIterator[WatchEvent[T]]


@dataclass(frozen=True)
class ListWatch(Generic[T]):
    """Like client-go's ListWatch, except that every list is a consistent read.

    client-go first lists with resourceVersion=0, which may miss the writes of the previous leader
    or process.
    """

    client: Client
    kind: type[T]
    namespace: str | None
    labels: str
    fields: str
    page_size: int

    def __str__(self) -> str:
        return self.kind.resource.plural

    def pages(self, size: int) -> AsyncIterator[Listing[T]]:
        return self._pages(self.labels, size)

    async def head(self) -> int:
        """The server's current resource version."""
        # Omit the label selector, or the server might scan the whole kind to find one item. Keep
        # the field selector, since RBAC may depend on it.
        return version_number((await anext(self._pages("", 1))).resource_version)

    def watch(self, after: int | None, seconds: int) -> AbstractAsyncContextManager[Events[T]]:
        """Watch from the version `after`. If it is None, start with a streaming list."""
        return self.client.watch(
            self.kind,
            namespace=self.namespace,
            labels=self.labels,
            fields=self.fields,
            resource_version=str(after or ""),
            initial_events=after is None,
            bookmarks=True,
            timeout=seconds,
        )

    def _pages(self, labels: str, size: int) -> AsyncIterator[Listing[T]]:
        return self.client.pages(
            self.kind, namespace=self.namespace, labels=labels, fields=self.fields, page_size=size
        )
