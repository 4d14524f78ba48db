"""Rows of the table in docs/drain.md. benchmarks/drain/table.py makes all of it."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import drain_examples
from harness.rehearsal import PATH
from tests.rehearse.conftest import namespaces  # noqa: F401
from tests.rehearse.support import causes

pytestmark = [pytest.mark.real_time, pytest.mark.usefixtures("namespaces")]

NAMES = ("Node", "nginx")


def rehearse(run):
    name, drained = run
    options = "--replicas 1 --rate 60 --streams 5"
    return drain_examples.rehearse(name, drained, options, grace=30 if drained else 2)


def test_each_recipe_loses_nothing_and_the_same_server_without_it_does():
    """nginx has uvicorn and DrainMiddleware behind it, so those are rehearsed too."""
    for program in ("node", "nginx"):
        if not shutil.which(program, path=PATH):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    runs = [(name, drained) for name in NAMES for drained in (False, True)]
    with ThreadPoolExecutor(4) as pool:
        results = dict(zip(runs, pool.map(rehearse, runs), strict=True))
    for name in NAMES:
        without, drained = results[name, False], results[name, True]
        assert "stale-route" in causes(without), without["text"]
        assert (drained["verdict"], drained["lost"]) == ("pass", 0), drained["text"]
        assert drained["streams"]["ended_in_order"] > 0
