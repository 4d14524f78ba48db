"""What `measure` sets up: a Service, its responders, and a prober on each of a sample of nodes."""

import asyncio
import random
from dataclasses import dataclass

import msgspec

from lagproof.controllers.placement import may_start
from lagproof.kube import Client, DaemonSet, EndpointSlice, Forbidden, Node, Pod, PodSpec, Service
from lagproof.kube.meta import Json, find_condition
from lagproof.live import owned_resources, programs
from lagproof.live.access import Permission, require
from lagproof.live.errors import Refused
from lagproof.live.owned_resources import OwnedResources
from lagproof.live.templates import CONTAINER, PodStyle, merged

SERVICE = "lagproof-measure"  # A fixed name, so that an Ingress for it can be created beforehand.
ROUTED = {"lagproof/routed": "true"}  # The label that puts a responder in the Service.
PORT = 80
URL_RATE = 20
_TARGET_PORT = 8080
_ATTEMPTS = 20
_RATE_PER_PROBER, _TOTAL_RATE = 100, 1000  # Connections a second. One responder may get them all.


@dataclass(frozen=True, kw_only=True)
class MeasureOptions:
    namespace: str | None = None  # If None, a new namespace is created.
    style: PodStyle
    url: str | None = None
    nodes: int = 25
    rounds: int = 6
    timeout: float = 120  # For each step.


@dataclass(frozen=True)
class ProbeResources:
    name: str
    options: MeasureOptions
    nodes: list[str]
    cluster_nodes: int

    @property
    def rate(self) -> float:
        return min(_RATE_PER_PROBER, _TOTAL_RATE / len(self.nodes))

    @property
    def limit(self) -> int:
        """The longest a run can take, in seconds: three steps to start, and two for each round."""
        return round(self.options.timeout * (3 + 2 * self.options.rounds))

    def responder(self, number: int) -> str:
        return f"{self.name}-responder-{number}"

    def steps(self) -> list[str]:
        options = self.options
        namespace = f"use namespace {options.namespace}"
        return [
            namespace if options.namespace else f"create namespace {self.name}",
            f"create there Service {SERVICE}, {options.rounds + 1} responder pods, a DaemonSet of "
            f"probers on {len(self.nodes)} of {self.cluster_nodes} nodes (image "
            f"{options.style.image}), two ConfigMaps, and a Job with no pods that owns them all",
            f"open {self.rate:.3g} connections a second from each prober to that Service",
            *([f"send {URL_RATE} requests a second from here to --url"] if options.url else []),
            f"delete {options.rounds} of the responders, one at a time",
            f"remove all that it created, after {self.limit} s at the latest",
        ]


def needs(namespace: str, *, own_namespace: bool) -> list[Permission]:
    return [
        Permission(Node, "list"),
        *owned_resources.needs(namespace, own_namespace=own_namespace),
        *programs.needs(namespace),
        Permission(Service, "create", namespace),
        Permission(DaemonSet, "create", namespace),
        Permission(Pod, "create patch delete list watch", namespace),
        Permission(EndpointSlice, "list watch", namespace),
    ]


async def plan(client: Client, options: MeasureOptions) -> ProbeResources:
    """Checks permissions and samples the nodes, without changing anything. Raises `Refused`."""
    name = owned_resources.new_name("measure")
    wanted = needs(options.namespace or name, own_namespace=not options.namespace)
    await require(client, wanted, "docs/measure.md")
    return ProbeResources(name, options, *await sample(client, options.style, options.nodes))


async def sample(client: Client, style: PodStyle, most: int) -> tuple[list[str], int]:
    """A random sample of the nodes that can run a prober, and the cluster's node count."""
    try:
        pod = msgspec.convert(style.template({})["spec"], PodSpec)
    except msgspec.ValidationError as error:
        raise Refused(f"--pod-template: it is not a valid pod spec: {error}.") from None
    eligible, count = [], 0
    async for page in client.pages(Node):
        count += len(page.raw)
        nodes = filter(_is_schedulable, page.items)
        eligible += [node.metadata.name for node in nodes if may_start(pod, node)]
    if not eligible:
        raise Refused(
            f"Nothing was changed: none of the {count} nodes is a ready Linux node that can run "
            "lagproof's pods. Give tolerations or another nodeSelector with --pod-template."
        )
    return sorted(random.sample(eligible, min(most, len(eligible)))), count


def _is_schedulable(node: Node) -> bool:
    ready = find_condition(node.status.conditions, "Ready")
    return ready is not None and ready.status == "True" and not node.spec.unschedulable


async def build(owned: OwnedResources, resources: ProbeResources) -> Service:
    """Creates everything. All responders start now, unrouted, so no start disturbs a round."""
    spec = {
        "selector": owned.labels("responder") | ROUTED,
        "ports": [{"name": "http", "port": PORT, "targetPort": _TARGET_PORT}],
    }
    service = await owned.create(Service, "service", {"metadata": {"name": SERVICE}, "spec": spec})
    settings = {"run": resources.name, "host": service.spec.cluster_ip, "port": PORT}
    settings["service"] = f"{SERVICE}.{owned.namespace}.svc"
    settings |= {"rate": resources.rate, "listen": [None, _TARGET_PORT]}  # On every address.
    probing = await programs.install(owned, "prober", settings, limit=resources.limit)
    responding = await programs.install(owned, "responder", settings, limit=resources.limit)
    for number in range(resources.options.rounds + 1):
        pod = owned.template("responder", responding, _responder(resources, number))
        await _create_pod(owned, pod)
    daemon_set = {
        "selector": {"matchLabels": owned.labels("prober")},
        "template": _restricted_to(owned.template("prober", probing), resources.nodes),
    }
    await owned.create(DaemonSet, "prober", {"spec": daemon_set})
    return service


async def _create_pod(owned: OwnedResources, pod: Json) -> None:
    """Retries, since a new namespace rejects pods until its default ServiceAccount exists."""
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            await owned.create(Pod, "responder", pod)
            return
        except Forbidden as error:
            if not attempts_left or 'serviceaccount "default" not found' not in error.message:
                raise
        await asyncio.sleep(0.5)


def _responder(resources: ProbeResources, number: int) -> Json:
    container = {
        "name": CONTAINER,
        "env": [{"name": "RESPONDER", "value": str(number)}],
        "ports": [{"name": "http", "containerPort": _TARGET_PORT}],
        # No readiness probe, since one that failed later would change the routes.
        "startupProbe": {
            "tcpSocket": {"port": _TARGET_PORT},
            "periodSeconds": 1,
            "failureThreshold": resources.limit,
        },
    }
    spec = {"restartPolicy": "Never", "terminationGracePeriodSeconds": resources.limit}
    metadata = {"name": resources.responder(number)}
    return {"metadata": metadata, "spec": spec | {"containers": [container]}}


def _restricted_to(template: Json, nodes: list[str]) -> Json:
    """Replaces the template's required node affinity with exactly these nodes.

    They already satisfy the user's terms. Terms are ORed, so keeping those would widen the sample.
    """

    def required(value: Json | None) -> Json:
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": value}}
        return {"spec": {"affinity": affinity}}

    terms = [  # matchFields takes only one value.
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        for node in nodes
    ]
    return dict(merged(merged(template, required(None)), required({"nodeSelectorTerms": terms})))
