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


async def test_a_wait_goes_on_while_the_queue_moves(monkeypatch):
    locks, timeouts = SessionLocks(), []

    async def time_passes(turns, timeout):
        timeouts.append(timeout)
        locks.release("a")

    locks.try_acquire("a")
    ahead = [asyncio.create_task(locks.wait("a", 60)) for _ in range(2)]
    await asyncio.sleep(0)
    monkeypatch.setattr(asyncio, "wait", time_passes)
    assert await locks.wait("a", 5)
    assert timeouts == [5, 5, 5]
    assert all(await asyncio.gather(*ahead))
