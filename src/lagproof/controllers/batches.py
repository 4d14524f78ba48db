"""Creates and deletes a workload's pods, many at a time, and reports each as an event."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from lagproof.kube import Forbidden, KubeError, Object, Pod
from lagproof.runtime import Context

T = TypeVar("T")
R = TypeVar("R")
P = TypeVar("P", bound=Object)  # A pod, fully decoded or not.

# A quarter of the client's limit on requests, so that one large workload does not starve the
# others. Each concurrent request also needs a connection, whose handshake and buffers cost as much
# as several pods.
_MAX_CONCURRENT = 8


async def concurrently(items: Iterable[T], act: Callable[[T], Awaitable[R]]) -> list[R]:
    """Act on every item, and only then raise the first failure, if there was one."""
    pending = deque(enumerate(items))
    results: dict[int, R] = {}
    failures: list[Exception] = []

    async def work() -> None:
        while pending:
            position, item = pending.popleft()
            try:
                results[position] = await act(item)
            except Exception as error:
                failures.append(error)

    await asyncio.gather(*(work() for _ in range(min(len(pending), _MAX_CONCURRENT))))
    if failures:
        raise failures[0]
    return [results[position] for position in range(len(results))]


def slow_start(count: int) -> Iterator[int]:
    """Batch sizes that double, so that an invalid pod template costs only one request."""
    size = 1
    while count > 0:
        yield min(size, count)
        count -= size
        size *= 2


async def in_slow_start_batches(items: Sequence[T], act: Callable[[T], Awaitable[R]]) -> list[R]:
    """Act in batches of 1, 2, 4 and so on. Stop and raise after a batch with a failure."""
    results: list[R] = []
    rest = iter(items)
    for size in slow_start(len(items)):
        results += await concurrently(islice(rest, size), act)
    return results


def namespace_is_terminating(error: KubeError) -> bool:
    """Whether a create was refused because the namespace, and so the owner, is being deleted."""
    causes = error.details.causes if isinstance(error, Forbidden) else []
    return any(cause.reason == "NamespaceTerminating" for cause in causes)


async def create_pod(pod: P, ctx: Context) -> P:
    try:
        created = await ctx.create(pod)
    except KubeError as error:
        if not namespace_is_terminating(error):
            ctx.event("FailedCreate", f"Error creating: {error}", type="Warning")
        raise
    ctx.event("SuccessfulCreate", f"Created pod: {created.metadata.name}")
    return created


async def delete_pod(pod: Pod, ctx: Context) -> None:
    try:
        await ctx.delete(pod)
    except KubeError as error:
        ctx.event("FailedDelete", f"Error deleting: {error}", type="Warning")
        raise
    ctx.event("SuccessfulDelete", f"Deleted pod: {pod.metadata.name}")


async def create_pods(pods: Sequence[P], ctx: Context) -> list[P]:
    return await in_slow_start_batches(pods, lambda pod: create_pod(pod, ctx))


async def delete_pods(pods: Iterable[Pod], ctx: Context) -> None:
    await concurrently(pods, lambda pod: delete_pod(pod, ctx))
