import asyncio
import errno
import time
from contextlib import asynccontextmanager

import pytest

from lagproof.load import protocol as p
from lagproof.load.generator import Generator
from lagproof.recording.facts import InconclusiveReason, Request, ServedFrom

EPOCH = time.monotonic()
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
COLD = b"HTTP/1.1 503 Cold\r\nContent-Length: 0\r\n\r\n"


@asynccontextmanager
async def generator(server, clients=("fresh",), paths=("/",), rate=200, ingress=False):
    replies = asyncio.Queue()
    targets = [p.Target("GET", path) for path in paths]
    config = p.Configure(EPOCH, "web", rate, list(clients), targets, [], ingress=ingress)
    async with asyncio.TaskGroup() as tasks:
        load = Generator(config, tasks, replies.put_nowait)
        load.handle(p.Route([server.backend]))
        yield load.handle, replies
        load.handle(p.Finish())


async def test_the_load_goes_on_while_nothing_is_answered_and_mixes_clients_and_requests(server):
    async with generator(server, ["fresh", "keepalive"], ["/a", "/b"]) as (handle, replies):
        handle(p.Send(3600))
        held = [await server.requests.get() for _ in range(40)]
        assert replies.empty()
        assert {(head.split()[1], b"close" in head) for head, _ in held} == {
            (path, close) for path in (b"/a", b"/b") for close in (True, False)
        }
        handle(p.Gone("a"))


async def test_it_does_not_finish_before_the_pool_has_met_its_dead_connections(servers):
    old, new = servers
    old.answer_all()
    new.answer_all()
    async with generator(old, ["blind"]) as (handle, replies):
        handle(p.Send(3600))
        for _ in range(60):
            await replies.get()
        handle(p.Route([new.backend]))
        await old.close_connections()
        handle(p.Gone("a"))
        handle(p.Finish())
    sent = [replies.get_nowait() for _ in range(replies.qsize())]
    assert sent.pop() == p.Finished()
    assert sum(request.lost for request in sent) == len(old.writers) >= 30


async def test_waiting_for_a_pod_outlasts_its_warm_up_and_counts_no_request(server):
    async with generator(server) as (handle, replies):
        handle(p.AwaitServing(3600))
        for answer in (COLD, COLD, OK):
            _, writer = await server.requests.get()
            assert replies.empty()
            writer.write(answer)
        assert (await replies.get()).silent == {}


@pytest.mark.parametrize("failures", [0, 2])
async def test_a_new_pod_is_asked_before_any_route_leads_to_it(servers, failures):
    old, new = servers
    old.answer_all()
    async with generator(old) as (handle, replies):
        handle(p.Send(3600))
        handle(p.ProbeNewPod(new.backend, 3600))
        for answer in [*[COLD] * failures, OK]:
            (await new.requests.get())[1].write(answer)
        while not isinstance(seen := await replies.get(), ServedFrom):
            assert seen.pod == "a"
    assert (seen.at > seen.first_tried) == bool(failures)


async def test_a_pod_that_never_warms_up_is_named(server):
    server.listener.close()
    async with generator(server) as (handle, replies):
        handle(p.AwaitServing(0.09))
        assert list((await replies.get()).silent) == ["a"]


async def test_running_out_of_descriptors_is_not_blamed_on_the_server(server, monkeypatch):
    def exhausted(_backend):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr("lagproof.load.routes.Connection", exhausted)
    async with generator(server) as (handle, replies):
        handle(p.Send(3600))
        first = await replies.get()
    assert isinstance(first, InconclusiveReason)
    assert first.code == "load-failed"


@pytest.mark.parametrize(
    ("client", "routed", "reached"),
    [("fresh", True, True), ("fresh", False, False), ("keepalive", False, True)],
)
async def test_a_request_meets_the_stop_signal_by_a_route_or_a_pooled_connection(
    servers, client, routed, reached
):
    old, new = servers
    old.answer_all()
    new.answer_all()
    async with generator(old, [client], rate=1) as (handle, replies):
        handle(p.Send(3600))
        await replies.get()
        handle(p.Route([new.backend, old.backend] if routed else [new.backend]))
        if client == "fresh" and not routed:
            await replies.get()  # The one that took the route in its last moment.
        handle(p.SendBeforeSignal("a"))
    sent = [replies.get_nowait() for _ in range(replies.qsize())]
    assert p.SentBeforeSignal("a") in sent
    # The extra request is the one with no due time, so its `late` is 0.
    extra = [r for r in sent if isinstance(r, Request) and r.pod == "a" and not r.late]
    assert len(extra) == reached


@pytest.mark.parametrize(
    ("client", "ingress", "extra"),
    [("fresh", False, 1), ("keepalive", False, 0), ("keepalive", True, 1)],
)
async def test_a_request_takes_a_route_in_its_last_moment(servers, client, ingress, extra):
    old, new = servers
    old.answer_all()
    new.answer_all()
    async with generator(old, [client], rate=1, ingress=ingress) as (handle, replies):
        handle(p.Send(3600))
        await replies.get()
        handle(p.Route([new.backend]))
    sent = [replies.get_nowait() for _ in range(replies.qsize())]
    assert sum(isinstance(r, Request) and r.pod == "a" and not r.late for r in sent) == extra


@pytest.mark.parametrize("ready", [True, False])
async def test_a_ready_pod_gets_connections_before_its_route_and_the_others_get_no_fewer(
    servers, ready
):
    old, new = servers
    old.answer_all()
    new.answer_all(COLD)
    async with generator(old) as (handle, replies):
        handle(p.ReadyNow([old.backend, new.backend] if ready else [old.backend]))
        handle(p.Send(3600))
        sent = [await replies.get() for _ in range(60)]
    assert any(request.lost for request in sent) == ready
    assert {request.pod for request in sent if request.late} == {"a"}  # Those of the schedule.
