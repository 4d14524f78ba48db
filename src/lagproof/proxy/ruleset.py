"""The contents of the nftables table, and the scripts that change them. No I/O.

An endpoint is an element of a map, not a chain: `nft` reads every chain and set before it does
anything, so their number must not grow with the Services. Services with the same number of
endpoints share the chain that picks one. Only session affinity needs its own chains and sets.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lagproof.proxy.table import Frontend, Route

PROTOCOLS = ("TCP", "UDP")

# How a connection enters a Service. The last two are a node port with externalTrafficPolicy Local,
# reached from inside and from outside the cluster.
CLUSTER_IP, NODE_PORT, FROM_INSIDE, FROM_OUTSIDE = _ENTRIES = (
    "cluster-ip",
    "node-port",
    "inside-port",
    "outside-port",
)

_MASQUERADE = "meta mark set meta mark | 0x4000"  # kube-proxy's bit, which network plugins avoid.

Address = tuple[str, int]


class Match(NamedTuple):
    """The destination of the connections that a rule matches."""

    entry: str
    protocol: str
    ip: str  # Empty for a node port.
    port: int


class Target(NamedTuple):
    """Where the matched connections are sent."""

    frontend: Frontend
    addresses: tuple[Address, ...]
    otherwise: str  # The verdict if there is no address.
    affinity: int
    hairpins: frozenset[str]
    serving: frozenset[Address]


class Block(NamedTuple):
    kind: str  # "chain", "map" or "set".
    name: str
    body: str


class Element(NamedTuple):
    within: str
    key: str
    value: str = ""

    def __str__(self) -> str:
        """As `nft -n` lists it."""
        return f"{self.key} : {self.value}" if self.value else self.key


NftObject = Block | Element


class Difference(NamedTuple):
    added: list[NftObject]
    removed: list[NftObject]
    matches: set[Match]


class Ruleset:
    def __init__(self, table: str, cluster_cidr: str) -> None:
        self._table = f"ip {table}"
        self._cidr = cluster_cidr
        self._matches: dict[Frontend, list[Match]] = {}
        # Two Services can have the same address and port while a watch is behind.
        self._candidates: dict[Match, dict[Frontend, Target]] = {}
        self.objects: Counter[NftObject] = Counter(self._base_objects())  # With reference counts.

    def matches(self) -> Iterable[Match]:
        return self._candidates.keys()

    def target(self, match: Match) -> Target | None:
        candidates = self._candidates.get(match)
        return candidates[min(candidates)] if candidates else None

    def update(self, changes: Iterable[tuple[Frontend, Route | None]]) -> Difference:
        before: dict[Match, Target | None] = {}
        for frontend, route in changes:
            targets = dict(_targets(frontend, route)) if route else {}
            for match in {*self._matches.pop(frontend, ()), *targets}:
                before.setdefault(match, self.target(match))
                candidates = self._candidates.setdefault(match, {})
                candidates.pop(frontend, None)
                if match in targets:
                    candidates[frontend] = targets[match]
                if not candidates:
                    del self._candidates[match]
            if targets:
                self._matches[frontend] = list(targets)
        change: Counter[NftObject] = Counter()
        for match, old in before.items():
            change.subtract(self._objects(match, old))
            change.update(self._objects(match, self.target(match)))
        difference = Difference([], [], {d for d, old in before.items() if old != self.target(d)})
        for obj, count in change.items():
            if count and obj not in self.objects:
                difference.added.append(obj)
            self.objects[obj] += count
            if not self.objects[obj]:
                del self.objects[obj]
                difference.removed.append(obj)
        return difference

    def removal(self) -> str:
        # Adding first makes it succeed when there is no table.
        return f"add table {self._table}\ndelete table {self._table}\n"

    def rebuild(self, remembered: Iterable[Element] = ()) -> str:
        added = self.script([*self.objects, *remembered], [])
        return f"{self.removal()}add table {self._table}\n{added}"

    def script(self, added: list[NftObject], removed: list[NftObject]) -> str:
        """An `nft` script, ordered so that no command refers to an object that does not exist."""
        table = self._table
        new = [obj for obj in added if isinstance(obj, Block)]
        old = sorted(obj for obj in removed if isinstance(obj, Block))  # Chains first.
        chains = [block for block in new if block.kind == "chain"]
        lines = [
            f"delete element {table} {name} {{ {', '.join(e.key for e in elements)} }}"
            for name, elements in grouped(removed).items()
        ]
        lines += (f"delete {block.kind} {table} {block.name}" for block in old)
        lines += (f"add {b.kind} {table} {b.name} {{ {b.body} }}" for b in new if b.kind != "chain")
        rules = []
        for chain in chains:
            hook, *own = chain.body.split("\n")
            lines.append(f"add chain {table} {chain.name} {hook}")
            rules += [f"add rule {table} {chain.name} {rule}" for rule in own]
        lines += rules
        lines += (
            f"add element {table} {name} {{ {', '.join(map(str, elements))} }}"
            for name, elements in grouped(added).items()
        )
        return "".join(f"{line}\n" for line in lines)

    def _base_objects(self) -> Iterator[NftObject]:
        for entry in _ENTRIES:
            for protocol in PROTOCOLS:
                vmap, key = _verdict_map(entry, protocol)
                yield Block("map", vmap, f"typeof {key} : verdict;")
                # A map for each protocol: nft 1.0.6 cannot add a rule for one typed `th dport`.
                value = f"ip daddr . {protocol.lower()} dport"
                types = f"typeof {key} . numgen random mod 1 : {value};"
                yield Block("map", f"{vmap}-endpoints", types)
        yield Block("set", "hairpins", "type ipv4_addr . ipv4_addr;")

        def enter(entry: str, condition: str = "") -> list[str]:
            vmaps = (_verdict_map(entry, protocol) for protocol in PROTOCOLS)
            return [f"{condition} {key} vmap @{vmap}" for vmap, key in vmaps]

        # Only a connection's first packet passes a nat chain, so established ones are never
        # refused.
        for hook in ("prerouting", "output"):
            yield _chain(hook, ["jump services"], f"hook {hook} priority -100")
        to_node = "ip daddr != 127.0.0.0/8 fib daddr type local goto node-ports"
        yield _chain("services", [*enter(CLUSTER_IP), to_node])
        yield _chain(
            "node-ports",
            [
                *enter(NODE_PORT),
                *enter(FROM_INSIDE, "fib saddr type local"),
                *(enter(FROM_INSIDE, f"ip saddr {self._cidr}") if self._cidr else ()),
                *enter(FROM_OUTSIDE),
            ],
        )
        # A reset, since the kernel limits the rate of ICMP errors.
        yield _chain("refuse", ["meta l4proto tcp reject with tcp reset", "reject"])
        yield _chain(
            "postrouting",
            [
                f"ct status dnat ip saddr . ip daddr @hairpins {_MASQUERADE}",
                "meta mark & 0x4000 != 0 meta mark set meta mark ^ 0x4000 masquerade fully-random",
            ],
            "hook postrouting priority 100",
        )

    def _objects(self, match: Match, target: Target | None) -> Iterator[NftObject]:
        if target is None:
            return
        vmap, selector = _verdict_map(match.entry, match.protocol)
        key = f"{match.ip} . {match.port}" if match.ip else str(match.port)
        if not target.addresses:
            yield Element(vmap, key, target.otherwise)
            return
        count = len(target.addresses)
        for index, (ip, port) in enumerate(target.addresses):
            yield Element(f"{vmap}-endpoints", f"{key} . {index}", f"{ip} . {port}")
            if ip in target.hairpins:
                yield Element("hairpins", f"{ip} . {ip}")
        name, rules = f"{vmap}-pick-{count}", self._masquerading(match.entry)
        if target.affinity:
            yield from (sets := [_affinity_set(target, to) for to in target.addresses])
            rules += _affinity_rules(match.protocol, target.addresses, sets)
            name = f"{vmap}-sticky-{_digest(rules)}"
        # With affinity, this is reached only if a set of clients is full.
        rules.append(f"dnat ip to {selector} . numgen random mod {count} map @{vmap}-endpoints")
        yield _chain(name, rules)
        yield Element(vmap, key, f"goto {name}")

    def _masquerading(self, entry: str) -> list[str]:
        """The rules that masquerade a client whose replies might not return through this node."""
        if entry == CLUSTER_IP and self._cidr:
            return [f"ip saddr != {self._cidr} {_MASQUERADE}"]
        if entry == FROM_INSIDE:
            return [f"fib saddr type local {_MASQUERADE}"]
        return [_MASQUERADE] if entry == NODE_PORT else []


def grouped(objects: Iterable[NftObject]) -> dict[str, list[Element]]:
    """The elements among the objects, grouped by their set or map."""
    groups = defaultdict(list)
    for obj in objects:
        if isinstance(obj, Element):
            groups[obj.within].append(obj)
    return groups


def is_affinity_set(name: str) -> bool:
    """Whether it is a session affinity set, whose elements the kernel adds."""
    return name.startswith("clients-")


def _targets(frontend: Frontend, route: Route) -> Iterator[tuple[Match, Target]]:
    if frontend.protocol not in PROTOCOLS or not route.address:
        return
    entries = {CLUSTER_IP: route.internal}
    if route.node_port and route.external_local:
        entries |= {FROM_INSIDE: route.anywhere, FROM_OUTSIDE: route.local}
    elif route.node_port:
        entries[NODE_PORT] = route.anywhere
    # If only other nodes have endpoints, drop rather than refuse: a retry may reach such a node.
    otherwise = "drop" if route.anywhere else "goto refuse"
    serving = frozenset((to.ip, to.port) for to in route.serving)
    for entry, destinations in entries.items():
        at = (route.address, frontend.port) if entry == CLUSTER_IP else ("", route.node_port)
        addresses = tuple(dict.fromkeys((to.ip, to.port) for to in destinations))
        target = Target(frontend, addresses, otherwise, route.affinity, route.hairpins, serving)
        yield Match(entry, frontend.protocol, *at), target


def _verdict_map(entry: str, protocol: str) -> tuple[str, str]:
    """The name of a verdict map, and what it is looked up by."""
    port = f"{protocol.lower()} dport"
    return f"{entry}-{protocol.lower()}", f"ip daddr . {port}" if entry == CLUSTER_IP else port


def _chain(name: str, rules: list[str], hook: str = "") -> Block:
    return Block("chain", name, "\n".join([f"{{ type nat {hook}; }}" if hook else "", *rules]))


def _affinity_set(target: Target, address: Address) -> Block:
    """The set of clients that have affinity to one endpoint. It is removed with the endpoint."""
    name = f"clients-{_digest((*target.frontend, address, target.affinity))}"
    body = f"type ipv4_addr; flags dynamic,timeout; size 65535; timeout {target.affinity}s;"
    return Block("set", name, body)


def _affinity_rules(protocol: str, addresses: tuple[Address, ...], sets: list[Block]) -> list[str]:
    known, new = [], []
    for index, ((ip, port), clients) in enumerate(zip(addresses, sets, strict=True)):
        l4 = f"meta l4proto {protocol.lower()}"
        send = f"update @{clients.name} {{ ip saddr }} dnat to {ip}:{port}"
        known.append(f"{l4} ip saddr @{clients.name} {send}")
        new.append(f"{l4} numgen random mod {len(addresses) - index} == 0 {send}")
    return known + new


def _digest(value: object) -> str:
    """A name that holds none of a user's text."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]
