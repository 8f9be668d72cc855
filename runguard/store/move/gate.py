"""Keeps a server away from a half-moved target, where it would drop the spend of apps that it does not know."""

import contextlib

from runguard.infra.settings import Settings, SettingsError
from runguard.store import schema
from runguard.store.database import Database, DatabaseUnavailableError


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
