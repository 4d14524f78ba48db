"""Reads the nftables table back from the kernel."""

import re
from collections import defaultdict

from lagproof.proxy.netlink import DUMP, Netlink, attribute
from lagproof.proxy.ruleset import Element, is_affinity_set

# From linux/netfilter/nf_tables.h: the message types, and the attributes that are compared.
_TABLES, _CHAINS, _RULES, _SETS = (10 << 8 | number for number in (1, 4, 7, 10))
_TABLE_NAME = 1  # In all four.
_TABLE_FLAGS = 2
_CHAIN_NAME, _CHAIN_FIELDS = 3, (2, 4, 5, 7)  # Handle, hook, policy and type.
_RULE_CHAIN, _RULE_EXPRESSIONS = 2, 4
_SET_NAME, _SET_FLAGS, _SET_FIELDS = 2, 3, (3, 11, 16)  # Flags, timeout and handle.
_ANONYMOUS, _MAP = 0x1, 0x8

_BLOCK = re.compile(r"^\t(?:set|map) (\S+) \{\n(.*?)^\t\}\n", re.MULTILINE | re.DOTALL)
_CLIENT = re.compile(r"([0-9.]+) .*?(expires [0-9dhms]+)")

Definitions = dict[str, list[bytes]]
Elements = dict[str, set[str]]


def definitions(netlink: Netlink, table: str) -> Definitions:
    """The definitions of the table and its chains, sets and maps, without elements.

    Keys are such as "chain services". Values are the kernel's raw bytes, useful only for
    comparison. `nft` is not used: 1.0.6 reads every element to list one chain, and each version
    prints rules differently.
    """
    name = table.encode() + b"\0"

    def dump(kind: int) -> list[dict[int, bytes]]:
        answers = netlink.query(kind, attribute(_TABLE_NAME, name), DUMP)
        return [each for each in answers if each[_TABLE_NAME] == name]

    def title(kind: str, name: bytes) -> str:
        return f"{kind} {name[:-1].decode(errors='replace')}"

    found: Definitions = defaultdict(list)
    for each in dump(_TABLES):
        found[f"table {table}"].append(each[_TABLE_FLAGS])
    for each in dump(_CHAINS):
        found[title("chain", each[_CHAIN_NAME])] += (each.get(n, b"") for n in _CHAIN_FIELDS)
    for each in dump(_RULES):
        found[title("chain", each[_RULE_CHAIN])].append(each.get(_RULE_EXPRESSIONS, b""))
    try:
        sets = dump(_SETS)
    except FileNotFoundError:  # There is no such table.
        sets = []
    for each in sets:
        if not (flags := int.from_bytes(each.get(_SET_FLAGS, b""))) & _ANONYMOUS:
            kind = "map" if flags & _MAP else "set"
            found[title(kind, each[_SET_NAME])] += (each.get(n, b"") for n in _SET_FIELDS)
    return dict(found)


def elements(text: str) -> Elements:
    """The elements of each set and map, parsed from the output of `nft -n list table`."""
    listed = {name: body.partition("elements = {")[2] for name, body in _BLOCK.findall(text)}
    return {
        name: {each.strip() for each in body.rpartition("}")[0].split(",")}
        for name, body in listed.items()
        if body
    }


def clients(found: Elements) -> list[Element]:
    """The clients in the session affinity sets, as elements that can be added again."""
    return [
        Element(name, " ".join(client.groups()))
        for name, listed in found.items()
        if is_affinity_set(name)
        for client in filter(None, map(_CLIENT.match, listed))
    ]
