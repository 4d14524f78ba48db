import json
import os
import shutil

import pytest

from tests.rehearse.support import QUICK, ROOT, causes, lagproof, rehearse

pytestmark = pytest.mark.real_time

FASTAPI = ROOT / "examples" / "fastapi"
OTHERS = ROOT / "examples" / "other-servers"


def test_the_fastapi_example_loses_requests_and_its_recording_says_the_same(tmp_path):
    result = rehearse("loses.yaml", "--record", tmp_path / "run.jsonl", cwd=FASTAPI)
    assert (result["verdict"], result["status"], causes(result)[0]) == ("fail", 1, "stale-route")
    assert sum(finding["lost"] for finding in result["findings"]) == result["lost"]
    assert "unexplained" not in causes(result)

    again = lagproof("report", "run.jsonl", "--json", "again.json", cwd=tmp_path)
    assert again.returncode == result.pop("status")
    assert result.pop("text").endswith(again.stdout)
    assert json.loads((tmp_path / "again.json").read_text()) == result


def test_the_fixed_example_loses_no_request_with_any_client():
    clients = ["--client=fresh", "--client=keepalive", "--client=blind"]
    result = rehearse("fixed.yaml", *clients, "--strict", cwd=FASTAPI)
    assert (result["verdict"], result["status"], result["lost"]) == ("pass", 0, 0), result["text"]
    assert result["tolerated_lag_s"] > 5


@pytest.mark.parametrize(
    "command",
    ["gunicorn --bind 0.0.0.0:$PORT wsgi:app", "node server.js"],
    ids=["gunicorn", "node"],
)
def test_a_server_given_on_the_command_line(command):
    if command.startswith("node") and not shutil.which("node"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Node.js is not installed")
    result = rehearse("web.yaml", *QUICK, "--lag=1", "--", *command.split(), cwd=OTHERS)
    assert (result["verdict"], causes(result)[0]) == ("fail", "stale-route"), result["text"]
    assert "unexplained" not in causes(result)
