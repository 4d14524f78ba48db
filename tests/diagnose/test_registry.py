import json
import re
from pathlib import Path
from typing import get_args

import pytest

from lagproof.diagnose import diagnose
from lagproof.diagnose.attribution import CauseName
from lagproof.diagnose.check import check
from lagproof.diagnose.registry import CAUSES
from lagproof.diagnose.remedies import Remedy
from lagproof.recording.codes import InconclusiveCode
from lagproof.report.check import to_sarif
from lagproof.report.html import to_html
from tests.support.facts import rollout

DOCS = Path(__file__).parents[2] / "docs"


def test_every_cause_that_a_request_can_get_has_one_module():
    assert sorted(cause.name for cause in CAUSES) == sorted(get_args(CauseName))


def test_sarif_rules_and_the_pages_colours_come_from_the_registry():
    [run] = json.loads(to_sarif(check([], worst_lag=3)))["runs"]
    rules = {
        rule["id"]: rule["shortDescription"]["text"] for rule in run["tool"]["driver"]["rules"]
    }
    assert rules == {cause.name: cause.summary for cause in CAUSES if cause.from_files}
    page = to_html(diagnose(rollout())).decode()
    colours = re.findall(r'\[data-cause="(.*?)"\] \{ --cause: (.*?);', page)
    assert colours == [(cause.name, cause.colour) for cause in CAUSES]


@pytest.mark.parametrize(
    "names",
    [
        get_args(CauseName),
        get_args(InconclusiveCode),
        [kind.__struct_config__.tag for kind in Remedy.__subclasses__()],
    ],
    ids=["causes", "inconclusive codes", "kinds of remedy"],
)
def test_the_manual_explains_every_name_that_the_json_can_hold(names):
    manual = (DOCS / "causes.md").read_text()
    assert [name for name in names if f"`{name}`" not in manual] == []
