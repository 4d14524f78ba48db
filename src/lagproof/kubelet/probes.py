"""When a probe runs, and when its answers add up to a result."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable

from lagproof.kube import Probe
from lagproof.kubelet.context import NodeContext

_EAGER_PERIOD = 0.05


async def results(
    probe: Probe,
    attempt: Callable[[], Awaitable[bool]],
    host: NodeContext,
    *,
    started_at: float,
    ticks_from: float | None,
) -> AsyncIterator[bool]:
    """Yields True or False each time a run of equal answers has reached its threshold.

    Turns come every period, counted from `ticks_from`. Without that, the probe is a readiness
    probe: the kubelet runs one on demand at each pod sync and counts the period from there. A
    start brings two syncs, one relist apart.
    """
    clock = asyncio.get_running_loop().time
    period = probe.period_seconds
    on_demand = 2 if ticks_from is None else 0
    began = clock()
    origin = began if ticks_from is None else ticks_from
    last, streak, settled = False, 0, False
    while True:
        hurrying = host.timing.eager and not settled
        if hurrying:
            await asyncio.sleep(min(max(_EAGER_PERIOD, (clock() - began) / 20), period))
        elif on_demand and not settled:
            await asyncio.sleep(host.timing.relist if on_demand == 1 else 0)
            on_demand, origin = on_demand - 1, clock()
        else:
            # The millisecond keeps a timer that fired early from taking one turn twice.
            turn = math.floor((clock() - origin + 0.001) / period) + 1
            await asyncio.sleep(origin + turn * period - clock())
        if clock() - started_at < probe.initial_delay_seconds:
            continue
        passed = await attempt()
        if hurrying and not passed:
            streak = 0
            continue  # An extra try must not use up the probe's failures.
        streak = streak + 1 if passed == last else 1
        last = passed
        if streak >= (probe.success_threshold if passed else probe.failure_threshold):
            settled |= passed
            yield passed
