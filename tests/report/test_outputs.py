"""No result is lost to an output that cannot be written."""

import errno
import json
import os
import subprocess
from pathlib import Path

import pytest

from lagproof.cli.commands import run
from lagproof.recording import jsonl
from lagproof.rehearse import Rehearsal
from tests.fix.support import plan_for
from tests.rehearse.support import CASES, LAGPROOF
from tests.support.facts import request, rollout

FAILED = jsonl.dump(rollout(request(11, 11, "refused", connected=False)))


@pytest.fixture
def recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("run.jsonl").write_bytes(FAILED)
    return "run.jsonl"


def test_an_output_that_fails_hides_neither_the_verdict_nor_the_others(recording, capsys):
    assert run(["report", recording, "--json", "/dev/full", "--html", "page.html"]) == 2
    out, err = capsys.readouterr()
    assert ("FAIL" in out, "No space left" in err, "Traceback" in err) == (True, True, False)
    assert "stale-route" in Path("page.html").read_text()


def test_an_earlier_file_is_replaced_only_by_a_whole_one(recording, monkeypatch):
    def fills_up(path, data):
        with path.open("wb") as file:
            file.write(data[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    earlier = Path("earlier.json")
    earlier.write_text("earlier")
    earlier.chmod(0o600)
    Path("link.json").symlink_to(earlier)
    with monkeypatch.context() as full:
        full.setattr(Path, "write_bytes", fills_up)
        assert run(["report", recording, "--json", "link.json"]) == 2
    assert (earlier.read_text(), len(os.listdir())) == ("earlier", 3)
    assert run(["report", recording, "--json", "link.json"]) == 1
    assert json.loads(earlier.read_text())["verdict"] == "fail"
    assert (Path("link.json").is_symlink(), earlier.stat().st_mode & 0o777) == (True, 0o600)


@pytest.mark.parametrize(("broken", "status"), [("full", 2), ("closed", 141)])
@pytest.mark.parametrize("command", [["report", "run.jsonl"], ["check", CASES / "recreate.yaml"]])
def test_a_broken_standard_output_gives_no_traceback_and_never_status_1(
    recording, command, broken, status
):
    if broken == "full":
        stdout = os.open("/dev/full", os.O_WRONLY)
    else:
        reader, stdout = os.pipe()
        os.close(reader)
    arguments = [*LAGPROOF, *command, "--json", "out.json"]
    done = subprocess.run(arguments, stdout=stdout, stderr=subprocess.PIPE, text=True)
    os.close(stdout)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False)
    assert json.loads(Path("out.json").read_text())["verdict"] == "fail"


def test_a_standard_output_that_was_closed_gives_no_traceback(recording):
    script = ["sh", "-c", '"$@" >&-', "-", *LAGPROOF, "report", recording, "--json", "-"]
    done = subprocess.run(script, capture_output=True, text=True)
    assert (done.returncode, "FAIL" in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_copies_that_cannot_be_written_do_not_lose_the_first_verdict(recording, monkeypatch):
    async def rehearse(documents, _paths, options, _recorder):
        os.close(os.open("out", os.O_CREAT))  # Where the folder for the copies was to be.
        return Rehearsal(await plan_for(documents, options), jsonl.load(FAILED, ""), str)

    monkeypatch.setattr("lagproof.commands.rehearse.rehearse", rehearse)
    assert run(["rehearse", str(CASES / "graceful.yaml"), "--fix", "out", "--json", "a.json"]) == 2
    assert json.loads(Path("a.json").read_text())["verdict"] == "fail"


def test_an_endless_or_oversized_recording_is_refused(recording, monkeypatch, capsys):
    assert run(["report", "/dev/zero"]) == 2
    monkeypatch.setattr(jsonl, "MAX_BYTES", len(FAILED))
    assert run(["report", recording]) == 1
    monkeypatch.setattr(jsonl, "MAX_BYTES", len(FAILED) - 1)
    assert run(["report", recording]) == 2
    assert "run.jsonl: larger than" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["report", "run.jsonl"], "stale-route"),
        (["check", str(CASES / "recreate.yaml")], "no-endpoints"),
    ],
)
def test_an_ignored_cause_is_still_shown(recording, capsys, command, cause):
    assert run(command) == 1
    capsys.readouterr()
    assert run([*command, "--ignore", cause, "--json", "-"]) == 0
    first = json.loads(capsys.readouterr().out)["findings"][0]
    assert (first["cause"], first["ignored"]) == (cause, True)


@pytest.mark.parametrize(
    ("code", "said"), [("stale-rout", "stale-route"), ("run-incomplete", "never")]
)
def test_a_code_that_cannot_be_ignored_is_refused(recording, capsys, code, said):
    assert run(["report", recording, "--ignore", code]) == 2
    assert said in capsys.readouterr().err
