"""What a server keeps in memory while no store works."""

from runguard.state.base import Mark
from tests.state.accounts import HOUR


async def test_ledger_rows_are_deleted_once_they_have_expired(connect, clock):
    account = connect()
    await account.stores.sql.close()
    marks = {"brief": Mark(clock.now + 60, "a"), "lasting": Mark(clock.now + 2 * HOUR, "b")}
    await account.commit(marks=marks, may_fall_back=True)
    clock.now += HOUR
    await account.stores.limit_memory()
    memory = account.stores._memories[account.number]
    assert [keys async for keys in memory.scan_marks(account.number, "")] == [["lasting"]]
