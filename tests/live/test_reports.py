"""Reading a program's reports from a log that may break off or be rotated."""

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.kube import Client, Pod
from lagproof.live import programs

POD = Pod.from_dict({"metadata": {"name": "p", "namespace": "shop"}})
FIRST, SECOND, LAST = 'lagproof [0,{"n":0}]\n', 'lagproof [1,{"n":1}]\n', "lagproof [2,null]\n"


async def read(*logs):
    """Each request gets the next log. After the last, the pod is gone."""
    left = list(logs)

    async def answer(request):
        assert request.path == "/api/v1/namespaces/shop/pods/p/log"
        assert dict(request.query) == {"container": "lagproof", "follow": "true"}
        if left:
            return web.Response(text=left.pop(0))
        return web.json_response({"kind": "Status", "code": 404, "reason": "NotFound"}, status=404)

    async with RawTestServer(answer) as server, Client(str(server.make_url(""))) as client:
        return [report["n"] async for report in programs.reports(client, POD)]


async def test_a_log_that_breaks_off_gives_each_report_once():
    assert await read(FIRST + SECOND[:14], FIRST + "a warning\n" + SECOND + LAST) == [0, 1]


@pytest.mark.parametrize(("log", "words"), [(FIRST + LAST, "rotated"), (FIRST, "it is gone")])
async def test_a_log_with_a_part_missing_is_inconclusive(log, words):
    with pytest.raises(Inconclusive, match=words):
        await read(log)
