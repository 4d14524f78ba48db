"""One pod's share of `verify`'s load: the fresh, keepalive and blind clients of HTTP/1.1.

It sends until SIGTERM, and then sees its running requests out.
"""

from __future__ import annotations

import asyncio
import base64
import errno
import itertools
import resource
import signal
import socket
import ssl
import time
from collections import deque
from contextlib import suppress
from typing import Any

from . import report, run

_BEAT = 0.1  # Between reports. Each also tells the time, from which the clocks are matched.
_RESOLVE_EVERY = 5
_SILENCE = (errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EHOSTDOWN, errno.ETIMEDOUT)
_numbers = itertools.count(1)


def _now() -> float:
    return round(time.monotonic(), 4)


class _Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.number = next(_numbers)
        self.reader, self.writer = reader, writer

    def is_dropped(self) -> bool:
        return self.reader.at_eof() or self.reader.exception() is not None

    def close(self) -> None:
        self.writer.transport.abort()

    async def exchange(self, request: bytes, seen: dict[str, Any]) -> bool:
        """Whether the connection can be used again."""
        self.writer.write(request)
        status = 100
        while status < 200:
            start, *lines = (await self.reader.readuntil(b"\r\n\r\n")).lower().split(b"\r\n")
            version, _, rest = start.partition(b" ")
            if not version.startswith(b"http/1."):
                raise ValueError
            status = int(rest[:3])
            seen["unread"] = False
        headers = {name: text.strip() for name, _, text in (x.partition(b":") for x in lines)}
        wish = headers.get(b"connection", b"")
        reusable = b"close" not in wish if version == b"http/1.1" else b"keep-alive" in wish
        if request.startswith(b"HEAD ") or status in (204, 304):
            pass
        elif b"chunked" in headers.get(b"transfer-encoding", b""):
            while size := int((await self.reader.readuntil(b"\r\n")).partition(b";")[0], 16):
                await self._skip(size + 2)
            while await self.reader.readuntil(b"\r\n") != b"\r\n":
                pass
        elif b"content-length" in headers:
            await self._skip(int(headers[b"content-length"]))
        else:
            size, reusable = 0, False
            while data := await self.reader.read(65536):
                size += len(data)
            seen["unframed"] = size
        seen["status"] = status
        return reusable

    async def _skip(self, size: int) -> None:
        while size > 0:
            size -= len(await self.reader.readexactly(min(size, 65536)))


class _Sender:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._lanes = [(n, kind, base64.b64decode(data)) for n, kind, data in settings["lanes"]]
        self._pools: dict[str, deque[_Link | None]] = {
            kind: deque([None] * size) for kind, size in settings["pools"].items()
        }
        self._tls = None
        if settings["tls_name"]:
            self._tls = ssl.create_default_context(cadata=settings["authorities"])
        self._addresses: list[str] = []
        self._turns = itertools.count()
        self._problem = ""
        self._requests: list[dict[str, Any]] = []
        self._closes: list[float] = []

    async def run(self) -> None:
        stop = asyncio.Event()
        beating = asyncio.ensure_future(self._beat())
        try:
            slowest = await self._first_answers()
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
            if slowest is not None:
                report({"now": _now(), "sending": True})
                await self._keep_schedule(slowest + self._settings["patience"], stop)
        except OSError as error:  # No address, or no socket left: not the server's doing.
            report({"now": _now(), "unserved": error.strerror or type(error).__name__})
        beating.cancel()
        self._flush()

    async def _resolve(self) -> None:
        found = await asyncio.get_running_loop().getaddrinfo(
            self._settings["host"], None, type=socket.SOCK_STREAM
        )
        family = min(each[0] for each in found)  # IPv4, if there is any.
        self._addresses = sorted({str(each[4][0]) for each in found if each[0] == family})

    async def _follow_name(self) -> None:
        while True:
            await asyncio.sleep(_RESOLVE_EVERY)
            with suppress(OSError):
                await self._resolve()

    async def _first_answers(self) -> float | None:
        """The longest that one took. Uncounted: a new pod's network may take a moment."""
        await self._resolve()
        deadline, slowest = _now() + self._settings["first_answer"], 0.0
        for target, request in {n: request for n, _, request in self._lanes}.items():
            while True:
                seen = await self._send(target, "fresh", request, deadline - _now())
                if seen["outcome"] == "ok" or seen.get("status", 502) not in (502, 503, 504):
                    slowest = max(slowest, seen["ended"] - seen["at"])
                    break
                if _now() + 0.5 > deadline:
                    why = self._problem or str(seen.get("status", seen["outcome"]))
                    report({"now": _now(), "unserved": why})
                    return None
                await asyncio.sleep(0.2)
        return slowest

    async def _keep_schedule(self, timeout: float, stop: asyncio.Event) -> None:
        running: set[asyncio.Future[None]] = set()
        failures: list[Exception] = []

        async def count(lane: tuple[int, str, bytes], due: float) -> None:
            try:
                seen = await self._send(*lane, timeout)
            except Exception as error:  # Left in its task, it would hide a request.
                failures.append(error)
            else:
                self._requests.append({**seen, "late": round(max(seen["at"] - due, 0), 4)})

        following, origin = asyncio.ensure_future(self._follow_name()), _now()
        for number, lane in enumerate(itertools.cycle(self._lanes)):
            due = origin + number / self._settings["rate"]
            await asyncio.sleep(due - _now())
            if failures or stop.is_set():
                break
            task = asyncio.ensure_future(count(lane, due))
            running.add(task)
            task.add_done_callback(running.discard)
        following.cancel()
        await asyncio.gather(*running)
        if failures:
            raise failures[0]

    async def _send(self, target: int, kind: str, request: bytes, timeout: float) -> dict[str, Any]:
        seen: dict[str, Any] = {"at": _now(), "client": kind, "target": target}
        pool = self._pools.get(kind)
        link = pool.popleft() if pool else None
        if link and link.is_dropped():
            if kind == "blind":
                seen["unread"] = True
            else:
                self._closes.append(seen["at"])
                link.close()
                link = None
        if link:
            seen["reused"] = True

        async def talk() -> bool:
            nonlocal link
            link = link or await self._connect()
            seen["connection"] = link.number
            return await link.exchange(request, seen)

        reusable = False
        try:
            reusable = await asyncio.wait_for(talk(), timeout)
            failed = seen["status"] >= 400 and seen["status"] not in self._settings["expected"]
            seen["outcome"] = "status" if failed else "ok"
        except (OSError, EOFError, ValueError, asyncio.TimeoutError) as error:  # noqa: UP041
            seen["outcome"] = self._outcome(error)
            if seen["outcome"] == "reset":
                seen.setdefault("unread", True)
        except asyncio.LimitOverrunError:
            seen["outcome"] = "malformed"
        if link and not (reusable and pool is not None):
            link.close()
        if pool is not None:
            pool.append(link if reusable else None)
        if not seen.get("unread"):
            seen.pop("unread", None)
        return {**seen, "ended": _now()}

    async def _connect(self) -> _Link:
        address, settings = (
            self._addresses[next(self._turns) % len(self._addresses)],
            self._settings,
        )
        streams = await asyncio.open_connection(
            address, settings["port"], ssl=self._tls, server_hostname=settings["tls_name"]
        )
        return _Link(*streams)

    def _outcome(self, error: Exception) -> str:
        if isinstance(error, ssl.SSLError):
            self._problem = f"TLS: {getattr(error, 'verify_message', None) or error.reason}"
            return "reset"
        if isinstance(error, ConnectionError):
            return "refused" if isinstance(error, ConnectionRefusedError) else "reset"
        if isinstance(error, EOFError):
            return "closed"
        if isinstance(error, ValueError):
            return "malformed"
        if isinstance(error, OSError) and error.errno not in (None, *_SILENCE):
            raise error
        return "timeout"

    async def _beat(self) -> None:
        while True:
            self._flush()
            await asyncio.sleep(_BEAT)

    def _flush(self) -> None:
        requests, closes, self._requests, self._closes = self._requests, self._closes, [], []
        report({"now": _now(), "requests": requests, "closes": closes})


def _main(settings: dict[str, Any]) -> None:
    with suppress(ValueError, OSError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    asyncio.run(_Sender(settings).run())


if __name__ == "__main__":
    run(_main)
