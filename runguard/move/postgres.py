"""Postgres as the target: what it holds, and whose data that is."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select, text
from sqlalchemy import table as any_table
from xxhash import xxh3_64_hexdigest

from runguard.accounts.audit import audit_entries
from runguard.accounts.tables import accounts, apps, directory_revision, keys
from runguard.db import schema
from runguard.history.all_tables import metadata
from runguard.state.sql import tables as state

MOVE_ACTION = "data.moved"

# What a migration fills, and what starting a server and signing in to look around leaves behind.
_NO_ONES_WORK = {
    "directory_revision",
    "customer_caps_revision",
    "logins",
    "key_uses",
    "price_lists",
    "spend_sources",
    "state_accounts",
    "submissions",
    "tombstones",
}
_DROPPED_TABLES = {"spend_ranks"}  # an earlier release has them
_DEMO_TABLES = {"accounts", "apps", "keys"}
_NAMES_SHOWN = 5

_TABLES = text("""
    SELECT relname FROM pg_class
    WHERE relnamespace = current_schema()::regnamespace AND relkind IN ('r', 'p')
      AND oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e')  -- not an extension's
""")
# A server polls every second. Tools such as psql give an application name of their own.
_OTHER_CLIENTS = text("""
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND pid != pg_backend_pid()
      AND backend_type = 'client backend' AND application_name = current_setting('application_name')
      AND state_change > now() - interval '3 seconds' AND query != ''
""")


class Contents(NamedTuple):
    installation: str | None = None
    other_data: str | None = None  # in words; None if there is nothing, or just an untouched demo account
    moves: Sequence[dict[str, Any]] = ()  # what the audit log says of each earlier move


def installation_of(connection: Connection) -> str | None:
    """A name for a set of data that neither use nor a move changes. It comes from the first account."""
    first = connection.execute(select(accounts.c.name, accounts.c.created_at).order_by("id").limit(1)).first()
    return first and xxh3_64_hexdigest(f"{first.name} {first.created_at.isoformat()}".encode())


def inspect(connection: Connection) -> Contents:
    """It only reads, and so must understand the schema of any earlier release."""
    present = set(connection.scalars(_TABLES))
    ours = (
        {*metadata.tables, *state.metadata.tables, *_DROPPED_TABLES}
        if "alembic_version" in present
        else set()
    )
    if schema.is_from_later_release(connection):
        return Contents(other_data="the tables of a later release of RunGuard, or of another program")
    installation = installation_of(connection) if accounts.name in present & ours else None
    moves = _recorded_moves(connection) if audit_entries.name in present & ours else []
    if foreign := sorted(present - ours - {"alembic_version"}):
        return Contents(installation, f"tables that are not RunGuard's ({_some(foreign)})", moves)
    used = {
        name
        for name in present & ours - _NO_ONES_WORK
        if connection.scalar(select(1).select_from(any_table(name)).limit(1))
    }
    if not used or (used == _DEMO_TABLES and _is_as_first_created(connection)):
        return Contents(installation)
    names = _some(list(connection.scalars(select(accounts.c.name).order_by("id").limit(_NAMES_SHOWN + 1))))
    return Contents(installation, f"other data (accounts: {names}; rows in: {_some(sorted(used))})", moves)


def has_other_clients(connection: Connection) -> bool:
    found = bool(connection.scalar(_OTHER_CLIENTS))
    # If this move is killed, the next must not take it for a server while Postgres tidies up after it.
    connection.exec_driver_sql("SET application_name = 'runguard move'")
    return found


def hold_alone(connection: Connection) -> None:
    """For the rest of this transaction, however long it takes, other moves and starting servers wait."""
    connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
    schema.lock(connection)


def account_ids(connection: Connection) -> list[int]:
    return list(connection.scalars(select(accounts.c.id).order_by("id")))


def identifiers(connection: Connection) -> set[str]:
    """What no other installation has."""
    return {*connection.scalars(select(apps.c.uid)), *connection.scalars(select(keys.c.hash))}


def listing_revision(connection: Connection) -> str:
    return str(connection.scalar(select(directory_revision.c.revision)))


def _recorded_moves(connection: Connection) -> list[dict[str, Any]]:
    first_account = select(func.min(accounts.c.id)).scalar_subquery()
    columns = audit_entries.c
    query = select(columns.after).where(columns.account_id == first_account, columns.action == MOVE_ACTION)
    return list(connection.scalars(query))


def _is_as_first_created(connection: Connection) -> bool:
    """Whether the accounts, apps and keys are those of a first `runguard serve`, unchanged."""
    found = connection.execute(select(accounts.c.name, accounts.c.created_at).limit(2)).all()
    if [name for name, _ in found] != ["default"]:
        return False
    first_apps = connection.execute(select(apps.c.app_id, apps.c.policy).limit(2)).all()
    first_keys = connection.execute(select(keys.c.created_at, keys.c.revoked_at).limit(3)).all()
    return [*map(tuple, first_apps), *map(tuple, first_keys)] == [("demo", {}), *[(found[0][1], None)] * 2]


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (", …" if len(names) > _NAMES_SHOWN else "")
