"""The steps of a drain, which are the same for every server.

They run in a thread of their own, so that neither a blocked loop nor a busy worker stops the clock.
"""

import asyncio
import contextlib
import inspect
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypedDict

log = logging.getLogger("lagproof.drain")

Callback = Callable[[], object]

EVENT_STREAM = "text/event-stream"
POLL_INTERVAL = 0.02
# Seconds for the last stream's closing handshake, which some servers drop when they stop.
CLOSE_HANDSHAKE_WAIT = 0.5
# Seconds for the server to exit by itself after its requests have been aborted.
EXIT_GRACE = 1.0


class Options(TypedDict, total=False):
    deadline: float | None
    spread: float
    readiness: str | None
    warm_up: Callback | None
    flush: Callback | Iterable[Callback]


class RunningRequest(Protocol):
    """Implemented for each kind of server. The methods are called from the drain's thread."""

    def is_open_stream(self) -> bool:
        """Whether this is a WebSocket or event stream that has not yet been told to end."""

    def end(self) -> None:
        """End the stream in a way that tells its client to reconnect."""

    def abort(self) -> None:
        """Abort the request, because the deadline has passed."""


def is_event_stream(method: str, content_type: str, has_length: bool) -> bool:
    # Clients reconnect only to a GET. A stream that answers a POST must be allowed to finish.
    return method == "GET" and not has_length and content_type.lower().startswith(EVENT_STREAM)


def _seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of seconds, such as 5, not {value!r}")
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be zero or more seconds, and finite, not {value!r}")
    return value


def checked_callback(name: str, value: object) -> Callback:
    if not callable(value):
        raise TypeError(f"{name} takes a function, not {value!r}: pass it without calling it")
    return value


class Drain:
    def __init__(
        self,
        *,
        delay: float,
        deadline: float | None = None,
        spread: float = 2,
        readiness: str | None = "/ready",
        warm_up: Callback | None = None,
        flush: Callback | Iterable[Callback] = (),
    ) -> None:
        self.delay = _seconds("delay", delay)
        # 25 s leaves time to flush within the 30 s that Kubernetes and gunicorn give by default.
        self.deadline = max(25, delay + 10) if deadline is None else _seconds("deadline", deadline)
        if self.deadline <= delay:
            raise ValueError(
                f"deadline ({deadline}) counts from the signal, so it must exceed delay ({delay})"
            )
        self._spread = min(_seconds("spread", spread), (self.deadline - delay) / 2)
        if readiness is not None and not (isinstance(readiness, str) and readiness.startswith("/")):
            raise ValueError(f"readiness must be a path, such as '/ready', not {readiness!r}")
        self.readiness = readiness
        self._warm_up = None if warm_up is None else checked_callback("warm_up", warm_up)
        callbacks = flush if isinstance(flush, Iterable) else [flush]
        self._flush = [checked_callback("flush", callback) for callback in callbacks]

        self.draining = False
        self.ready = warm_up is None
        self.running: set[RunningRequest] = set()
        # Handlers that have no client any more, in threads that cannot be interrupted.
        self.abandoned: set[RunningRequest] = set()
        self._deadline_at = math.inf
        self._flushing = threading.Lock()
        self._flushed = False

        # Set by the adapter for each kind of server.
        self.loop: asyncio.AbstractEventLoop | None = None
        self.app_is_closing = False  # True during the app's shutdown code, which is never cut.
        self.on_begin: Callback = lambda: None
        self.must_wait: Callable[[], bool] = lambda: False  # True while a stop would lose requests.
        self.stop_server: Callback = lambda: None

    def begin(self, *_: object) -> None:
        """Handle the stop signal. Repeats are ignored, because some supervisors send several."""
        if not self.draining:
            self.draining, self.ready = True, False
            self._deadline_at = time.monotonic() + self.deadline
            threading.Thread(target=self._run, name="lagproof-drain", daemon=True).start()

    def time_left(self) -> float:
        return max(0, self._deadline_at - time.monotonic())

    def call(self, callback: Callback) -> None:
        """Call `callback` in this thread. If it returns an awaitable, run that in the loop."""
        result = callback()
        if inspect.isawaitable(result):
            if self.loop is None:
                asyncio.run(_awaited(result))
            else:
                asyncio.run_coroutine_threadsafe(_awaited(result), self.loop).result()

    def call_logging_errors(self, name: str, callback: Callback) -> bool:
        try:
            self.call(callback)
        except Exception:
            log.exception("%s failed", name)
            return False
        return True

    def call_in_loop(self, callback: Callback) -> None:
        assert self.loop is not None
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nothing is left to do.
            self.loop.call_soon_threadsafe(callback)

    def start_warm_up(self, then: Callback = lambda: None) -> None:
        warm_up, self._warm_up = self._warm_up, None

        def run(warm_up: Callback) -> None:
            if self.call_logging_errors("warm_up", warm_up):
                self.ready = True
                if self.draining:  # Checked afterwards, since the signal can come at any point.
                    self.ready = False
                else:
                    self.call(then)

        if warm_up is not None:
            threading.Thread(target=run, args=[warm_up], name="lagproof-warm", daemon=True).start()

    def flush(self) -> None:
        with self._flushing:
            if not self._flushed:
                self._flushed = True
                for callback in self._flush:
                    self.call_logging_errors("a flush callback", callback)

    async def flush_from_loop(self) -> None:
        # Not the loop's own executor, whose threads aborted requests may still occupy.
        with ThreadPoolExecutor(1) as executor:
            await asyncio.get_running_loop().run_in_executor(executor, self.flush)

    def _run(self) -> None:
        log.info("Draining: serving for another %g s", self.delay)
        self.call_logging_errors("failing readiness", self.on_begin)
        time.sleep(max(0, self.time_left() - (self.deadline - self.delay)))
        # End streams only after the delay, or their clients would reconnect to this same pod.
        self._end_streams_gradually()
        self._wait_while(self.must_wait)
        if not self.time_left():
            self._abort_requests()
        log.info("Stopping the server, with %d request(s) running", len(self.running))
        self.call_logging_errors("stopping the server", self.stop_server)
        # Most processes exit by themselves during this wait, which ends this daemon thread.
        self._wait_while(lambda: bool(self.running) or not self.abandoned)
        self._abort_requests()
        time.sleep(EXIT_GRACE)
        self._force_exit()

    def _open_streams(self) -> list[RunningRequest]:
        return [request for request in self.running.copy() if request.is_open_stream()]

    def _end_streams_gradually(self) -> None:
        streams = self._open_streams()
        started_at = time.monotonic()
        for index, stream in enumerate(streams):
            time.sleep(max(0, started_at + self._spread * index / len(streams) - time.monotonic()))
            stream.end()
        if streams:
            until = time.monotonic() + CLOSE_HANDSHAKE_WAIT
            self._wait_while(lambda: time.monotonic() < until)

    def _wait_while(self, condition: Callable[[], bool]) -> None:
        while self.time_left() and condition():
            for stream in self._open_streams():
                stream.end()
            time.sleep(POLL_INTERVAL)

    def _abort_requests(self) -> None:
        if late := self.running.copy() - self.abandoned:
            log.warning("Giving up %d request(s) at the deadline of %g s", len(late), self.deadline)
            self.abandoned |= late
            for request in late:
                request.abort()

    def _force_exit(self) -> None:
        """Exit now: the server or a handler's thread would keep the process until SIGKILL."""
        while self.app_is_closing:
            time.sleep(EXIT_GRACE)
        self.flush()
        log.warning("Exiting without waiting for the handlers that are left")
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        os._exit(0)


async def _awaited(awaitable: Awaitable[object]) -> None:
    await awaitable
