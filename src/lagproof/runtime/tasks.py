"""Background tasks that live exactly as long as a block."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any


@asynccontextmanager
async def background() -> AsyncIterator[Callable[[Coroutine[Any, Any, None]], None]]:
    """Yield a function that starts a task. Leaving the block cancels the tasks.

    A task that fails interrupts the block. The first error, from a task or from the block, is
    raised unwrapped, with any others as notes. A cancellation from outside takes priority over an
    earlier error, or a caller that retries on that error would never stop. `asyncio.TaskGroup`
    loses such a cancellation before Python 3.13.
    """
    group = _Group()
    try:
        yield group.start
    except asyncio.CancelledError as cancellation:
        group.cancellation = cancellation
    except BaseException as error:
        group.errors.append(error)
    # Outside the handlers, so that one error does not become another's context.
    if failure := await group.close():
        raise failure


class _Group:
    def __init__(self) -> None:
        host = asyncio.current_task()
        assert host is not None
        self.errors: list[BaseException] = []
        self.cancellation: asyncio.CancelledError | None = None
        self._host = host
        self._cancels_at_entry = host.cancelling()
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._interrupted = self._closing = False

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        if self._closing or self._interrupted:
            coroutine.close()
            raise RuntimeError("the block that owns these tasks is ending")
        task = asyncio.create_task(coroutine)
        self._tasks[task] = None
        task.add_done_callback(self._collect)

    async def close(self) -> BaseException | None:
        """End the tasks, and return what the block must raise."""
        self._closing = True
        if self._interrupted:
            self._host.uncancel()
        for task in [task for task in self._tasks if task.done()]:
            self._collect(task)
        before_cleanup = len(self.errors)
        if not self._interrupted:
            self._cancel_tasks()
        while self._tasks:
            try:
                await asyncio.wait(self._tasks)
            except asyncio.CancelledError as cancellation:  # Their cleanup is still awaited.
                self.cancellation = cancellation
        from_outside = self.cancellation and self._host.cancelling() > self._cancels_at_entry
        if not self.errors or (from_outside and len(self.errors) == before_cleanup):
            return self.cancellation
        failure, *others = self.errors
        for other in others:
            failure.add_note(f"also failed: {type(other).__name__}: {other}")
        return failure

    def _collect(self, task: asyncio.Task[None]) -> None:
        if task not in self._tasks:
            return
        del self._tasks[task]
        if not task.cancelled() and (error := task.exception()):
            self.errors.append(error)
            if not (self._closing or self._interrupted):
                self._interrupted = True
                self._cancel_tasks()
                self._host.cancel()

    def _cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
