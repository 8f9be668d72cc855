"""Converts the live state of releases 8c31be7 and 7f39144, once, so that all other code knows one format.

Every write counts once however often it is sent, and the old state goes last. So a conversion may be interrupted,
and several may run at the same time.
"""

import contextlib
import logging
import re
from collections.abc import Callable

from runguard.db.database import Database
from runguard.settings import Settings
from runguard.state.base import StoreBusyError, StoreUnavailableError
from runguard.state.failover import Stores
from runguard.upgrade import progress
from runguard.upgrade.old import OldStore
from runguard.upgrade.old_file import OldFile
from runguard.upgrade.old_redis import OldRedis
from runguard.upgrade.renames import Renames
from runguard.upgrade.totals import totals_of
from runguard.upgrade.writer import Writer

log = logging.getLogger(__name__)


async def upgrade_state(
    settings: Settings, database: Database, stores: Stores, clock: Callable[[], float]
) -> None:
    """Call this once the database is migrated. It costs little when there is nothing left to convert.

    Raises StoreUnavailableError, StoreBusyError and DatabaseUnavailableError, and may then be called again.
    """
    if not (accounts := await database.read(progress.accounts_by_app)):
        return
    old: OldStore = OldRedis(settings, stores, clock) if stores.redis else OldFile(settings)
    async with contextlib.aclosing(old):
        if not await _is_converted(database, old):
            await _convert(database, stores, clock, old, accounts)
            if _is_own(await old.key_copy(), accounts):
                await old.delete()
        else:  # its deletion was interrupted, or Redis has gone back to an old snapshot
            with contextlib.suppress(StoreUnavailableError, StoreBusyError):
                if (key_copy := await old.key_copy()) and _is_own(key_copy, accounts):
                    await old.delete()
    if not await database.read(progress.is_converted, progress.SEEDED):
        await _seed(database, stores, clock, accounts)


async def _seed(
    database: Database, stores: Stores, clock: Callable[[], float], accounts: dict[str, int]
) -> None:
    """A ledger from before weeks and accounts had counters gets their spend from the history."""
    writer = Writer(stores, clock, accounts, Renames())
    await writer.raise_totals(await database.read(progress.totals_now, clock()), are_old=False)
    await database.write(progress.note_seeded)
    with contextlib.suppress(StoreUnavailableError):  # a Redis that is away is synced before it decides again
        await writer.finish()


async def _convert(
    database: Database, stores: Stores, clock: Callable[[], float], old: OldStore, accounts: dict[str, int]
) -> None:
    renames = await database.write(Renames.stored)
    writer = Writer(stores, clock, accounts, renames)
    stored = await database.write(progress.stored_totals, clock())
    await writer.raise_totals(stored)  # first, so that caps count it even while Redis is down
    has_state = bool(key_copy := await old.key_copy())
    if _is_own(key_copy, accounts):
        if has_state:
            log.info("Converting the state that an earlier release has left.")
        books, batches = await old.money()
        if await _is_converted(database, old):
            return  # by another server, which may have deleted a part of what was just read
        batches = [renames.batch(batch) for batch in batches]  # first, since they tell more ids
        books = {renames.key(key): book for key, book in books.items()}
        numbers = await database.read(progress.source_numbers)
        unstored = [batch for batch in batches if not batch.is_among(numbers)]
        await writer.raise_totals(totals_of(books, batches, stored, unstored, clock()))
        await writer.queue(unstored)
        async for items in old.items():
            await writer.write(items)
    await writer.finish()
    await database.write(progress.note_converted, old.kind)


async def _is_converted(database: Database, old: OldStore) -> bool:
    return not old.is_surely_unconverted and await database.read(progress.is_converted, old.kind)


def _is_own(key_copy: bytes, accounts: dict[str, int]) -> bool:
    """State that belongs to another database is left alone, since a wrong URL must not destroy it."""
    uids = re.findall(r'"uid":"(\w+)"', key_copy.decode(errors="replace"))
    return not uids or any(uid in accounts for uid in uids)
