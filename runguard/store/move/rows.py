"""Copies every table from SQLite to Postgres, and compares the two."""

import json
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

import psycopg
from sqlalchemy import JSON, Connection, Table, Text, cast, func, select

from runguard.store.all_tables import metadata
from runguard.store.database import Database
from runguard.store.login_tables import submissions
from runguard.store.move.base import MoveError, Progress
from runguard.store.spend_tables import spend, to_usd

# The driver buffers whatever Postgres has not read yet, so each COPY ends after this much.
_CHARACTERS_IN_A_COPY = 4_000_000
_MILLION = 10**6
# A form's submission matters for a minute, and only to the server that took it.
_CARRIED = [table for table in metadata.sorted_tables if table is not submissions]

Counts = dict[str, int]


def count_rows(connection: Connection) -> Counts:
    return {
        table.name: connection.execute(select(func.count()).select_from(table)).scalar_one()
        for table in _CARRIED
    }


def total_spend(connection: Connection) -> Decimal:
    picos = spend.c.cost_picos  # summed in two halves, which cannot overflow SQLite's integers
    sums = select(*map(func.sum, (spend.c.cost_dollars, picos // _MILLION, picos % _MILLION)))
    dollars, high, low = (int(part or 0) for part in connection.execute(sums).one())
    return to_usd(dollars, high * _MILLION + low)


def copy_rows(source: Database, target: Connection, progress: Progress) -> tuple[Counts, Decimal]:
    """Replaces all that the target holds. Returns the counts and the spend, which are equal on both sides."""
    with source.transaction() as connection:
        counts, spent = count_rows(connection), total_spend(connection)
    names = ", ".join(map(target.dialect.identifier_preparer.format_table, metadata.sorted_tables))
    target.exec_driver_sql(f"TRUNCATE {names}")
    for table in _CARRIED:
        if total := counts[table.name]:
            _write(target, table, progress.track(table.name.replace("_", " "), _read(source, table), total))
        _advance_sequence(target, table)
    target.exec_driver_sql(f"ANALYZE {names}")
    for name, arrived in count_rows(target).items():
        if arrived != counts[name]:
            raise MoveError(f"The table {name} has {counts[name]:,} rows, but {arrived:,} arrived.")
    if (arrived_usd := total_spend(target)) != spent:
        raise MoveError(f"The spend is ${spent:f}, but ${arrived_usd:f} arrived.")
    return counts, spent


def _read(source: Database, table: Table) -> Iterator[Sequence[Any]]:
    """JSON stays text, which is quicker, and keeps its null apart from SQL's."""
    is_json = [isinstance(column.type, JSON) for column in table.c]
    columns = [cast(column, Text) if isinstance(column.type, JSON) else column for column in table.c]
    with source.transaction() as connection:
        for row in connection.execute(select(*columns)):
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
                room -= sum(len(value) if isinstance(value, str) else 8 for value in row)
                if room < 0:
                    break


def _advance_sequence(target: Connection, table: Table) -> None:
    if (column := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, column.name)
        target.execute(select(func.setval(sequence, func.coalesce(func.max(column), 0) + 1, False)))
