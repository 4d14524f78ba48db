import asyncio

from lagproof.load.protocol import SendBeforeSignal
from lagproof.rehearse.load_process import RequestsBeforeSignal


async def test_two_containers_that_stop_together_are_released_by_the_same_reply():
    sent = []
    hold = RequestsBeforeSignal(sent.append, timeout=3600)
    first, second, other = (asyncio.create_task(hold.wait(pod)) for pod in ("a", "a", "b"))
    await asyncio.sleep(0)
    assert sent == [SendBeforeSignal("a"), SendBeforeSignal("b")]
    hold.release("a")
    await asyncio.wait_for(asyncio.gather(first, second), 10)
    assert not other.done()
    hold.release("b")
    await other


async def test_a_container_that_stops_later_gets_requests_of_its_own():
    sent = []
    hold = RequestsBeforeSignal(sent.append, timeout=0)
    for _ in range(2):
        await hold.wait("a")
        hold.release("a")
    assert len(sent) == 2
