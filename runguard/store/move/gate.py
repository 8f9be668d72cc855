"""Keeps a server away from a half-moved target, where it would drop the spend of apps that it does not know."""

import contextlib

from runguard.infra.settings import Settings, SettingsError
from runguard.store import schema
from runguard.store.database import Database, DatabaseUnavailableError
from runguard.store.move.base import MoveError

_WAIT_SECONDS = 1


def refuse_unfinished_move(settings: Settings) -> None:
    """A store that cannot be reached is no reason not to start."""
    if settings.database_url is not None:
        with (
            contextlib.closing(Database(settings)) as database,
            contextlib.suppress(DatabaseUnavailableError),
            database.transaction() as connection,
        ):
            if schema.has_unfinished_move(connection):
                raise SettingsError(f"{database.name} {schema.UNFINISHED_MOVE_MESSAGE}")
    if settings.redis_url is not None:
        from runguard.store.move.redis_target import RedisTarget

        with (
            contextlib.suppress(MoveError),
            contextlib.closing(RedisTarget(settings.redis_url, _WAIT_SECONDS)) as redis,
        ):
            mark = redis.mark()
            if mark is not None and not mark.is_copied:
                raise SettingsError(f"{redis.name} {schema.UNFINISHED_MOVE_MESSAGE}")
            if mark is not None and mark.with_database and settings.database_url is None:
                raise SettingsError(
                    f"{redis.name} was filled by `runguard move` together with a Postgres database. "
                    "Set RUNGUARD_DATABASE_URL too."
                )
