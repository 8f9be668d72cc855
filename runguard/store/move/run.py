"""One move, from the first look at the targets to the last commit.

Each target is first marked as unfinished, which keeps servers off it, and lets the next attempt start afresh.
Postgres is filled in one transaction that ends after Redis is filled, so a single write finishes a move.
"""

import contextlib
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from sqlalchemy import Connection, exc, select

from runguard.infra.settings import Settings
from runguard.store import audit, schema
from runguard.store.database import Database, DatabaseUnavailableError
from runguard.store.move import plan, postgres
from runguard.store.move.base import MoveError, Progress, nothing_to_move, refuse_split_password, usd
from runguard.store.move.redis_target import Mark, RedisTarget
from runguard.store.move.rows import copy_rows
from runguard.store.move.snapshot import installation_of, take_snapshot
from runguard.store.move.source import DATABASE_FILE, STATE_FILE, Source, open_source
from runguard.store.move.state import StateCopy, source_in_redis
from runguard.store.move.state_transfer import transfer_state
from runguard.store.spend_tables import spend_sources

_Resource = TypeVar("_Resource", Database, RedisTarget)


@dataclass
class Outcome:
    database: str | None = None  # where this run put it
    state: str | None = None  # likewise
    already_there: list[str] = field(default_factory=list)  # the targets that were left as they are
    changed_since: list[str] = field(default_factory=list)  # files written to after they were moved


@dataclass
class _Work:
    installation: str
    move_id: str  # shared by all attempts at one move
    database: Database  # the one that holds the installation's data until this move is finished
    moves_database: bool
    earlier: list[dict[str, Any]]  # the moves in its audit log
    state: StateCopy | None = None  # if it is to be copied
    mark: Mark | None = None  # the one that Redis has, or is to get
    is_first_attempt: bool = True


def move(
    settings: Settings,
    progress: Progress,
    actor: Callable[[int], audit.Actor],
    reseal: Callable[[Connection], None],
    clock: Callable[[], float] = time.time,
) -> Outcome:
    """`reseal` is given the copy of the database before it travels."""
    if settings.database_url is None and settings.redis_url is None:
        raise MoveError("There is nowhere to move to. Set RUNGUARD_DATABASE_URL, RUNGUARD_REDIS_URL or both.")
    refuse_split_password("RUNGUARD_DATABASE_URL", settings.database_url or "")
    refuse_split_password("RUNGUARD_REDIS_URL", settings.redis_url or "")
    folder = settings.data_dir.expanduser()
    files = [DATABASE_FILE] if settings.redis_url is None else [DATABASE_FILE, STATE_FILE]
    with _in_plain_words(folder):
        if not any((folder / name).is_file() for name in files):
            raise nothing_to_move(f"{folder} has no {' or '.join(files)}")
        with open_source(folder, files) as source, contextlib.ExitStack() as cleanup:
            return _Move(settings, source, progress, actor, clock, cleanup).run(reseal)


@contextlib.contextmanager
def _in_plain_words(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MoveError(f"{error.filename or folder} cannot be read: {error.strerror}.") from None
    except DatabaseUnavailableError as error:
        raise MoveError(str(error)) from None
    except sqlite3.Error as error:
        raise MoveError(f"The copy of {folder / STATE_FILE} cannot be read: {error}.") from None
    except (psycopg.Error, exc.DBAPIError) as error:
        reason = str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
        raise MoveError(f"Postgres did not take the data: {reason}.") from None


class _Move:
    def __init__(
        self,
        settings: Settings,
        source: Source,
        progress: Progress,
        actor: Callable[[int], audit.Actor],
        clock: Callable[[], float],
        cleanup: contextlib.ExitStack,
    ) -> None:
        self._source, self._progress, self._actor, self._clock = source, progress, actor, clock
        self._settings, self._cleanup = settings, cleanup
        self._outcome = Outcome()
        self._postgres = self._closing(Database(settings)) if settings.database_url else None
        self._redis = self._closing(RedisTarget(settings.redis_url)) if settings.redis_url else None

    def run(self, reseal: Callable[[Connection], None]) -> Outcome:
        target, found = self._postgres, self._inspect_postgres()
        self._progress.say(f"Taking a snapshot of {self._source.folder}.")
        snapshot = take_snapshot(self._source, self._settings, self._clock(), self._cleanup)
        installation = installation_of(self._source, snapshot, target, found)
        moves_database = target is not None and plan.needs_database(
            target.name, found, installation, self._redis is not None
        )
        database = snapshot.database if moves_database or target is None else target
        assert database is not None
        with database.transaction() as connection:
            earlier = postgres.recorded_moves(connection)
        move_id = found.unfinished.move_id if found.unfinished else secrets.token_hex(8)
        work = _Work(installation, move_id, database, moves_database, earlier)
        self._plan_state(work, snapshot.state)
        if moves_database:
            with database.transaction(write=True) as connection:
                reseal(connection)
            self._begin_postgres(found, postgres.Unfinished(installation, move_id, work.state is not None))
        elif target is not None:
            fingerprints = (entry["database_fingerprint"] for entry in earlier if entry.get("database"))
            self._leave(target.name, DATABASE_FILE, next(fingerprints, None))
        try:
            with _in_plain_words(self._source.folder):
                self._write(work)
        except MoveError as error:
            raise MoveError(f"{error} The move is not finished, and can be run again.") from None
        return self._outcome

    def _plan_state(self, work: _Work, state: StateCopy | None) -> None:
        if (redis := self._redis) is None:
            return
        held = redis.inspect()
        if held.mark is not None and held.mark.with_database and self._postgres is None:
            raise MoveError(
                f"{redis.name} holds a move that included Postgres. Nothing was written. "
                "Set RUNGUARD_DATABASE_URL as it was then, or name an empty Redis."
            )
        with work.database.transaction() as connection:
            app_uids = postgres.app_uids(connection)
        together = work.move_id if work.moves_database else None
        work.mark, work.is_first_attempt = held.mark, held.mark is None
        if plan.needs_state(redis.name, held, work.installation, app_uids, state is not None, together):
            assert state is not None
            self._prepare_state(state, work.database, work.earlier)
            fingerprint = self._source.fingerprint(STATE_FILE)
            work.state, work.mark = (
                state,
                Mark(work.installation, work.move_id, fingerprint, work.moves_database),
            )
        elif held.mark is not None or held.app_uids & app_uids:
            self._leave(redis.name, STATE_FILE, held.mark.fingerprint if held.mark else None)

    def _write(self, work: _Work) -> None:
        mark = work.mark
        if self._redis is not None and mark is not None and work.state is not None:
            self._redis.set_mark(mark, only_first=work.is_first_attempt)
        with self._last_transaction() as connection:
            if connection is not None and work.moves_database:
                self._copy_database(work.database, connection)
            if work.state is not None and mark is not None:
                self._copy_state(work.state, work.database, mark)
            if connection is not None:
                self._source.check_is_at_rest()
                recorded = {entry.get("state_move") for entry in work.earlier}
                unrecorded = mark if mark is not None and mark.move_id not in recorded else None
                if work.moves_database or unrecorded:
                    self._record(connection, work.moves_database, unrecorded)

    def _closing(self, resource: _Resource) -> _Resource:
        self._cleanup.callback(resource.close)
        return resource

    def _inspect_postgres(self) -> postgres.Contents:
        if self._postgres is None:
            return postgres.Contents()
        try:
            with self._postgres.transaction() as connection:
                postgres.hold_alone(connection)  # Postgres may still be undoing a killed attempt
                return postgres.inspect(connection)
        except DatabaseUnavailableError as error:
            raise MoveError(f"{error} Check that it runs, and RUNGUARD_DATABASE_URL.") from None

    def _prepare_state(self, state: StateCopy, database: Database, earlier: list[dict[str, Any]]) -> None:
        assert self._redis is not None
        # The same file always gives its queue the same name, so a second delivery of it can be noticed.
        name = f"moved{self._source.fingerprint(STATE_FILE)}"

        def stored_batch(source: str) -> int:
            with database.transaction() as connection:
                query = select(spend_sources.c.number).where(spend_sources.c.source == source)
                return connection.scalar(query) or 0

        if any(entry.get("state") for entry in earlier) or stored_batch(source_in_redis(name)):
            raise MoveError(
                f"The state file was moved before, but {self._redis.name} does not have that move. Copying it "
                "again would bring back old sessions and count spend twice. Nothing was written. Name the "
                "Redis of that move, or start the servers with this one as it is."
            )
        if database is self._postgres:
            with database.transaction(write=True) as connection:
                schema.migrate(connection)
        state.prepare(name, stored_batch, self._redis.is_cluster)

    def _leave(self, target: str, file: str, moved_fingerprint: str | None) -> None:
        self._outcome.already_there.append(target)
        if (
            moved_fingerprint
            and self._source.has(file)
            and self._source.fingerprint(file) != moved_fingerprint
        ):
            self._outcome.changed_since.append(str(self._source.folder / file))

    def _begin_postgres(self, found: postgres.Contents, unfinished: postgres.Unfinished) -> None:
        assert self._postgres is not None
        with self._postgres.transaction(write=True) as connection:
            postgres.hold_alone(connection)
            if postgres.has_other_clients(connection) or postgres.inspect(connection) != found:
                raise MoveError(
                    f"A server, or another program, is using {self._postgres.name}. Nothing was written. "
                    "Stop it, then run `runguard move` again."
                )
            postgres.mark_unfinished(connection, unfinished)
        if found.unfinished is not None:
            self._progress.say("An earlier move did not finish, so this one starts afresh.")
        elif found.installation is not None:
            self._progress.say("Replacing the target's unused demo account. Its two keys will stop working.")

    @contextlib.contextmanager
    def _last_transaction(self) -> Iterator[Connection | None]:
        if self._postgres is None:
            yield None
            return
        with self._postgres.transaction(write=True) as connection:
            postgres.hold_alone(connection)
            yield connection

    def _copy_database(self, sqlite: Database, connection: Connection) -> None:
        assert self._postgres is not None
        self._progress.say(f"Copying the database to {self._postgres.name}.")
        postgres.mark_finished(connection)  # first, since it fails if another move has got there meanwhile
        counts, spent = copy_rows(sqlite, connection, self._progress)
        self._progress.say(
            f"Checked: {sum(counts.values()):,} rows and {usd(spent)} of spend, on both sides."
        )
        self._outcome.database = self._postgres.name

    def _copy_state(self, state: StateCopy, database: Database, mark: Mark) -> None:
        redis = self._redis
        assert redis is not None
        transfer_state(state, database, redis, self._progress, self._clock)
        self._source.check_is_at_rest()
        mark.is_copied = True
        redis.set_mark(mark)
        self._outcome.state = redis.name

    def _record(self, connection: Connection, with_database: bool, mark: Mark | None) -> None:
        """A later run reads these entries, to know what has been moved."""
        after: dict[str, str] = {}
        if with_database:
            after |= {"database": "Postgres", "database_fingerprint": self._source.fingerprint(DATABASE_FILE)}
        if mark is not None:
            after |= {"state": "Redis", "state_move": mark.move_id}
        before: dict[str, str] = {store: "SQLite" for store in ("database", "state") if store in after}
        for account_id in postgres.account_ids(connection):
            actor = self._actor(account_id)
            audit.record(connection, actor, postgres.MOVE_ACTION, audit.Target(None), before, after)
