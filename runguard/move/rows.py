"""Copies every table from SQLite to Postgres, and compares the two."""

import json
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import psycopg
from sqlalchemy import JSON, ColumnElement, Connection, Table, Text, cast, func, select, true

from runguard.accounts.submissions import submissions
from runguard.history.all_tables import metadata
from runguard.history.spend.tables import spend, to_usd
from runguard.move.base import MoveError, Progress
from runguard.state.copies import NO_ACCOUNT
from runguard.state.sql import tables as state

# The driver buffers whatever Postgres has not read yet, so each COPY ends after this much.
_CHARACTERS_IN_A_COPY = 4_000_000
_MILLION = 10**6
_TABLES = [*metadata.sorted_tables, *state.metadata.sorted_tables]


def attach_state(source: Connection, file: Path) -> None:
    """From now on this connection to the database file also finds the state file's tables."""
    if not source.exec_driver_sql("SELECT 1 FROM pragma_database_list WHERE name = 'state'").first():
        source.exec_driver_sql("ATTACH ? AS state", (str(file),))


def ledger_revisions(source: Connection) -> dict[int, int]:
    return {row.account: row.revision for row in source.execute(select(state.accounts))}


def copy_rows(source: Connection, target: Connection, with_records: bool, progress: Progress) -> None:
    """Replaces all that the target holds."""
    # A form's submission matters for a minute, and only to the server that took it.
    left_behind = [submissions] if with_records else [submissions, state.records, state.parts]
    names = ", ".join(map(target.dialect.identifier_preparer.format_table, _TABLES))
    target.exec_driver_sql(f"TRUNCATE {names}")
    total = 0
    for table in (table for table in _TABLES if table not in left_behind):
        if count := _count(source, table):
            _write(target, table, _read(source, table, progress))
            progress.say(f"  {table.name}: {count:,}")
        if (arrived := _count(target, table)) != count:
            raise MoveError(f"The table {table.name} has {count:,} rows, but {arrived:,} arrived.")
        _advance_sequence(target, table)
        total += count
    target.exec_driver_sql(f"ANALYZE {names}")
    if (spent := _total_spend(source)) != (arrived_usd := _total_spend(target)):
        raise MoveError(f"The spend is ${spent:f}, but ${arrived_usd:f} arrived.")
    progress.say(f"Checked: {total:,} rows and ${spent:f} of stored spend, on both sides.")


def _is_carried(table: Table) -> ColumnElement[bool]:
    """A server's copies of the database have no place in the database itself, where no erasure would find them."""
    return table.c.account > NO_ACCOUNT if table.metadata is state.metadata else true()


def _count(connection: Connection, table: Table) -> int:
    return connection.execute(select(func.count()).select_from(table).where(_is_carried(table))).scalar_one()


def _total_spend(connection: Connection) -> Decimal:
    picos = spend.c.cost_picos  # summed in two halves, which cannot overflow SQLite's integers
    sums = select(*map(func.sum, (spend.c.cost_dollars, picos // _MILLION, picos % _MILLION)))
    dollars, high, low = (int(part or 0) for part in connection.execute(sums).one())
    return to_usd(dollars, high * _MILLION + low)


def _read(source: Connection, table: Table, progress: Progress) -> Iterator[Sequence[Any]]:
    """JSON stays text, which is quicker, and keeps its null apart from SQL's."""
    is_json = [isinstance(column.type, JSON) for column in table.c]
    columns = [cast(column, Text) if isinstance(column.type, JSON) else column for column in table.c]
    for done, row in enumerate(source.execute(select(*columns).where(_is_carried(table)))):
        progress.count(table.name, done)
        yield list(map(_for_postgres, row, is_json))


def _for_postgres(value: Any, is_json: bool) -> Any:
    """SQLite takes NUL in text and NaN in JSON. Postgres takes neither."""
    if not isinstance(value, str):
        return value
    if is_json and ("NaN" in value or "Infinity" in value):
        return json.dumps(json.loads(value, parse_constant=lambda _: None))
    return value.replace("\0", "␀")


def _write(target: Connection, table: Table, rows: Iterator[Sequence[Any]]) -> None:
    quoted = target.dialect.identifier_preparer
    statement = (
        f"COPY {quoted.format_table(table)} ({', '.join(map(quoted.format_column, table.c))}) FROM STDIN"
    )
    driver = target.connection.driver_connection
    assert isinstance(driver, psycopg.Connection)
    for first in rows:
        room = _CHARACTERS_IN_A_COPY
        with driver.cursor() as cursor, cursor.copy(statement.encode()) as copy:
            for row in chain([first], rows):
                copy.write_row(row)
                room -= sum(len(value) if isinstance(value, str | bytes) else 8 for value in row)
                if room < 0:
                    break


def _advance_sequence(target: Connection, table: Table) -> None:
    if (column := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, column.name)
        target.execute(select(func.setval(sequence, func.coalesce(func.max(column), 0) + 1, False)))
