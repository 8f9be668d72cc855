"""One move, from the first look at the targets to the last commit.

Redis is filled first. It owns nothing, so the next attempt may clear it. Postgres is then filled in one transaction.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psycopg
from sqlalchemy.exc import DBAPIError

from runguard.accounts import audit
from runguard.db import schema
from runguard.db.database import Connection, Database, DatabaseUnavailableError
from runguard.move import postgres, redis_target
from runguard.move.base import MoveError, Progress, nothing_to_move, refuse_split_password
from runguard.move.resealing import reseal_copy
from runguard.move.rows import attach_state, copy_rows, ledger_revisions
from runguard.move.source import DATABASE_FILE, STATE_FILE, Source, open_source
from runguard.services import Services
from runguard.settings import Settings
from runguard.state.base import StoreBusyError, StoreUnavailableError
from runguard.state.redis.store import RedisStore
from runguard.upgrade.old_file import OldFile

_TIMEOUT_SECONDS = 10  # no agent is waiting
_NEVER_MERGES = "A move never merges. Nothing was written."


@dataclass
class Outcome:
    database: str | None = None  # where this run put it
    state: str | None = None  # likewise
    already_there: list[str] = field(default_factory=list)  # the targets that were left as they are
    has_changed_since: bool = False  # the folder was written to after it had been moved
    warnings: list[str] = field(default_factory=list)


def move(
    settings: Settings,
    progress: Progress,
    actor: Callable[[int], audit.Actor],
    clock: Callable[[], float] = time.time,
) -> Outcome:
    if settings.database_url is None and settings.redis_url is None:
        raise MoveError("There is nowhere to move to. Set RUNGUARD_DATABASE_URL, RUNGUARD_REDIS_URL or both.")
    refuse_split_password("RUNGUARD_DATABASE_URL", settings.database_url or "")
    refuse_split_password("RUNGUARD_REDIS_URL", settings.redis_url or "")
    folder = settings.data_dir.expanduser()
    with _in_plain_words(folder):
        if not any((folder / name).is_file() for name in (DATABASE_FILE, STATE_FILE)):
            raise nothing_to_move(f"{folder} has no {DATABASE_FILE} or {STATE_FILE}")
        with open_source(folder) as source, contextlib.ExitStack() as cleanup:
            return _Move(settings, source, progress, actor, clock, cleanup).run()


@contextlib.contextmanager
def _in_plain_words(folder: Path, advice: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MoveError(f"{error.filename or folder} cannot be read: {error.strerror}.{advice}") from None
    except (MoveError, DatabaseUnavailableError, StoreUnavailableError) as error:
        raise MoveError(f"{error}{advice}") from None
    except StoreBusyError:
        raise MoveError(f"The Redis cluster is moving slots. Wait until it has finished.{advice}") from None
    except (psycopg.Error, DBAPIError) as error:
        reason = str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
        raise MoveError(f"Postgres did not take the data: {reason}.{advice}") from None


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
        self._settings, self._source, self._progress = settings, source, progress
        self._actor, self._clock, self._cleanup = actor, clock, cleanup
        self._outcome = Outcome()
        self._timeout = max(settings.store_timeout_seconds, _TIMEOUT_SECONDS)
        # The loop runs only for each call, so that Ctrl-C also stops the blocking work in between.
        self._wait = cleanup.enter_context(asyncio.Runner()).run
        self._postgres = self._redis = None
        if settings.database_url is not None:
            self._postgres = cleanup.enter_context(contextlib.closing(Database(settings)))
        if settings.redis_url is not None:
            redis = self._redis = RedisStore(settings.redis_url, self._timeout)
            cleanup.callback(lambda: self._wait(redis.close()))

    def run(self) -> Outcome:
        found, is_in_use = self._inspect_postgres()
        self._progress.say(f"Taking a snapshot of {self._source.folder}.")
        self._source.copy()
        copy = self._open(database_url=None)
        installation = self._installation(copy, found)
        is_in_postgres = installation == found.installation
        if self._postgres is not None:
            self._plan_postgres(self._postgres, found, is_in_postgres)
        origin = self._open(self._settings.database_url) if is_in_postgres else copy
        held = self._plan_redis(origin, installation, found.moves if is_in_postgres else None)
        moves_database = self._postgres is not None and not is_in_postgres
        if held is None and not moves_database:
            return self._outcome
        if self._postgres is not None and is_in_use:
            raise _in_use(self._postgres)
        if self._postgres is None:
            self._refuse_earlier_state(copy)
        # An earlier release's state stays in the file when it has been moved, and must not return from there.
        is_in_redis = self._redis is not None and held is None
        is_file_current = not is_in_redis and not any("state" in entry for entry in found.moves)

        with _in_plain_words(self._source.folder, " The move is not finished, and can be run again."):
            with origin.database.transaction(write=True) as connection:
                schema.migrate(connection, self._settings)
                accounts = postgres.account_ids(connection)
            if is_file_current:
                self._wait(origin.upgrade_state())
            if self._redis is not None and held is not None:
                self._progress.say(f"Copying live sessions to {self._redis.name}.")
                self._wait(redis_target.claim_and_clear(self._redis, held, installation))
                sql, clock = origin.state.sql, self._clock
                self._wait(
                    redis_target.fill(self._redis, sql, accounts, self._timeout, clock, self._progress)
                )
                self._source.check_is_at_rest()
                self._outcome.state = self._redis.name
            if self._postgres is not None:
                with self._postgres.transaction(write=True) as connection:
                    if moves_database:
                        self._fill_postgres(self._postgres, connection, copy.database, found)
                    self._record(connection, accounts)
                    self._source.check_is_at_rest()
        return self._outcome

    def _open(self, database_url: str | None) -> Services:
        """The stores of a server without Redis, on the copy of the folder."""
        changes = {"data_dir": self._source.copies, "store_timeout_seconds": self._timeout}
        settings = self._settings.model_copy(
            update=changes | {"database_url": database_url, "redis_url": None}
        )
        services = Services(settings, self._clock)
        self._cleanup.callback(lambda: self._wait(services.close()))
        return services

    def _inspect_postgres(self) -> tuple[postgres.Contents, bool]:
        """With whether a server is using it."""
        if self._postgres is None:
            return postgres.Contents(), False
        with (
            _in_plain_words(self._source.folder, " Check that it runs, and RUNGUARD_DATABASE_URL."),
            self._postgres.transaction() as connection,
        ):
            postgres.hold_alone(connection)  # Postgres may still be undoing a killed attempt
            return postgres.inspect(connection), postgres.has_other_clients(connection)

    def _installation(self, copy: Services, found: postgres.Contents) -> str:
        folder, database = self._source.folder, copy.database
        database.name = f"The database file {folder / DATABASE_FILE}"
        with database.transaction(write=True) as connection:
            if schema.is_from_later_release(connection):
                raise MoveError(
                    f"{database.name} is from a later release of RunGuard. Move it with that release."
                )
            schema.migrate(connection, self._settings)
            installation = postgres.installation_of(connection)
        if installation := installation or found.installation:  # or it has used Postgres from the start
            return installation
        raise MoveError(
            f"There is nothing to move: {folder} holds no account. Set RUNGUARD_DATA_DIR to the folder that the "
            "server used, and RUNGUARD_DATABASE_URL to its Postgres database if it had one."
        )

    def _plan_postgres(self, target: Database, found: postgres.Contents, has_it_already: bool) -> None:
        if has_it_already:
            self._outcome.already_there.append(target.name)
            if moved := {entry.get("database_fingerprint") for entry in found.moves} - {None}:
                has_file = self._source.has(DATABASE_FILE)
                self._outcome.has_changed_since = has_file and self._source.fingerprint() not in moved
        elif found.other_data is not None:
            raise MoveError(
                f"{target.name} already holds {found.other_data}. {_NEVER_MERGES} "
                "Create an empty database, and name it in RUNGUARD_DATABASE_URL."
            )

    def _plan_redis(
        self, origin: Services, installation: str, moves: Sequence[dict[str, str]] | None
    ) -> redis_target.Contents | None:
        """What Redis holds, if it is to be filled. `moves` is None unless Postgres has the data already."""
        if (redis := self._redis) is None:
            return None
        with _in_plain_words(self._source.folder, " Check RUNGUARD_REDIS_URL."):
            held = self._wait(redis_target.inspect(redis))
        if held.has_earlier_format:
            raise MoveError(
                f"{redis.name} holds the state of an earlier release. Nothing was written. If it is this "
                "installation's, first start `runguard serve` once with the settings that it had. Otherwise name "
                "an empty Redis in RUNGUARD_REDIS_URL."
            )
        with origin.database.transaction() as connection:
            is_ours = held.is_used_by(postgres.identifiers(connection))
            if is_ours and moves is None:
                self._refuse_stale_folder(redis, held, connection)
        is_finished = held.claimed_by == installation and any(m.get("state") == "Redis" for m in moves or ())
        if is_ours or is_finished:
            # Its outbox stays too. Revisions and streams travel with the ledger, so a server takes it up from there.
            self._outcome.already_there.append(redis.name)
            return None
        if other := held.other_data(installation):
            raise MoveError(
                f"{redis.name} already holds another RunGuard's data ({other}). {_NEVER_MERGES} "
                "Name an empty Redis, or an unused database number, in RUNGUARD_REDIS_URL."
            )
        return held

    def _refuse_earlier_state(self, copy: Services) -> None:
        """The ledger stays in the folder, which only a server may convert."""
        old = OldFile(copy.settings)
        self._wait(old.aclose())
        if old.is_surely_unconverted:
            raise MoveError(
                f"{self._source.folder} is from an earlier release, and would stay in use. Nothing was written. "
                "Start `runguard serve` on it once without RUNGUARD_REDIS_URL, stop it, and run the move again."
            )

    def _refuse_stale_folder(self, redis: RedisStore, held: redis_target.Contents, copy: Connection) -> None:
        attach_state(copy, self._source.copies / STATE_FILE)
        revisions = ledger_revisions(copy)
        is_ahead = any(revision > revisions.get(account, 0) for account, revision in held.revisions.items())
        if is_ahead or held.listing.revision > postgres.listing_revision(copy):
            raise MoveError(
                f"{redis.name} has been used with another database since, so the data folder is out of date. "
                "Nothing was written. Name that database in RUNGUARD_DATABASE_URL, or start over with an empty Redis."
            )

    def _fill_postgres(
        self, target: Database, connection: Connection, copy: Database, found: postgres.Contents
    ) -> None:
        postgres.hold_alone(connection)
        if postgres.inspect(connection) != found:
            raise _in_use(target)
        if found.installation is not None:
            self._progress.say("Replacing the target's unused demo account. Its two keys will stop working.")
        self._progress.say(f"Copying the database to {target.name}.")
        schema.migrate(connection, self._settings)
        with copy.transaction(write=True) as source:
            self._outcome.warnings += reseal_copy(self._settings, source)
            attach_state(source, self._source.copies / STATE_FILE)
            copy_rows(source, connection, self._redis is None, self._progress)
        self._outcome.database = target.name

    def _record(self, connection: Connection, accounts: list[int]) -> None:
        """A later run reads these entries, to know what has been moved."""
        before, after = {"state": "Postgres"}, {"state": "Redis" if self._redis else "Postgres"}
        if self._outcome.database:
            is_in_redis = self._redis is not None and not self._outcome.state
            before = {"database": "SQLite", "state": "Redis" if is_in_redis else "SQLite"}
            after |= {"database": "Postgres", "database_fingerprint": self._source.fingerprint()}
        for account in accounts:
            audit.record(
                connection, self._actor(account), postgres.MOVE_ACTION, audit.Target(None), before, after
            )


def _in_use(target: Database) -> MoveError:
    return MoveError(
        f"A server, or another program, is using {target.name}. Stop it, then run `runguard move` again."
    )
