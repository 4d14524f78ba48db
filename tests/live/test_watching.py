"""Watches and logs through a load balancer that resets connections, as Azure's does idle ones."""

import asyncio
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from lagproof.apiserver import ApiServer
from lagproof.kube import Client, ConfigMap, Expired, Pod, Status, TransportError
from lagproof.live import programs, watching
from lagproof.runtime import background
from tests.support.relays import relay


@asynccontextmanager
async def watched(monkeypatch):
    """Follows the ConfigMaps through a relay. `opened` gets an item for each watch that opens."""
    changes, opened = asyncio.Queue(), asyncio.Queue()
    async with (
        ApiServer() as server,
        Client(server.url, server.token) as direct,
        relay(server.url) as balancer,
        Client(f"http://127.0.0.1:{balancer.port}", server.token) as client,
        background() as start,
    ):
        watch, before_opening = client.watch, []

        @asynccontextmanager
        async def observed_watch(*arguments, **options):
            while before_opening:
                await before_opening.pop()()
            async with watch(*arguments, **options) as events:
                opened.put_nowait(None)
                yield events

        def create(name):
            manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
            return direct.create(manifest)

        def on_change(each, gone):
            changes.put_nowait((each.metadata.name, gone))

        monkeypatch.setattr(client, "watch", observed_watch)
        await create("old")
        start(await watching.follow(client, ConfigMap, "default", on_change, present=False))
        await opened.get()
        yield SimpleNamespace(
            balancer=balancer,
            direct=direct,
            create=create,
            changes=changes,
            opened=opened,
            before_opening=before_opening,
        )


async def test_a_watch_resumes_after_a_reset_during_which_nothing_changed(monkeypatch):
    async with watched(monkeypatch) as w:
        await w.create("before")
        await w.direct.delete(ConfigMap, "old")
        assert [await w.changes.get() for _ in range(2)] == [("before", False), ("old", True)]
        w.balancer.reset_all()
        await w.opened.get()
        await w.create("after")
        assert await w.changes.get() == ("after", False)


@pytest.mark.parametrize("change", ["create", "update", "delete"])
async def test_a_change_during_the_outage_is_not_passed_off_as_new(monkeypatch, change):
    async def miss_a_change():
        async with watched(monkeypatch) as w:
            w.balancer.passing.clear()
            if change == "create":
                await w.create("missed")
            elif change == "update":
                await w.direct.patch(ConfigMap, "old", {"data": {"a": "b"}})
            else:
                await w.direct.delete(ConfigMap, "old")
            w.balancer.reset_all()
            w.balancer.passing.set()
            await w.changes.get()

    with pytest.raises(watching.MissedChanges):
        await miss_a_change()


async def test_nor_is_a_change_while_the_watch_is_slow_to_reopen(monkeypatch):
    async def reopen_slowly():
        async with watched(monkeypatch) as w:
            monkeypatch.setattr(watching, "_SLOW_OPENING", 0)
            w.before_opening.append(lambda: w.create("missed"))
            w.balancer.reset_all()
            await w.changes.get()

    with pytest.raises(watching.MissedChanges):
        await reopen_slowly()


async def test_a_quiet_watch_is_renewed_even_if_its_version_has_expired(monkeypatch):
    async def expire():
        raise Expired(Status(410))

    monkeypatch.setattr(watching, "_WATCH_SECONDS", 1)
    async with watched(monkeypatch) as w:
        w.before_opening.append(expire)
        await w.opened.get()
        await w.create("after")
        assert await w.changes.get() == ("after", False)


async def test_a_server_that_stays_away_is_an_error(monkeypatch):
    async def lose_the_server():
        async with watched(monkeypatch) as w:
            with socket.socket() as unlistening:
                unlistening.bind(("127.0.0.1", 0))
                w.balancer.server_port = unlistening.getsockname()[1]
                w.balancer.reset_all()
                await w.changes.get()

    with pytest.raises(TransportError):
        await lose_the_server()


async def test_a_log_is_kept_alive_and_resumes_after_a_reset():
    log, done = [b'lagproof [0,{"n":0}]\n'], asyncio.Event()

    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"".join(log))
        await done.wait()
        return response

    pod = Pod.from_dict({"metadata": {"name": "p", "namespace": "shop"}})
    async with (
        RawTestServer(answer) as server,
        relay(str(server.make_url(""))) as balancer,
        Client(f"http://127.0.0.1:{balancer.port}") as client,
    ):
        reports = programs.reports(client, pod)
        assert await anext(reports) == {"n": 0}
        [connection] = client._transport._session.connector._acquired
        ours = connection.transport.get_extra_info("socket")
        assert ours.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert ours.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == 30
        balancer.reset_all()
        log += (b'lagproof [1,{"n":1}]\n', b"lagproof [2,null]\n")
        done.set()
        assert [report async for report in reports] == [{"n": 1}]
