"""Gives each new pod a node: of those open to it, the one with the fewest pods."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from lagproof.kube import Client, Conflict, Node, NotFound, Pod
from lagproof.kube.scheduling import HOSTNAME, TopologySpreadConstraint
from lagproof.runtime import Informer


class Scheduler:
    """A pod that fits no node stays Pending, and is tried again whenever a pod changes.

    Each node is a topology domain of its own, whatever the key.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self.unschedulable: dict[str, str] = {}  # Why each Pending pod fits no node, by its name.

    async def run(self) -> None:
        pods, changed = Informer(self._client, Pod), asyncio.Event()
        pods.subscribe(lambda _: changed.set())
        async with pods.running():
            while True:
                await changed.wait()
                changed.clear()
                if all(pod.spec.node_name for pod in pods.store.objects()):
                    self.unschedulable = {}
                else:
                    await self._place_pending()

    async def _place_pending(self) -> None:
        # Not from a cache, which could lack the last binding, or a cordon that came just before.
        pods = [pod for pod in (await self._client.list(Pod)).items if not pod.terminal]
        nodes = (await self._client.list(Node)).items
        unschedulable = {}
        for pod in pods:
            if pod.spec.node_name or pod.metadata.terminating:
                continue
            why_not = {node.metadata.name: why_unfit(pod, node, nodes, pods) for node in nodes}
            if not (open_nodes := [name for name, why in why_not.items() if not why]):
                counts = Counter(why_not.values())
                unschedulable[pod.metadata.name] = ", ".join(
                    f"{count} {why}" for why, count in counts.items()
                )
                continue
            load = Counter(each.spec.node_name for each in pods if not each.metadata.terminating)
            name = min(open_nodes, key=load.__getitem__)
            with suppress(Conflict, NotFound):  # Bound or deleted since.
                await self._client.bind(pod, name)
                pod.spec.node_name = name
        self.unschedulable = unschedulable


def why_unfit(pod: Pod, node: Node, nodes: Sequence[Node], pods: Sequence[Pod]) -> str | None:
    name = node.metadata.name
    affinity = pod.spec.affinity.node_affinity if pod.spec.affinity else None
    required = affinity.required_during_scheduling_ignored_during_execution if affinity else None
    if required and not required.matches(name, node.metadata.labels):
        return "not allowed by its node affinity"
    if node.spec.unschedulable:
        return "cordoned"
    # A terminating pod keeps its ports and repels others until its containers have ended.
    for other in pods:
        if other.spec.node_name == name and (conflict := why_apart(pod, other)):
            return f"ruled out by {conflict}"
    if any(_too_skewed(pod, each, name, nodes, pods) for each in hard_spreads(pod)):
        return "ruled out by its topology spread"
    return None


def why_apart(pod: Pod, other: Pod) -> str | None:
    """What keeps two pods of one workload from sharing a node."""
    if shared := _host_ports(pod) & _host_ports(other):
        return f"host port {min(shared)[0]}"
    for owner, neighbour in ((pod, other), (other, pod)):
        for term in owner.spec.affinity.repelling if owner.spec.affinity else ():
            if term.selects(owner.metadata, neighbour.metadata):
                return f"pod anti-affinity on {term.topology_key}"
    return None


def hard_spreads(pod: Pod) -> list[TopologySpreadConstraint]:
    constraints = pod.spec.topology_spread_constraints
    return [each for each in constraints if each.when_unsatisfiable == "DoNotSchedule"]


def _host_ports(pod: Pod) -> set[tuple[int, str]]:
    spec = pod.spec
    return {
        (port.host_port or port.container_port, port.protocol)
        for container in (*spec.containers, *spec.sidecars)
        for port in container.ports
        if port.host_port or spec.host_network
    }


def _too_skewed(
    pod: Pod, spread: TopologySpreadConstraint, to: str, nodes: Sequence[Node], pods: Sequence[Pod]
) -> bool:
    # A cordoned node still counts as an empty domain. A zone is taken to have other nodes.
    counts_cordoned = spread.topology_key == HOSTNAME and spread.node_taints_policy != "Honor"
    domains = [n.metadata.name for n in nodes if counts_cordoned or not n.spec.unschedulable]
    counts = Counter(
        each.spec.node_name
        for each in pods
        if not each.metadata.terminating and spread.selects(pod.metadata, each.metadata)
    )
    fewest = min(counts[name] for name in domains) if len(nodes) >= spread.min_domains else 0
    added = 1 if spread.selects(pod.metadata, pod.metadata) else 0
    return counts[to] + added - fewest > spread.max_skew
