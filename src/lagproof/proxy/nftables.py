"""The data plane that keeps one nftables table."""

import asyncio
import os
import re
import shutil
import socket
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from ipaddress import IPv4Network

from lagproof.kube import Key
from lagproof.proxy import conntrack, listing
from lagproof.proxy.netlink import Netlink
from lagproof.proxy.ruleset import (
    FROM_INSIDE,
    FROM_OUTSIDE,
    NODE_PORT,
    Address,
    Block,
    Match,
    NftObject,
    Ruleset,
    grouped,
    is_affinity_set,
)
from lagproof.proxy.sync import DataplaneError
from lagproof.proxy.table import Frontend, Route, is_ipv4
from lagproof.proxy.tracker import Changes

# Runs `nft` with these arguments and this input. Gives its exit status, output and errors.
Nft = Callable[[Sequence[str], str], Awaitable[tuple[int, str, str]]]

_TIMEOUT = 120  # Seconds.


def find_nft() -> str | None:
    """The path of `nft`. An unprivileged user's PATH often lacks the sbin folders."""
    return shutil.which("nft") or shutil.which("nft", path="/usr/sbin:/sbin")


async def run_nft(arguments: Sequence[str], script: str) -> tuple[int, str, str]:
    """Run `nft` in this process's network namespace."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        find_nft() or "nft",
        *arguments,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env=os.environ | {"LC_ALL": "C"},
        process_group=0,  # So that Ctrl-C reaches only lagproof, which then stops nft.
    )
    try:
        async with asyncio.timeout(_TIMEOUT):
            output, errors = await process.communicate(script.encode())
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
        status = await process.wait()
    return status, output.decode(errors="replace"), errors.decode(errors="replace")


class Nftables:
    """Writes rules with `nft`, and reads them over `netfilter`, a `netfilter_socket()`.

    `addresses` replaces the cluster IPs of Services, and is read whenever a Service changes. Tables
    that share a network namespace need it, and must turn `node_ports` off.
    """

    def __init__(
        self,
        netfilter: socket.socket,
        nft: Nft = run_nft,
        *,
        table: str = "lagproof",
        cluster_cidr: str = "",
        addresses: Mapping[Key, str] | None = None,
        node_ports: bool = True,
    ) -> None:
        if not re.fullmatch(r"[A-Za-z][\w.-]{0,200}", table, re.ASCII):
            raise ValueError(f"{table!r} cannot name a table")
        self._netlink = Netlink(netfilter)
        self._nft = nft
        self._table = table
        self._addresses = addresses
        self._node_ports = node_ports
        self._rules = Ruleset(table, str(IPv4Network(cluster_cidr)) if cluster_cidr else "")
        self._tried = False
        self._written = False  # Whether the last write is known to have succeeded.
        self._verified_at: int | None = None  # An nftables generation with a correct table.
        # The kernel's definition of each chain and set, read just after it was written.
        self._definitions: dict[str, list[bytes] | None] = {}
        self._unread: list[str] = []
        self._unread_at = 0
        self._to_clear: set[Match] = set()

    async def write(self, changes: Changes) -> bool:
        added, removed, matches = self._rules.update(map(self._with_address, changes.items()))
        self._to_clear |= matches
        with _as_dataplane_error():
            if not self._written:
                await self._rebuild(await self._list())
                return True
            if added or removed:
                await self._commit(self._rules.script(added, removed), added)
                for key in _block_keys(removed):
                    self._definitions.pop(key, None)
        return False

    async def settle(self) -> int:
        cleared = 0
        with _as_dataplane_error():
            await self._record_definitions()
            for protocol, allowed in self._allowed().items():
                cleared += await asyncio.to_thread(
                    conntrack.clear, self._netlink, protocol, allowed
                )
            self._to_clear = set()
        return cleared

    async def repair(self) -> str:
        if not self._written:  # A sync is due, and will write everything.
            return ""
        with _as_dataplane_error():
            generation = self._netlink.generation()
            if generation == self._verified_at and None not in self._definitions.values():
                return ""
            found = await self._list()
            damage = self._damage(await self._read_definitions(), found)
            if damage or None in self._definitions.values():
                await self._rebuild(found)
                await self._record_definitions()
            else:
                self._verified_at = generation
        return damage

    async def remove(self) -> None:
        """Delete the table, unless this proxy never wrote: an earlier one's rules may be in use."""
        if self._tried:
            self._written = False
            with _as_dataplane_error():
                await self._run(self._rules.removal())

    def _with_address(self, change: tuple[Frontend, Route | None]) -> tuple[Frontend, Route | None]:
        frontend, route = change
        if route and self._addresses is not None:
            address = self._addresses.get(frontend.service, route.address)
            if address and not is_ipv4(address):
                raise ValueError(f"{address!r} is no IPv4 address")
            route = route._replace(address=address)
        if route and not self._node_ports:
            route = route._replace(node_port=0)
        return frontend, route

    async def _rebuild(self, found: listing.Elements) -> None:
        keys = set(_block_keys(self._rules.objects))
        clients = [e for e in listing.clients(found) if f"set {e.within}" in keys]
        self._definitions = {}
        self._to_clear.update(self._rules.matches())
        if clients:
            with suppress(DataplaneError):  # Unusable affinity entries must not block the rules.
                await self._commit(self._rules.rebuild(clients), self._rules.objects, full=True)
                return
        await self._commit(self._rules.rebuild(), self._rules.objects, full=True)

    async def _commit(self, script: str, new: Iterable[NftObject], *, full: bool = False) -> None:
        self._tried, self._written = True, False
        before = self._netlink.generation()
        await self._run(script)
        self._written = True
        self._unread = [*([f"table {self._table}"] if full else ()), *_block_keys(new)]
        self._unread_at = before + 1
        self._definitions |= dict.fromkeys(self._unread)
        # If another transaction came in between, the generation has moved past this value, so the
        # next check reads the table.
        self._verified_at = before + 1 if full or before == self._verified_at else None

    async def _record_definitions(self) -> None:
        """Record what was just written. If another transaction intervened, a check rewrites it."""
        if unread := self._unread:
            self._unread, found = [], await self._read_definitions()
            if self._netlink.generation() == self._unread_at:
                self._definitions |= {key: found.get(key) for key in unread}

    async def _read_definitions(self) -> listing.Definitions:
        return await asyncio.to_thread(listing.definitions, self._netlink, self._table)

    def _damage(self, definitions: listing.Definitions, elements: listing.Elements) -> str:
        for key, definition in self._definitions.items():
            if key not in definitions:
                return f"{key} was removed"
            if definition not in (None, definitions[key]):
                return f"{key} was changed"
        if unknown := definitions.keys() - self._definitions.keys():
            return f"{min(unknown)!r} was added"
        wanted = grouped(self._rules.objects)
        for name in sorted(wanted.keys() | elements.keys()):
            same = set(map(str, wanted.get(name, ()))) == elements.get(name, set())
            if not same and not is_affinity_set(name):
                return f"the elements of {name} were changed"
        return ""

    def _allowed(self) -> dict[str, dict[Address, frozenset[Address]]]:
        """By protocol, the endpoints to which flows for each changed `Match` may still lead."""
        allowed: dict[str, dict[Address, frozenset[Address]]] = defaultdict(dict)
        for match in self._to_clear:
            # A flow does not show which of a node port's maps it went through.
            entries = [match.entry] if match.ip else [NODE_PORT, FROM_INSIDE, FROM_OUTSIDE]
            targets = filter(None, (self._rules.target(match._replace(entry=e)) for e in entries))
            allowed[match.protocol][match.ip, match.port] = frozenset(
                address for target in targets for address in (*target.addresses, *target.serving)
            )
        return allowed

    async def _list(self) -> listing.Elements:
        """The table's elements. Empty if it cannot be listed: a rebuild fixes that, or raises."""
        status, output, _ = await self._nft(["-n", "list", "table", "ip", self._table], "")
        return {} if status else listing.elements(output)

    async def _run(self, script: str) -> None:
        status, _, errors = await self._nft(["-f", "-"], script)
        if status:
            reason = errors.strip().partition("\n")[0][:300] or f"exit status {status}"
            raise DataplaneError(f"nft: {reason}")


def _block_keys(objects: Iterable[NftObject]) -> Iterator[str]:
    return (f"{obj.kind} {obj.name}" for obj in objects if isinstance(obj, Block))


@contextmanager
def _as_dataplane_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataplaneError(str(error) or "the kernel did not answer in time") from error
