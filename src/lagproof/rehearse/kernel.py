"""The nftables data plane of a rehearsal: a table for each node, in the sandbox's own network."""

import os
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass

from lagproof.load.flows import EVENT_GROUPS
from lagproof.load.protocol import Backend
from lagproof.proxy import Nftables, find_nft
from lagproof.rehearse.plan import Plan
from lagproof.sandbox import NamespaceSandbox, Sandbox, SandboxError

_WITHOUT = "or leave out --dataplane nftables."


@dataclass(frozen=True)
class Kernel:
    tables: dict[str, Nftables]  # By node.
    # The nodes share one network, so the Service has another address on each.
    entrances: list[Backend]
    events: socket.socket  # Conntrack events, which tell the pod that each new connection went to.


@asynccontextmanager
async def kernel_rules(sandbox: Sandbox, plan: Plan, nodes: Sequence[str]) -> AsyncIterator[Kernel]:
    """Sets up each node's nftables table. The tables disappear with the sandbox's network."""
    if not isinstance(sandbox, NamespaceSandbox):
        raise SandboxError(
            f"The {sandbox.kind} sandbox has no network of its own in which to write rules. Give "
            f"--sandbox namespaces, {_WITHOUT}"
        )
    if not (program := find_nft()):
        raise SandboxError(f"There is no `nft` here. Install nftables, {_WITHOUT}")

    async def nft(arguments: Sequence[str], script: str) -> tuple[int, str, str]:
        output = bytearray()
        with open(os.memfd_create("rules"), "w+b", buffering=0) as rules:  # noqa: ASYNC230
            os.pwrite(rules.fileno(), script.encode(), 0)
            process = await sandbox.start_admin([program, *arguments], rules, output.extend)
        status, text = await process.wait(), output.decode(errors="replace")
        if status and script:  # A node would retry the write, but that would spoil a run's timing.
            reason = text.partition("\n")[0]
            raise SandboxError(f"nft failed ({reason}). Load the nf_tables modules, {_WITHOUT}")
        return status, text, text

    with ExitStack() as sockets:
        events = sockets.enter_context(await sandbox.netfilter_socket())
        events.bind((0, EVENT_GROUPS))
        tables, entrances = {}, []
        for number, node in enumerate(nodes):
            entrance = Backend("", f"10.96.0.{10 + number}", plan.port.port, node)
            entrances.append(entrance)
            tables[node] = Nftables(
                sockets.enter_context(await sandbox.netfilter_socket()),
                nft,
                table=f"lagproof-{node}",
                addresses={plan.service.metadata.key: entrance.host},
                node_ports=False,
            )
        yield Kernel(tables, entrances, events)
