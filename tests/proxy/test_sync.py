import asyncio

import pytest

from lagproof.cluster import embedded_api
from lagproof.kube import Service
from lagproof.proxy import ServiceProxy
from lagproof.proxy.sync import BoundedFrequencyRunner
from lagproof.runtime import background


async def sync_times(requests, *, min_interval, takes=0.0):
    """On the loop's virtual clock."""
    loop, times = asyncio.get_running_loop(), []
    origin = loop.time()

    async def job():
        times.append(round(loop.time() - origin, 3))
        await asyncio.sleep(takes)

    runner = BoundedFrequencyRunner(job, min_interval)
    for at in requests:
        loop.call_later(at, runner.request)
    async with background() as start:
        start(runner.run())
        await asyncio.sleep(60)
    return times


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("requests", "min_interval", "takes", "expected"),
    [
        ([5, 20], 1, 0, [5, 20]),
        ([5, 5.1, 5.2, 6.1], 1, 0, [5, 6, 7]),
        ([5, 5.1, 5.2, 6.1], 0, 0, [5, 5.1, 5.2, 6.1]),
        ([5, 5.1], 1, 0.5, [5, 6.5]),
        ([5, 5.1, 5.2], 0, 0.5, [5, 5.5]),
    ],
    ids=["no delay when quiet", "no burst", "no interval", "from the end", "coalesced in a sync"],
)
async def test_syncs_are_at_least_min_sync_period_apart(requests, min_interval, takes, expected):
    assert await sync_times(requests, min_interval=min_interval, takes=takes) == expected


async def test_changes_during_a_sync_reach_the_rules_only_with_the_next_one():
    tables, release = asyncio.Queue(), asyncio.Event()

    async def program(table):
        tables.put_nowait(sorted(frontend.service.name for frontend in table))
        await release.wait()

    def service(name):
        return Service.from_dict({"metadata": {"name": name}, "spec": {"ports": [{"port": 80}]}})

    async with embedded_api() as client, background() as start:
        await client.create(service("a"))
        start(ServiceProxy(client, program, min_sync_period=0).run())
        assert await tables.get() == ["a"]
        await client.create(service("b"))
        await client.delete(Service, "a")
        assert tables.empty()
        release.set()
        while (latest := await tables.get()) != ["b"]:
            assert latest == ["a", "b"]
