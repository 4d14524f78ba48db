"""Random fault schedules, played to an operator that keeps a number of ConfigMaps for each Shelf.

A schedule has four phases: up, down, up, and deletion. Sizes move one way within a phase, so the
numbers of creates and deletes that it needs are known exactly. The seed fixes the steps; how they
interleave with the operator's work is left to the event loop.
"""

import asyncio
import math
import random
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

from harness.api import connect
from harness.operators import child
from lagproof.apiserver import ApiServer
from lagproof.kube import Client, ConfigMap, Model, Object, ObjectMeta, Resource, crd_for
from lagproof.runtime import LeaderElection, LeadershipLost, Manager
from lagproof.testing import Cluster


class ShelfSpec(Model):
    size: int


class Shelf(Object, kw_only=True):
    resource = Resource("schedules.example.com/v1", "Shelf", "shelves")

    spec: ShelfSpec
    status: dict[str, str] | None = None


OWNERS = ("a", "b")
KINDS = (ConfigMap, ConfigMap, Shelf)
FINALIZER = "example.com/shelf"
UP, DOWN, DELETE = "up", "down", "delete"
CONVERGENCE = 120  # Seconds. It bounds a failing phase.


@dataclass
class Outcome:
    seed: int
    surplus_creates: int = 0
    surplus_deletes: int = 0
    converged: bool = True
    faults: int = 0  # Those that affected a request or a watch.
    stops: Counter = field(default_factory=Counter)  # Crashes, and changes of leader.

    @property
    def correct(self):
        return self.converged and not self.surplus_creates and not self.surplus_deletes


class Process:
    """One replica of the operator."""

    def __init__(self, manager, client):
        self.running = None
        self.task = asyncio.create_task(self._run(manager, client))

    async def _run(self, manager, client):
        with suppress(LeadershipLost):
            async with client, manager.running(client) as self.running:
                await asyncio.Event().wait()

    @property
    def leading(self):
        if self.task.done():
            self.task.result()  # Raises whatever ended it.
        return self.running is not None and self.running.leading

    def expire_own_lease(self):
        """As after a long pause: it may neither write nor release the Lease."""
        if self.running._elector:
            self.running._elector._clock = lambda: math.inf

    def skip_waiting_for(self, former):
        """Treat the Lease as expired, but only while it is the former leader's."""
        elector = self.running._elector if self.running else None
        if elector and elector._seen.holder_identity == former.running._elector.identity:
            elector._seen_at = -math.inf

    async def kill(self):
        self.task.cancel()
        await asyncio.wait([self.task])
        if not self.task.cancelled():
            self.task.result()


class Schedule:
    def __init__(self, api, seed, guarded):
        self.api = api
        self.random = random.Random(seed)
        self.outcome = Outcome(seed)
        self.elects = self.random.random() < 0.5
        # The Lease never runs out by itself: only a step changes the leader.
        election = LeaderElection(
            "leader", api.namespace, lease_duration=900, renew_deadline=600, retry_period=0.5
        )
        self.manager = Manager(
            namespace=api.namespace,
            max_staleness=6,
            leader_election=election if self.elects else None,
        )
        self.manager.controller(Shelf, owns=[ConfigMap], read_your_writes=guarded)(self.reconcile)
        self.sizes = {}
        self.needed = {"POST": 0, "DELETE": 0}
        self.open = []
        self.processes = []
        self.cleanup = AsyncExitStack()
        self.shuffles = True

    async def reconcile(self, shelf, ctx):
        ending = shelf.metadata.terminating
        size = 0 if ending else shelf.spec.size
        children = sorted(ctx.owned(ConfigMap), key=lambda each: each.metadata.name)
        if self.shuffles:  # So that a stale cache does not just choose the same child again.
            random.Random(shelf.metadata.resource_version).shuffle(children)
        if ending and not children:
            await ctx.remove_finalizer(shelf, FINALIZER)
            return
        # Both writes change the owner between counting its children and creating more.
        if not ending:
            shelf = await ctx.add_finalizer(shelf, FINALIZER)
        if shelf.status != (status := {"seen": f"{len(children)}/{size}"}):
            await ctx.patch(shelf, {"status": status}, subresource="status")
        await asyncio.gather(
            *(ctx.create(child()) for _ in range(size - len(children))),
            *(ctx.delete(each) for each in children[size:]),
        )

    async def play(self):
        if self.random.random() < 0.1:  # Closing this fault makes resource versions go backwards.
            ahead = self.api.faults.rewrite_versions(ConfigMap, lambda v: str(int(v) + 10**6))
            self.open.append(ahead)
        async with self.cleanup:
            for _ in range(2 if self.elects else 1):
                self.start()
            try:
                for direction, length in ((UP, 8), (DOWN, 8), (UP, 8), (DELETE, 4)):
                    async with asyncio.timeout(CONVERGENCE):
                        await self.phase(direction, length)
            except TimeoutError:
                self.outcome.converged = False
        self.outcome.surplus_creates = self.done("POST") - self.needed["POST"]
        self.outcome.surplus_deletes = self.done("DELETE") - self.needed["DELETE"]
        return self.outcome

    def start(self):
        self.processes.append(process := Process(self.manager, self.api.faults.connect()))
        self.cleanup.push_async_callback(process.kill)

    async def leader(self):
        while not (found := next((each for each in self.processes if each.leading), None)):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        return found

    async def phase(self, direction, length):
        weights = {self.lag: 4, self.lose: 6, self.resize: 7, self.poke: 3, self.heal: 2}
        weights |= {self.disrupt: 2, self.restart: 0.5, self.crash: 1.5}
        steps = self.random.choices(list(weights), list(weights.values()), k=length)
        # Nothing can recall a dead process's delete, so its successor must choose the same child.
        self.shuffles = self.crash not in steps
        await self.leader()
        for step in steps:
            await step(direction)
            for _ in range(self.random.randrange(40)):
                await asyncio.sleep(0)
        while direction == DELETE and self.sizes:
            await self.resize(direction)
        while self.open:
            await self.heal(direction)
        pause = 0.005
        while not await self.converged():
            pause = min(2 * pause, 0.3)
            await asyncio.sleep(pause)
        # Every late request must have arrived before the direction changes.
        await asyncio.gather(*self.api.faults._relay._exchanges)

    async def converged(self):
        seen = {each.metadata.name: each.status for each in await self.api.list(Shelf)}
        if seen != {name: {"seen": f"{size}/{size}"} for name, size in self.sizes.items()}:
            return False
        children = await self.api.list(ConfigMap)
        return Counter(each.metadata.controller.name for each in children) == Counter(self.sizes)

    def done(self, verb):
        return sum(0 < each.status < 300 for each in self.api.faults.sent(verb, ConfigMap))

    async def resize(self, direction):
        name, step = self.random.choice(OWNERS), self.random.randint(1, 2)
        if name not in self.sizes:
            if direction == UP:
                self.sizes[name] = step
                self.needed["POST"] += step
                await self.api.create(Shelf(metadata=ObjectMeta(name), spec=ShelfSpec(step)))
        elif direction == DELETE:  # Without its finalizer, its children would not be deleted by us.
            self.needed["DELETE"] += self.sizes.pop(name)
            await self.api.delete(Shelf, name)
        else:
            size = max(self.sizes[name] + (step if direction == UP else -step), 0)
            self.needed["POST" if direction == UP else "DELETE"] += abs(size - self.sizes[name])
            self.sizes[name] = size
            await self.api.patch(Shelf, name, {"spec": {"size": size}})

    async def poke(self, direction):
        name, labels = self.random.choice(OWNERS), {"poked": str(self.random.randrange(10**9))}
        if name in self.sizes:
            await self.api.patch(Shelf, name, {"metadata": {"labels": labels}})

    async def lag(self, direction):
        faults, kind = self.api.faults, self.random.choice(KINDS)
        delay = self.random.choice([None, None, 0.02, 0.2])
        self.open.append(faults.delay_watch(kind, delay) if delay else faults.hold_watch(kind))

    async def lose(self, direction):
        faults, count = self.api.faults, self.random.randint(1, 3)
        own = (self.verb(direction), ConfigMap, "")
        routes = [own, own, own, ("PATCH", Shelf, ""), ("PATCH", Shelf, "status")]
        verb, kind, part = self.random.choice(routes)
        ways = [
            lambda: faults.drop_reply(verb, kind, count, subresource=part),
            lambda: faults.drop_request(verb, kind, count, subresource=part),
            lambda: faults.hold_request(verb, kind, count, subresource=part, cut=True),
            lambda: faults.refuse(verb, kind, 503, subresource=part),
        ]
        self.open.append(self.random.choices(ways, weights=[3, 2, 3, 1])[0]())

    def verb(self, direction):
        return "POST" if direction == UP else "DELETE"

    async def heal(self, direction):
        if self.open:
            fault = self.open.pop(self.random.randrange(len(self.open)))
            self.outcome.faults += bool(fault.hits)
            fault.close()

    async def disrupt(self, direction):
        faults, kind = self.api.faults, self.random.choice(KINDS)
        way = self.random.choice(["expire", "cut", "silence", "restart", "outage"])
        self.outcome.faults += 1
        if way == "restart":
            await faults.restart()
        elif way == "outage":
            with faults.outage():
                await self.resize(direction)
        else:
            with suppress(TimeoutError):  # There may be no watch just now.
                async with asyncio.timeout(0.05):
                    await getattr(faults, f"{way}_watch")(kind)

    async def restart(self, direction):
        """Restart the operator cleanly. The new one gets a stale list, if it accepts one."""
        async with self.api.faults.serve_old_list(ConfigMap):
            await self.resize(direction)
            while self.open:
                await self.heal(direction)
            leader = await self.leader()
            await leader.running.drain()
            await leader.kill()
            await self.replace(leader)

    async def crash(self, direction):
        """Kill or freeze the leader, with a write in flight if it makes one soon."""
        leader = await self.leader()
        held = self.api.faults.hold_request(self.verb(direction), ConfigMap)
        self.open.append(held)
        await self.resize(direction)
        with suppress(TimeoutError):
            async with asyncio.timeout(0.3):
                await held.until_hit()
        self.outcome.stops["crashes"] += 1
        self.outcome.stops["crashes with a write in flight"] += bool(held.hits)
        leader.expire_own_lease()
        if self.random.random() < 0.5 or not self.elects:
            await leader.kill()
        await self.replace(leader)

    async def replace(self, leader):
        self.processes.remove(leader)
        self.outcome.faults += 1
        self.outcome.stops["changes of leader"] += self.elects
        self.start()
        while not any(each.leading for each in self.processes):
            for each in self.processes:
                each.skip_waiting_for(leader)
            await asyncio.sleep(0.02)


async def install_crd(client):
    await Cluster(client, "default").install(crd_for(Shelf))


async def play(seed, *, guarded=True, real=None):
    """`real` holds the arguments of a `Client` for a real server that has the CRD."""
    if real:
        async with connect(*real) as api:
            return await Schedule(api, seed, guarded).play()
    async with ApiServer() as server, connect(server.url, server.token) as api:
        await install_crd(api.client)
        return await Schedule(api, seed, guarded).play()


async def play_all(seeds, *, guarded=True, real=None, at_once=40):
    """Several at a time, each in a namespace of its own, since a schedule mostly waits."""
    if real:
        async with Client(*real) as client:
            await install_crd(client)

    loop, tasks = asyncio.get_running_loop(), []
    async with asyncio.TaskGroup() as group:
        for seed in seeds:
            # On a busy machine, more at once would only add lease renewals and freshness checks.
            while playing := sum(not each.done() for each in tasks):
                due = loop.time() + 0.02
                await asyncio.sleep(0.02)
                if playing < at_once and (playing < 3 or loop.time() - due < 0.005):
                    break
            tasks.append(group.create_task(play(seed, guarded=guarded, real=real)))
    return [each.result() for each in tasks]
