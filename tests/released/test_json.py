"""The JSON that release 60b8900 wrote. Never write these files anew: users' programs read it."""

import json
from pathlib import Path

import pytest

from lagproof.cli.commands import run

ROOT = Path(__file__).parents[2]
GOLDEN = json.loads(Path(__file__).with_name("results.json").read_text())
PROSE = ("message", "fix", "reason")  # For people, so the wording may improve.


def released_part(now, then):
    """`now`, without the fields that were added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {
            key: then[key] if key in PROSE and now[key] else released_part(now[key], then[key])
            for key in then
            if key in now
        }
    if isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        return list(map(released_part, now, then))
    return now


@pytest.mark.parametrize("command", GOLDEN)
def test_a_command_still_gives_its_released_result(command, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    status = run([*command.split(), "--json", "-"])
    now = {"status": status, "json": json.loads(capsys.readouterr().out)}
    assert released_part(now, GOLDEN[command]) == GOLDEN[command]


def test_a_changed_or_missing_field_is_noticed():
    then = {"findings": [{"cause": "stale-route", "fix": "Wait."}]}
    assert released_part({"findings": [{**then["findings"][0], "new": 1}]}, then) == then
    assert released_part({"findings": [{"cause": "overload", "fix": "Wait."}]}, then) != then
    assert released_part({"findings": [{"cause": "stale-route"}]}, then) != then
    assert released_part({"findings": []}, then) != then
