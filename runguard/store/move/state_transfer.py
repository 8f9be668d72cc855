"""Writes the state file's values to Redis, and reads them all back."""

from collections.abc import Callable

from runguard.store.accounts import listing_unless
from runguard.store.database import Database
from runguard.store.move.base import Progress, usd
from runguard.store.move.redis_target import RedisTarget
from runguard.store.move.state import StateCopy


def transfer_state(
    state: StateCopy, database: Database, redis: RedisTarget, progress: Progress, clock: Callable[[], float]
) -> None:
    """`database` has the keys and policies, of which Redis keeps a copy."""
    progress.say(f"Copying the state to {redis.name}.")
    with database.transaction() as connection:
        listing = listing_unless(connection, "")
    assert listing is not None
    redis.clear()
    redis.write(state.fixed_values(listing), clock)
    totals = {part: total for part in state.parts if (total := state.count(part))}
    for part, total in totals.items():
        rows = progress.track(part.name, state.rows(part), total)
        redis.write((value for row in rows for value in part.values_of(*row)), clock)
    everything = ((part, row) for part in totals for row in state.rows(part))
    rows_again = progress.track("read back", everything, sum(totals.values()))
    redis.check(state.fixed_values(listing), clock)
    redis.check((value for part, row in rows_again for value in part.values_of(*row)), clock)
    progress.say(f"Checked: every value, with {usd(state.queued_usd())} of spend still queued.")
