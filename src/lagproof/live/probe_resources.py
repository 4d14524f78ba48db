"""What `measure` sets up: a Service, its responders, and a prober on each of a sample of nodes."""

import asyncio
import random
from dataclasses import dataclass

import msgspec

from lagproof.controllers.placement import may_start
from lagproof.kube import Client, DaemonSet, EndpointSlice, Forbidden, Node, Pod, PodSpec, Service
from lagproof.kube.meta import Json, find_condition
from lagproof.live import owned_resources, programs
from lagproof.live.access import Need, require
from lagproof.live.errors import Refused
from lagproof.live.owned_resources import OwnedResources
from lagproof.live.templates import CONTAINER, PodStyle, merged

SERVICE = "lagproof-measure"  # Fixed, so that a route to it can be made beforehand.
ROUTED = {"lagproof/routed": "true"}  # The label that puts a responder in the Service.
PORT = 80
URL_RATE = 20
_LISTEN = 8080
_ATTEMPTS = 20
_RATE_EACH, _RATE_IN_ALL = 100, 1000  # Connections a second. One responder may get them all.


@dataclass(frozen=True, kw_only=True)
class MeasureOptions:
    namespace: str | None = None  # None makes one.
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
        return min(_RATE_EACH, _RATE_IN_ALL / len(self.nodes))

    @property
    def limit(self) -> int:
        """Seconds that a run can take: three steps to begin, and at most two for each round."""
        return round(self.options.timeout * (3 + 2 * self.options.rounds))

    def responder(self, number: int) -> str:
        return f"{self.name}-responder-{number}"

    def steps(self) -> list[str]:
        options = self.options
        place = f"use namespace {options.namespace}"
        return [
            place if options.namespace else f"create namespace {self.name}",
            f"create there Service {SERVICE}, {options.rounds + 1} responder pods, a DaemonSet of "
            f"probers on {len(self.nodes)} of {self.cluster_nodes} nodes (image "
            f"{options.style.image}), two ConfigMaps, and a Job with no pods that owns them all",
            f"open {self.rate:.3g} connections a second from each prober to that Service",
            *([f"send {URL_RATE} requests a second from here to --url"] if options.url else []),
            f"delete {options.rounds} of the responders, one at a time",
            f"remove all that it created, after {self.limit} s at the latest",
        ]


def needs(namespace: str, *, own_namespace: bool) -> list[Need]:
    return [
        Need(Node, "list"),
        *owned_resources.needs(namespace, own_namespace=own_namespace),
        *programs.needs(namespace),
        Need(Service, "create", namespace),
        Need(DaemonSet, "create", namespace),
        Need(Pod, "create patch delete list watch", namespace),
        Need(EndpointSlice, "list watch", namespace),
    ]


async def plan(client: Client, options: MeasureOptions) -> ProbeResources:
    """Changes nothing. Raises `Refused`."""
    name = owned_resources.new_name("measure")
    wanted = needs(options.namespace or name, own_namespace=not options.namespace)
    await require(client, wanted, "docs/measure.md")
    return ProbeResources(name, options, *await sample(client, options.style, options.nodes))


async def sample(client: Client, style: PodStyle, most: int) -> tuple[list[str], int]:
    """Some of the nodes that can run a prober, and how many nodes there are in all."""
    try:
        pod = msgspec.convert(style.template({})["spec"], PodSpec)
    except msgspec.ValidationError as error:
        raise Refused(f"--pod-template: its spec is not a pod's: {error}.") from None
    fit, count = [], 0
    async for page in client.pages(Node):
        count += len(page.raw)
        fit += [node.metadata.name for node in page.items if _works(node) and may_start(pod, node)]
    if not fit:
        raise Refused(
            f"Nothing was changed: none of the {count} nodes is a ready Linux node that takes "
            "lagproof's pods. Give tolerations or another nodeSelector with --pod-template."
        )
    return sorted(random.sample(fit, min(most, len(fit)))), count


def _works(node: Node) -> bool:
    ready = find_condition(node.status.conditions, "Ready")
    return ready is not None and ready.status == "True" and not node.spec.unschedulable


async def build(made: OwnedResources, stage: ProbeResources) -> Service:
    """All responders start now, outside the Service, so that no start disturbs a round."""
    spec = {
        "selector": made.labels("responder") | ROUTED,
        "ports": [{"name": "http", "port": PORT, "targetPort": _LISTEN}],
    }
    service = await made.create(Service, "service", {"metadata": {"name": SERVICE}, "spec": spec})
    settings = {"run": stage.name, "host": service.spec.cluster_ip, "port": PORT}
    listen = [None, _LISTEN]  # On every address.
    probing, responding = await asyncio.gather(
        programs.install(made, "prober", settings | {"rate": stage.rate}, limit=stage.limit),
        programs.install(made, "responder", settings | {"listen": listen}, limit=stage.limit),
    )
    for number in range(stage.options.rounds + 1):
        template = made.template("responder", responding, _responder(stage, number))
        await _create_pod(made, merged(template, {"metadata": {"name": stage.responder(number)}}))
    daemons = {
        "selector": {"matchLabels": made.labels("prober")},
        "template": _confined(made.template("prober", probing), stage.nodes),
    }
    await made.create(DaemonSet, "prober", {"spec": daemons})
    return service


async def _create_pod(made: OwnedResources, pod: Json) -> None:
    """A new namespace refuses pods until a controller has given it its service account."""
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            await made.create(Pod, "responder", pod)
            return
        except Forbidden as error:
            if not attempts_left or 'serviceaccount "default" not found' not in error.message:
                raise
        await asyncio.sleep(0.5)


def _responder(stage: ProbeResources, number: int) -> Json:
    container = {
        "name": CONTAINER,
        "env": [{"name": "RESPONDER", "value": str(number)}],
        "ports": [{"name": "http", "containerPort": _LISTEN}],
        # Only a startup probe: one that failed later would change the routes.
        "startupProbe": {
            "tcpSocket": {"port": _LISTEN},
            "periodSeconds": 1,
            "failureThreshold": stage.limit,
        },
    }
    spec = {"restartPolicy": "Never", "terminationGracePeriodSeconds": stage.limit}
    return {"spec": spec | {"containers": [container]}}


def _confined(template: Json, nodes: list[str]) -> Json:
    """The nodes meet any terms of the user's already. Left in, those would widen the sample."""

    def required(value: Json | None) -> Json:
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": value}}
        return {"spec": {"affinity": affinity}}

    terms = [  # A field's requirement takes only one value.
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        for node in nodes
    ]
    return dict(merged(merged(template, required(None)), required({"nodeSelectorTerms": terms})))
