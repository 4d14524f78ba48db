import json
from pathlib import Path

import pytest

from lagproof.diagnose import diagnose
from lagproof.recording import jsonl
from tests.support.facts import request, rollout

FACTS = rollout(request(11, 11, "refused", connected=False))
DATA = jsonl.dump(FACTS)
LINES = DATA.splitlines(keepends=True)


@pytest.mark.parametrize(
    "data",
    [
        DATA,
        DATA.replace(b"\n", b"\r\n\r\n"),
        b"\xef\xbb\xbf" + DATA,
        DATA.decode().encode("utf-16"),
    ],
    ids=["as written", "CRLF and blank lines", "BOM", "UTF-16"],
)
def test_a_recording_reads_back_whole(data):
    assert jsonl.load(data, "run.jsonl") == FACTS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "run.jsonl:1: not a lagproof recording"),
        (b'{"schema": 1}', "run.jsonl:1: not a lagproof recording"),
        (DATA.replace(b'"version":1', b'"version":9'), "format 9 .*\nUpgrade lagproof"),
        (DATA[:-9], f"run.jsonl:{len(LINES)}: damaged line"),
        (b"".join(line for line in LINES if b"refused" not in line), "cut short or edited"),
        (jsonl.dump(FACTS[1:]), "holds no run"),
    ],
    ids=["empty", "a report", "newer", "cut", "a loss removed", "no setup"],
)
def test_a_damaged_recording_is_refused_rather_than_half_read(data, message):
    with pytest.raises(jsonl.RecordingError, match=message):
        jsonl.load(data, "run.jsonl")


def holds(now, then):
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    return now == then


@pytest.mark.parametrize(
    ("name", "verdict", "causes"),
    [
        ("format-1.jsonl", "fail", ["killed-at-deadline", "prestop-failed"]),
        ("format-1-drain.jsonl", "pass", []),  # Two nodes, two containers, and streams.
    ],
)
def test_a_stored_recording_of_format_1_still_opens_whole(name, verdict, causes):
    # Never write these files anew: they stand for those that users have kept.
    data = (Path(__file__).parents[1] / "released" / name).read_bytes()
    facts = jsonl.load(data, name)
    stored, read = ([*map(json.loads, each.splitlines()[1:])] for each in (data, jsonl.dump(facts)))
    assert all(holds(now, then) for now, then in zip(read, stored, strict=True))
    diagnosis = diagnose(facts)
    assert diagnosis.verdict == verdict
    assert [x.cause for x in diagnosis.findings[:2]] == causes
