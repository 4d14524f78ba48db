"""The load on a real rollout. It shares no code with lagproof, which it judges."""

import asyncio
import collections
import ctypes
import itertools
import math
import os
import socket
import time

from benchmarks.agreement.method import RACE_LOSS, RATE, REQUEST_TIMEOUT

AT_ONCE = 0.05  # Seconds. A close that comes later has cut a request that the server had read.
UNFRAMED_LENGTH = 1000  # Of a whole answer from `server.py --unframed`.
CLONE_NEWNET = 0x40000000
LIBC = ctypes.CDLL(None, use_errno=True)


class Networks:
    """Makes sockets on each node in turn, so that every node's kube-proxy carries the load."""

    def __init__(self, paths):
        """`paths` are the nodes' network namespaces. The first is this process's own."""
        self._namespaces = [os.open(path, os.O_RDONLY) for path in paths]

    def sockets(self):
        for namespace in itertools.cycle(self._namespaces):
            self._enter(namespace)
            try:
                made = socket.socket()
            finally:
                self._enter(self._namespaces[0])
            yield made

    def _enter(self, namespace):
        if LIBC.setns(namespace, CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "cannot enter a node's network namespace")


class Client:
    """`kind` is fresh, keepalive or blind, as in a rehearsal. Nothing is retried."""

    def __init__(self, kind, address, networks, rate=0):
        self._kind, self._address, self._sockets = kind, address, networks.sockets()
        # As in a rehearsal, connections are used in turn, each about once a second.
        self._pool = collections.deque([None] * math.ceil(rate))

    async def request(self):
        """Returns "ok", or how the request was lost."""
        streams = self._pool.popleft() if self._pool else None
        if streams and self._kind == "keepalive" and is_closed(streams):
            streams[1].close()
            streams = None
        reused, keep, began = streams is not None, False, time.monotonic()
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT):
                streams = streams or await self._connect()
                outcome, keep = await self._exchange(*streams)
                return outcome
        except ConnectionRefusedError:
            return "refused"
        except (ConnectionError, asyncio.IncompleteReadError):
            return RACE_LOSS if reused and time.monotonic() - began < AT_ONCE else "closed"
        except TimeoutError:
            return "timeout"
        except OSError:
            return "unreachable"
        finally:
            if streams and not keep:
                streams[1].close()
            if self._kind != "fresh":
                self._pool.append(streams if keep else None)

    def close(self):
        for _, writer in filter(None, self._pool):
            writer.close()

    async def _connect(self):
        connection = next(self._sockets)
        connection.setblocking(False)
        try:
            await asyncio.get_running_loop().sock_connect(connection, self._address)
        except BaseException:
            connection.close()
            raise
        return await asyncio.open_connection(sock=connection)

    async def _exchange(self, reader, writer):
        """The outcome, and whether the connection can be used again."""
        closing = b"Connection: close\r\n" if self._kind == "fresh" else b""
        writer.write(b"GET / HTTP/1.1\r\nHost: web\r\n" + closing + b"\r\n")
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        if b"content-length: 0" not in head:
            return "ok" if len(await reader.read()) == UNFRAMED_LENGTH else "truncated", False
        status = head.split()[1].decode()
        keep = not closing and b"connection: close" not in head
        return "ok" if status == "200" else status, keep


def is_closed(streams):
    reader, writer = streams
    return reader.at_eof() or writer.is_closing()


class Load:
    """Sends on a fixed schedule, however slowly the answers come."""

    def __init__(self, kinds, address, networks):
        self._clients = [Client(kind, address, networks, RATE / len(kinds)) for kind in kinds]
        self.sent = 0
        self.errors = collections.Counter()
        self.delay = 0.0  # The latest that a request was sent.
        self.first_lost_at = math.inf  # When the earliest lost request was sent.
        self.stopping = False

    async def run(self):
        """Until `stopping` is set, and every request has its outcome."""
        began = time.monotonic()
        try:
            async with asyncio.TaskGroup() as requests:
                for client in itertools.cycle(self._clients):
                    due = began + self.sent / RATE
                    await asyncio.sleep(due - time.monotonic())
                    if self.stopping:
                        break
                    self.delay = max(self.delay, time.monotonic() - due)
                    self.sent += 1
                    requests.create_task(self._send(client))
        finally:
            for client in self._clients:
                client.close()

    async def _send(self, client):
        sent_at = time.monotonic()
        if (outcome := await client.request()) != "ok":
            self.errors[outcome] += 1
            self.first_lost_at = min(self.first_lost_at, sent_at)


class Control:
    """Asks a pod on each node, from every node, to notice a starved node or a broken network."""

    def __init__(self, addresses, networks):
        self._clients = [Client("fresh", address, networks) for address in addresses]
        self._slow = []  # When each slow or lost request ended, and the seconds it counts as.
        self._sent_at = math.inf  # Of the request that is in flight.

    async def run(self):
        for client in itertools.cycle(self._clients):
            self._sent_at = time.monotonic()
            outcome = await client.request()
            now = time.monotonic()
            seconds = now - self._sent_at if outcome == "ok" else REQUEST_TIMEOUT
            self._sent_at = math.inf
            if seconds > AT_ONCE:
                self._slow.append((now, seconds))
            await asyncio.sleep(0.08)

    def delay(self, since):
        """The longest that an answer has taken since then."""
        ended = (seconds for at, seconds in self._slow if at >= since)
        return max(0.0, time.monotonic() - self._sent_at, *ended)
