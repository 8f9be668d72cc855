import asyncio

from runguard.guard.session_lock import SessionLocks


async def test_a_lock_is_granted_in_order_and_passes_over_those_who_left():
    locks = SessionLocks()
    assert locks.try_acquire("a")
    assert locks.try_acquire("b")
    assert not locks.try_acquire("a")
    gone, unlucky, last = waiters = [asyncio.create_task(locks.wait("a", 60)) for _ in range(3)]
    assert not await asyncio.create_task(locks.wait("a", 0))

    gone.cancel()
    locks.release("a")
    unlucky.cancel()  # just as its turn comes
    await asyncio.wait(waiters)
    assert last.result()
    assert not locks.try_acquire("a")
    locks.release("a")
    assert locks.try_acquire("a")
