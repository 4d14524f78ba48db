"""`--fix` with real servers. benchmarks/fix_cases.py runs every case."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.rehearse.conftest import namespaces  # noqa: F401 (a fixture)
from tests.rehearse.support import CASES, lagproof, rehearse

pytestmark = [pytest.mark.real_time, pytest.mark.usefixtures("namespaces")]

RUNS = {
    "graceful": ["--client", "fresh"],
    "blind-no-header": ["--client", "blind"],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fix")


@pytest.fixture(scope="module")
def results(folder):
    def run(name):
        out = folder / name
        options = ["--lag", "0.5", "--min-sync-period", "0", "--replicas", "1", *RUNS[name]]
        options += ["--fix", out, "--record", f"{out}.jsonl", "--html", out / "report.html"]
        return rehearse("-", *options, input=(CASES / f"{name}.yaml").read_text())

    with ThreadPoolExecutor() as pool:
        return dict(zip(RUNS, pool.map(run, RUNS), strict=True))


def test_a_failure_becomes_a_pass(results, folder):
    result, fix = results["graceful"], results["graceful"]["fix"]
    assert (fix["outcome"], result["status"], result["lost"]) == ("fixed", 0, 0), result["text"]
    assert fix["before"]["findings"][0]["cause"] == "stale-route"
    assert fix["before"]["lost"] > 0
    assert "+              seconds: 2" in result["text"]
    assert fix["files"] == [str(folder / "graceful/rendered.yaml")]
    assert "seconds: 2" in (folder / "graceful/patches/deployment-web.yaml").read_text()
    assert "FIXED" in (folder / "graceful/report.html").read_text()
    assert lagproof("report", folder / "graceful.jsonl").returncode == 0


def test_what_only_the_app_can_fix_is_said_and_still_fails(results):
    result, fix = results["blind-no-header"], results["blind-no-header"]["fix"]
    assert (fix["outcome"], result["status"], fix["changes"]) == ("app-only", 1, []), result["text"]
    assert "Connection: close" in fix["steps"][0]["code"]
    assert "NOT FIXED" in result["text"]
