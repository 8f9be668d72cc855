import asyncio

import pytest

from runguard.common.cohorts import Cohorts


async def work(cohorts, log, name, late_by=0):
    for _ in range(late_by):
        await asyncio.sleep(0)
    with cohorts:
        await cohorts.assemble()
        log.append(f"read {name}")
        await cohorts.next_stage()
        log.append(f"decide {name}")


def test_a_lone_request_never_waits():
    cohorts, log = Cohorts(), []
    with pytest.raises(ValueError, match="failed"), cohorts:
        raise ValueError("an earlier request failed")
    with pytest.raises(StopIteration):
        work(cohorts, log, "a").send(None)
    assert log == ["read a", "decide a"]


async def test_requests_that_come_close_together_go_through_each_stage_together_and_in_order():
    cohorts, log = Cohorts(), []
    with cohorts:
        await asyncio.gather(*(work(cohorts, log, name, late_by) for late_by, name in enumerate("abc")))
    assert log == ["read a", "read b", "read c", "decide a", "decide b", "decide c"]


async def test_a_stream_of_new_requests_does_not_hold_back_the_first():
    cohorts, log = Cohorts(), []
    with cohorts:
        await asyncio.gather(*(work(cohorts, log, number, number) for number in range(40)))
    assert log.index("decide 0") < log.index("read 20")
    assert [line for line in log if "decide" in line] == [f"decide {number}" for number in range(40)]


async def test_a_cancelled_request_does_not_hold_back_its_cohort():
    cohorts, log = Cohorts(), []
    with cohorts:
        first, second = (asyncio.create_task(work(cohorts, log, name)) for name in "ab")
        await asyncio.sleep(0)
        first.cancel()
        await second
    assert log == ["read b", "decide b"]
