"""A request is sent again only when the server said that it did not act."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from types import SimpleNamespace

import pytest
from aiohttp import web

from lagproof.kube import (
    ApiError,
    Client,
    ConfigMap,
    Conflict,
    NotFound,
    TooManyRequests,
    TransportError,
    transport,
)
from tests.support.objects import config_map


@asynccontextmanager
async def answering(*answers):
    """Each answer is a code and a Retry-After. The last repeats. Yields a client and the bodies."""
    bodies = []

    async def handle(request):
        bodies.append(await request.read())
        code, wait = answers[min(len(bodies), len(answers)) - 1]
        return web.json_response({}, status=code, headers={"Retry-After": wait} if wait else {})

    runner = web.ServerRunner(web.Server(handle, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        async with Client(f"http://127.0.0.1:{runner.addresses[0][1]}") as client:
            yield client, bodies
    finally:
        await runner.cleanup()


@pytest.fixture
def waits(monkeypatch):
    """The transport's pauses, which are noted and skipped."""
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(transport, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    return waits


async def test_a_throttled_write_is_sent_again_no_sooner_than_asked(waits):
    async with answering((429, "1"), (429, "5"), (201, None)) as (client, bodies):
        await client.create(config_map("a"))
    assert bodies == bodies[:1] * 3
    assert list(map(int, waits)) == [1, 5]


async def test_a_throttled_watch_is_retried_and_retry_after_may_be_a_date(waits):
    past = format_datetime(datetime.now(UTC) - timedelta(hours=1), usegmt=True)
    async with answering((429, past), (200, None)) as (client, bodies), client.watch(ConfigMap):
        assert (len(bodies), waits) == (2, [0])


@pytest.mark.parametrize(("wait", "sent"), [("0", 11), ("1", 11), ("12", 3), ("3600", 1)])
async def test_retries_stop_after_ten_attempts_or_thirty_seconds(waits, wait, sent):
    async with answering((429, wait)) as (client, bodies):
        with pytest.raises(TooManyRequests) as refusal:
            await client.create(config_map("a"))
    assert (len(bodies), refusal.value.details.retry_after_seconds) == (sent, int(wait))


@pytest.mark.parametrize("answer", [(429, None), (429, "soon"), (500, "1"), (503, "1"), (504, "1")])
async def test_no_other_refusal_sends_a_write_again(waits, answer):
    async with answering(answer, (201, None)) as (client, bodies):
        with pytest.raises(ApiError):
            await client.create(config_map("a"))
    assert len(bodies) == 1


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize(("verb", "misleading"), [("PUT", Conflict), ("DELETE", NotFound)])
async def test_a_lost_reply_is_reported_as_lost(api, monkeypatch, verb, misleading, guarded):
    own = api.lagging._transport

    async def by_plain_aiohttp(credential, method, path, query, data, content_type):
        headers = {"Content-Type": content_type, **own._authorization(credential)}
        reply = await own._session.request(method, own.url + path, data=data, headers=headers)
        return await own._read(await own._accepted(reply))

    if not guarded:
        monkeypatch.setattr(own, "_write", by_plain_aiohttp)
    made = await api.lagging.create(config_map("a"), namespace=api.namespace)
    made.data = {"a": "b"}
    api.faults.drop_reply(verb, ConfigMap)
    with pytest.raises(TransportError if guarded else misleading):
        await (
            api.lagging.update(made)
            if verb == "PUT"
            else api.lagging.delete(ConfigMap, "a", namespace=api.namespace)
        )
    assert len(api.faults.sent(verb, ConfigMap)) == (1 if guarded else 2)
