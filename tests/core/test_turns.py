import asyncio

from runguard.guard.session_lock import SessionLocks


async def test_turns_come_in_order_and_pass_over_those_who_left():
    turns = SessionLocks()
    assert turns.try_take("a")
    assert turns.try_take("b")
    assert not turns.try_take("a")
    gone, unlucky, last = waiters = [asyncio.create_task(turns.wait("a", 60)) for _ in range(3)]
    assert not await asyncio.create_task(turns.wait("a", 0))

    gone.cancel()
    turns.give_back("a")
    unlucky.cancel()  # just as its turn comes
    await asyncio.wait(waiters)
    assert last.result()
    assert not turns.try_take("a")
    turns.give_back("a")
    assert turns.try_take("a")
