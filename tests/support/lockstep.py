"""Plays the same moves to our controllers and to kube-controller-manager, each on its own server.

After each move ours come to rest, and the two sides must arrive at the same state. So what a
controller does in answer to one move, and thereby the order of its steps, is compared too.
"""

import asyncio
import secrets
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from harness.api import Api, read_kubeconfig
from lagproof import controllers
from lagproof.kube import Client, Namespace, Node, ObjectMeta, Pod
from lagproof.runtime import Manager
from lagproof.testing.servers import add_service_account
from tests.support.kubelet import FakeKubelet

_HOLD = 1.5  # Kubernetes' Job controller gathers pod events for a second.
# Two sides that stay unchanged for this many snapshots really differ. That is 6 s on an idle
# machine. Snapshots are counted instead of seconds because a loaded machine slows them as it slows
# Kubernetes.
_MAX_UNCHANGED = 18
_MAX_UNCHANGED_FOR_TIMER = 50  # It outlasts a Job's first back-off.
_LONGEST_MOVE = 120  # Seconds. Only a controller that is never idle reaches this.


class Difference(AssertionError):
    """The sides did not agree. `ours` is the state that ours came to."""

    def __init__(self, message, ours):
        super().__init__(message)
        self.ours = ours


@dataclass
class Suite:
    """`observe(look)` returns a dict of all that should agree: no generated names, no times.

    Each of `controllers` is a name, or a function that registers one with a manager.
    """

    controllers: list
    observe: object
    scenarios: list = field(default_factory=list)

    def scenario(self, script):
        self.scenarios.append(script)
        return script


@dataclass
class Side:
    api: Api
    kubelet: FakeKubelet


class Snapshot:
    """One reading of a side's objects. Each list is read once, since requests are the main cost."""

    def __init__(self, api):
        self._api, self._lists = api, {}

    async def list(self, kind, fields=""):
        if (kind, fields) not in self._lists:
            self._lists[kind, fields] = await self._api.list(kind, fields=fields)
        return self._lists[kind, fields]


def image(pod):
    return pod.spec.containers[0].image


def pod_state(pod):
    if pod.metadata.terminating:
        return "ended" if pod.terminal else "terminating"
    if pod.terminal:
        return pod.status.phase.lower()
    if pod.status.phase == "Pending":
        return "new"
    return "ready" if pod.ready else "started"


def status_of(obj, *, without=()):
    """A status with no zeros, its conditions by type, and of each time only that it is set."""
    status = obj.to_dict().get("status", {})
    conditions = status.pop("conditions", None) or []
    found = {name: name.endswith("Time") or value for name, value in status.items() if value}
    if "observedGeneration" in found:
        found["observedGeneration"] = found["observedGeneration"] == obj.metadata.generation
    found |= {each["type"]: (each["status"], each.get("reason")) for each in conditions}
    return {name: value for name, value in found.items() if name not in without}


class Play:
    """One scenario, in a namespace of the same name on both sides. Each move ends in `compare`."""

    def __init__(self, ours, real, running, observe):
        self.ours, self.real = ours, real
        self.namespace = ours.api.namespace
        # Nodes are shared by all scenarios: a DaemonSet keeps to its own by this `nodeSelector`.
        self.own_nodes = {"scenario": self.namespace}
        self.max_unchanged = _MAX_UNCHANGED
        self.state = None  # What both sides last agreed on.
        self.agreed = []  # Every state that they agreed on, for comparison with a replay.
        self._running, self._observe = running, observe
        self._kinds = [each.kind for each in running._informers]
        self._moves = []
        self._snapshots = []  # The snapshots in which both sides last agreed.

    def node(self, name):
        """The full name of one of this scenario's nodes."""
        return f"{self.namespace}-{name}"

    async def both(self, move, act):
        """Make any move: `act(side)`. Returns what it returned on our side."""
        self._moves.append(move)
        result, _ = await asyncio.gather(act(self.ours), act(self.real))
        await self.compare()
        return result

    async def create(self, *objects):
        async def act(side):
            for each in objects:
                await side.api.create(each)

        await self.both(f"create {objects}", act)

    async def add_node(self, name, labels=None, **spec):
        metadata = {"name": self.node(name), "labels": self.own_nodes | (labels or {})}
        await self.create(Node.from_dict({"metadata": metadata, "spec": spec}))

    async def patch(self, kind, name, patch, **options):
        await self.both(f"patch {patch}", lambda s: s.api.patch(kind, name, patch, **options))

    async def delete(self, kind, name, **options):
        await self.both(f"delete {name}", lambda s: s.api.delete(kind, name, **options))

    async def pods(self, act, source=None, count=1, *, where=None, key=image):
        """Await `act(side, pod)` for the first `count` pods in a state, or with None for all.

        `key` must sort alike on both sides. Returns whether there were any pods.
        """

        async def choose(look):
            pods = [each for each in await look.list(Pod) if source in (None, pod_state(each))]
            return sorted(filter(where, pods), key=key)[:count]

        ours, real = [await choose(look) for look in self._snapshots]
        assert len(ours) == len(real), f"after {self._moves}: {ours} but {real} are {source}"

        async def act_on_all(side):
            for pod in ours if side is self.ours else real:
                await act(side, pod)

        if ours:
            await self.both(f"{len(ours)} {source}", act_on_all)
        return bool(ours)

    async def move(self, source, count=1, *, to=None, **choice):
        """As `pods`, taking each to its next state, or through the kubelet's method `to`."""
        steps = {"new": "start", "started": "set_ready", "terminating": "end", "ended": "remove"}
        step = to or steps[source]
        return await self.pods(
            lambda side, pod: getattr(side.kubelet, step)(pod), source, count, **choice
        )

    async def finish(self, at_once=1, **choice):
        """Move pods on until each is ready or gone; `at_once` become ready at a time."""
        while (
            await self.move("new", None, **choice)
            or await self.move("started", at_once, **choice)
            or await self.move("terminating", None, **choice)
            or await self.move("ended", None, **choice)
        ):
            pass

    async def hold(self):
        """Compare again later: Kubernetes may have agreed only because it had yet to act."""
        await asyncio.sleep(_HOLD)
        await self.compare()

    async def compare(self, until=None):
        """Wait until both sides agree; with `until`, on a state that only time brings about."""
        try:
            async with asyncio.timeout(_LONGEST_MOVE):
                ours, real = await self._converge(until)
        except TimeoutError:
            raise AssertionError(f"after {self._moves}: the controllers never rest") from None
        if ours == real and (until is None or until(ours)):
            self.state = ours
            self.agreed.append(self._anonymous(ours))
            return
        parts = [part for part in ours | real if ours.get(part) != real.get(part)]
        lines = [f"{p}\n  real: {real.get(p)}\n  ours: {ours.get(p)}" for p in parts]
        message = "\n".join([f"after {self._moves}", *(lines or [f"still {ours}"])])
        raise Difference(message, self._anonymous(ours))

    async def _converge(self, until):
        """Both states, once they agree or stop changing. Kubernetes cannot report being idle."""
        last, still, rested = None, 0, None
        while True:
            # Most often Kubernetes is just behind. Our events, though, are in no cache.
            if rested != self._cached() or still % 3 == 2:
                our_look, rested = await self._rest()
                ours = await self._observe(our_look)
            real = await self._observe(real_look := Snapshot(self.real.api))
            if ours == real and (until is None or until(ours)) and rested == self._cached():
                self._snapshots = our_look, real_look
                return ours, real
            still = still + 1 if (ours, real) == last else 0
            last = ours, real
            if still >= (_MAX_UNCHANGED_FOR_TIMER if until else self.max_unchanged):
                return ours, real
            await asyncio.sleep(min(0.05 * 2**still, 0.4))

    async def _rest(self):
        """Wait until our controllers are idle. Returns a snapshot, and its resource versions."""
        while True:
            before = self._cached()
            await asyncio.sleep(0.01)  # For events on their way, which would waste the lists.
            await self._running.idle()
            if before == self._cached():
                look = Snapshot(self.ours.api)
                stored = map(self._versions, await asyncio.gather(*map(look.list, self._kinds)))
                await self._running.idle()
                if before == list(stored) == self._cached():
                    return look, before

    def _cached(self):
        return [self._versions(self._running.cache.store(kind).entries()) for kind in self._kinds]

    def _versions(self, objects):
        # Not other scenarios' nodes: on a loaded machine those would never hold still.
        return {
            meta.uid: meta.resource_version
            for meta in (each.metadata for each in objects)
            if meta.namespace or meta.name.startswith(self.namespace)
        }

    def _anonymous(self, value):
        if isinstance(value, dict):
            return {self._anonymous(key): self._anonymous(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return tuple(map(self._anonymous, value))
        return value.replace(self.namespace, "play") if isinstance(value, str) else value


async def play_out(suite, script, kubeconfigs):
    """Play a scenario, and raise if ours differ from Kubernetes.

    Kubernetes' caches lag one another, so on a loaded machine it may adopt a pod too late, and
    make one more. A difference is put down to that only if, in a second play, ours do just what
    they did before and Kubernetes now does so too. Returns such a difference.
    """

    async def once():
        async with playing(suite, kubeconfigs) as play:
            await script(play)
            await play.hold()
        return play.agreed

    try:
        await once()
    except Difference as difference:
        if difference.ours not in await once():
            raise
        return difference
    return None


@asynccontextmanager
async def playing(suite, kubeconfigs):
    namespace = f"play-{secrets.token_hex(4)}"
    manager = Manager(namespace=namespace)
    for each in suite.controllers:
        if callable(each):
            each(manager)
        else:
            controllers.register(manager, [each])
    async with AsyncExitStack() as stack:
        sides = []
        for kubeconfig in kubeconfigs:
            client = await stack.enter_async_context(Client(*read_kubeconfig(kubeconfig)))
            await client.create(Namespace(metadata=ObjectMeta(namespace)))
            await add_service_account(client, namespace)
            # The fake kubelet's default node. EndpointSlices leave out pods on unknown nodes.
            await client.create(Node(metadata=ObjectMeta(namespace)))
            api = Api(client, None, client, namespace)
            stack.push_async_callback(_remove_nodes, api)
            sides.append(Side(api, FakeKubelet(api, namespace)))
        running = await stack.enter_async_context(manager.running(sides[0].api.client))
        yield Play(*sides, running, suite.observe)


async def _remove_nodes(api):
    for node in await api.list(Node):
        if node.metadata.name.startswith(api.namespace):
            await api.delete(Node, node.metadata.name)
