import logging

import pytest

from harness.fault_schedules import play_all


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.CRITICAL, "lagproof")  # Every injected fault would be logged.


async def test_no_schedule_causes_a_surplus_write_and_all_converge():
    outcomes = await play_all(range(80))
    assert [each for each in outcomes if not each.correct] == []
    for stop in ("crashes with a write in flight", "changes of leader"):
        assert sum(each.stops[stop] for each in outcomes) > len(outcomes) / 10
    assert sum(each.faults for each in outcomes) > 2 * len(outcomes)


async def test_the_unguarded_controller_fails_the_same_schedules():
    outcomes = await play_all(range(20), guarded=False)
    assert any(each.surplus_creates for each in outcomes)
    assert any(each.surplus_deletes for each in outcomes)
