"""Random fault schedules, played to an operator that keeps a number of ConfigMaps for a Secret.

A schedule has three phases: up, down, up. Sizes move one way within a phase, so the numbers of
creates and deletes that it needs are known exactly. The seed fixes the steps; how they interleave
with the operator's work is left to the event loop.
"""

import asyncio
import random
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from harness.api import connect
from harness.operators import child, manager_of, owner
from lagproof.apiserver import ApiServer
from lagproof.kube import ConfigMap, Secret

OWNERS = ("a", "b")
KINDS = (ConfigMap, ConfigMap, Secret)
CONVERGENCE = 120  # Seconds. It bounds a failing schedule.


@dataclass
class Outcome:
    seed: int
    surplus_creates: int = 0
    surplus_deletes: int = 0
    converged: bool = True
    faults: int = 0  # Those that affected a request or a watch.

    @property
    def correct(self):
        return self.converged and not self.surplus_creates and not self.surplus_deletes


async def reconcile(secret, ctx):
    size, children = int(secret.metadata.labels.get("size", 0)), ctx.owned(ConfigMap)
    # Any victim will do, so a stale cache cannot hide behind choosing the same one again.
    random.Random(secret.metadata.resource_version).shuffle(children)
    await asyncio.gather(
        *(ctx.create(child()) for _ in range(size - len(children))),
        *(ctx.delete(each) for each in children[size:]),
    )
    if secret.metadata.annotations.get("seen") != (seen := f"{len(children)}/{size}"):
        await ctx.patch(secret, {"metadata": {"annotations": {"seen": seen}}})


class Schedule:
    def __init__(self, api, seed, guarded):
        self.api = api
        self.random = random.Random(seed)
        self.outcome = Outcome(seed)
        self.manager = manager_of(
            api, reconcile, settings={"max_staleness": 6}, read_your_writes=guarded
        )
        self.sizes = dict.fromkeys(OWNERS, 0)
        self.needed = {"POST": 0, "DELETE": 0}
        self.open = []
        self.process = AsyncExitStack()

    async def play(self):
        for name in OWNERS:
            await self.api.create(owner(name))
        if self.random.random() < 0.1:  # Closing this fault makes resource versions go backwards.
            ahead = self.api.faults.rewrite_versions(ConfigMap, lambda v: str(int(v) + 10**6))
            self.open.append(ahead)
        async with self.process:
            await self.start()
            try:
                for direction in (1, -1, 1):
                    async with asyncio.timeout(CONVERGENCE):
                        await self.phase(direction)
            except TimeoutError:
                self.outcome.converged = False
        self.outcome.surplus_creates = self.done("POST") - self.needed["POST"]
        self.outcome.surplus_deletes = self.done("DELETE") - self.needed["DELETE"]
        return self.outcome

    async def start(self):
        self.running = await self.process.enter_async_context(
            self.manager.running(self.api.lagging)
        )

    async def phase(self, direction):
        steps = [self.lag, self.lose, self.resize, self.poke, self.heal, self.disrupt, self.restart]
        for step in self.random.choices(steps, weights=[4, 6, 7, 3, 2, 2, 0.5], k=8):
            await step(direction)
            for _ in range(self.random.randrange(40)):
                await asyncio.sleep(0)
        while self.open:
            await self.heal(direction)
        pause = 0.005
        while not await self.converged():
            pause = min(2 * pause, 0.3)
            await asyncio.sleep(pause)
        # Every delayed request must be applied before the sizes change direction.
        await asyncio.gather(*self.api.faults._relay._exchanges)

    async def converged(self):
        owners = await self.api.list(Secret)
        seen = {each.metadata.name: each.metadata.annotations.get("seen") for each in owners}
        if seen != {name: f"{size}/{size}" for name, size in self.sizes.items()}:
            return False
        names = [each.metadata.controller.name for each in await self.api.list(ConfigMap)]
        return all(names.count(name) == size for name, size in self.sizes.items())

    def done(self, verb):
        return sum(0 < each.status < 300 for each in self.api.faults.sent(verb, ConfigMap))

    async def resize(self, direction):
        name = self.random.choice(OWNERS)
        size = max(self.sizes[name] + direction * self.random.randint(1, 2), 0)
        self.needed["POST" if direction > 0 else "DELETE"] += abs(size - self.sizes[name])
        self.sizes[name] = size
        await self.label(name, size=size)

    async def poke(self, direction):
        await self.label(self.random.choice(OWNERS), poked=self.random.randrange(10**9))

    async def label(self, name, **labels):
        labels = {key: str(value) for key, value in labels.items()}
        await self.api.patch(Secret, name, {"metadata": {"labels": labels}})

    async def lag(self, direction):
        faults, kind = self.api.faults, self.random.choice(KINDS)
        delay = self.random.choice([None, None, 0.02, 0.2])
        self.open.append(faults.delay_watch(kind, delay) if delay else faults.hold_watch(kind))

    async def lose(self, direction):
        faults, count = self.api.faults, self.random.randint(1, 3)
        own = ("POST" if direction > 0 else "DELETE", ConfigMap)
        route = self.random.choice([own, own, own, ("PATCH", Secret)])
        ways = [
            lambda: faults.drop_reply(*route, count),
            lambda: faults.drop_request(*route, count),
            lambda: faults.hold_request(*route, count, cut=True),
            lambda: faults.refuse(*route, 503),
        ]
        self.open.append(self.random.choices(ways, weights=[3, 2, 3, 1])[0]())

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
            await self.running.drain()
            await self.process.aclose()
            self.outcome.faults += 1
            await self.start()


async def play(seed, *, guarded=True):
    async with ApiServer() as server, connect(server.url, server.token) as api:
        return await Schedule(api, seed, guarded).play()


async def play_all(seeds, *, guarded=True, at_once=15):
    """Several at a time, each with its own server, since a schedule mostly waits in back-off."""
    remaining, outcomes = iter(seeds), []

    async def player():
        for seed in remaining:
            outcomes.append(await play(seed, guarded=guarded))

    await asyncio.gather(*(player() for _ in range(at_once)))
    return sorted(outcomes, key=lambda outcome: outcome.seed)
