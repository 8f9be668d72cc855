"""The data folder as a move sees it: up-to-date copies of its files, and whose they are."""

import contextlib
from typing import NamedTuple

from runguard.infra.settings import Settings
from runguard.store import schema
from runguard.store.database import Database
from runguard.store.move import postgres
from runguard.store.move.base import MoveError, nothing_to_move
from runguard.store.move.source import DATABASE_FILE, STATE_FILE, Source
from runguard.store.move.state import StateCopy


class Snapshot(NamedTuple):
    database: Database | None  # None if the folder has none, or one without an account
    state: StateCopy | None  # None if the folder has none, or it is not to be moved


def take_snapshot(source: Source, settings: Settings, now: float, cleanup: contextlib.ExitStack) -> Snapshot:
    database = _copy_database(source, settings, cleanup) if source.has(DATABASE_FILE) else None
    if settings.redis_url is None or not source.has(STATE_FILE):
        return Snapshot(database, None)
    state = StateCopy(source.copy(STATE_FILE), now)
    cleanup.callback(state.close)
    return Snapshot(database, state)


def installation_of(
    source: Source, snapshot: Snapshot, target: Database | None, found: postgres.Contents
) -> str:
    """`found` is what the target holds."""
    sqlite, state = snapshot
    if sqlite is not None:
        with sqlite.transaction() as connection:
            return postgres.installation_of(connection) or ""
    if target is not None and state is not None and found.installation and not found.unfinished:
        with target.transaction() as connection:
            if postgres.app_uids(connection) & state.app_uids():  # it has used Postgres from the start
                return found.installation
    if state is not None and state.app_uids():
        raise MoveError(
            f"{source.folder} has a state file, but no database with its apps. "
            "Set RUNGUARD_DATABASE_URL to the Postgres database that it was used with."
        )
    raise nothing_to_move(f"{source.folder} holds no account")


def _copy_database(source: Source, settings: Settings, cleanup: contextlib.ExitStack) -> Database | None:
    folder = source.copy(DATABASE_FILE).parent
    copy = Database(settings.model_copy(update={"database_url": None, "data_dir": folder}))
    cleanup.callback(copy.close)
    copy.name = f"The database file {source.folder / DATABASE_FILE}"
    with copy.transaction(write=True) as connection:
        if schema.is_from_later_release(connection):
            raise MoveError(f"{copy.name} is from a later release of RunGuard. Move it with that release.")
        schema.migrate(connection)
        return copy if postgres.installation_of(connection) else None
