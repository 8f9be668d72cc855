"""Storing and pruning spend. `query` reads it."""

import copy
import logging
import operator
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from itertools import compress
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Delete,
    Table,
    Text,
    bindparam,
    case,
    cast,
    delete,
    exc,
    func,
    literal_column,
    select,
    tuple_,
)
from sqlalchemy.dialects.postgresql import JSONB

from runguard.accounts.tables import apps
from runguard.common.money import MAX_USD, PICOS
from runguard.common.times import utc
from runguard.db.database import upsert
from runguard.db.tables import indexed_name
from runguard.guard.history_rows import SpendRow
from runguard.history.spend.tables import (
    NO_HOUR,
    SUM_TABLES,
    SUMS,
    spend,
    spend_minutes,
    spend_recent,
    spend_sources,
    spend_totals,
    to_picos,
)

RETENTION = timedelta(days=400)
HOURS_RETENTION = timedelta(days=35)  # after which a day's hours are merged
_MINUTES_KEPT = {spend_minutes: 30 * 24 * 60, spend_recent: 3 * 60}
_PRUNE_BATCH = 2000
_ROWS_AT_ONCE = 10_000
_WRITERS_LOCK = 0x52475370656E64  # "RGSpend"
_MAX_TOKENS = 10**15  # in one row, so that absurd reports cannot overflow a sum

log = logging.getLogger(__name__)

_Row = tuple[Any, ...]


class _Charge(NamedTuple):
    """Its labels have the names of the tables' columns. A table sums over those that it lacks."""

    cost: int  # in picodollars
    fallback: int  # likewise
    input_tokens: int
    output_tokens: int
    app_uid: str
    customer_id: str = ""
    model: str = ""
    key_id: str = ""
    day: date | None = None
    hour: int = NO_HOUR
    minute: int = 0


def claim_numbers(connection: Connection, numbered: Sequence[tuple[str, int]]) -> list[bool]:
    """For each source and number, in rising order: whether no server has stored it yet."""
    wait_for_other_writers(connection)
    stored = select(spend_sources).where(spend_sources.c.source.in_({source for source, _ in numbered}))
    highest = {row.source: row.number for row in connection.execute(stored)}
    are_new = [number > highest.get(source, 0) for source, number in numbered]
    if raised := dict(compress(numbered, are_new)):
        statement = upsert(connection, spend_sources)
        connection.execute(
            statement.on_conflict_do_update(
                index_elements=["source"], set_={"number": statement.excluded.number}
            ),
            [{"source": source, "number": number} for source, number in raised.items()],
        )
    return are_new


def store_spend(connection: Connection, rows: Sequence[tuple[SpendRow, float]]) -> None:
    """Each row comes with the time of its commit. Drops bad rows, and those of unknown apps."""
    if not rows:
        return
    wait_for_other_writers(connection)
    # The lock keeps an app from being removed before the commit.
    known = select(apps.c.uid).where(apps.c.uid.in_({row.app_uid for row, _ in rows}))
    uids = set(connection.scalars(known.with_for_update(read=True, key_share=True)))
    sums: dict[_Row, tuple[SpendRow, int]] = {}
    for row, at in rows:
        is_sound = row.cost_usd.is_finite() and abs(row.cost_usd) <= MAX_USD  # or it would spoil a good sum
        minute, owners = int(at // 60), (row.app_uid, row.key_id, row.customer_id)
        label = *owners, row.day, row.hour, minute, row.model, row.is_fallback, is_sound
        if (found := sums.get(label)) is None:
            sums[label] = copy.copy(row), minute
        else:
            total = found[0]
            total.cost_usd += row.cost_usd
            total.input_tokens += row.input_tokens
            total.output_tokens += row.output_tokens
    _store_good_rows(connection, [(row, minute) for row, minute in sums.values() if row.app_uid in uids])


def prune_spend(connection: Connection, now: float) -> int:
    """Delete or merge one batch of expired spend, and say how many rows. Call it until it says 0."""
    wait_for_other_writers(connection)
    return _delete_minutes(connection, now) or _delete_days(connection, now) or _merge_hours(connection, now)


def disown_some_spend(connection: Connection, app_uid: str, customer_id: str) -> int:
    """Move one batch of a customer's spend to no customer, and say how many rows. Call it until it says 0."""
    wait_for_other_writers(connection)
    return sum(
        _relabel_some(
            connection, t, (t.c.app_uid == app_uid) & (t.c.customer_id == customer_id), customer_id=""
        )
        for t in (spend, spend_recent)
    )


def wait_for_other_writers(connection: Connection) -> None:
    """Writers would queue at their apps' totals anyway, and with one lock they cannot deadlock."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_WRITERS_LOCK)))


def _delete_minutes(connection: Connection, now: float) -> int:
    return sum(
        connection.execute(_removal(table, table.c.minute < int(now // 60) - kept)).rowcount
        for table, kept in _MINUTES_KEPT.items()
    )


def _delete_days(connection: Connection, now: float) -> int:
    is_expired = spend_totals.c.day < (utc(now) - RETENTION).date()
    for table, is_that_day in _one_day(connection, is_expired):
        if deleted := connection.execute(_removal(table, is_that_day)).rowcount:
            return deleted
    return 0


def _merge_hours(connection: Connection, now: float) -> int:
    is_expired = (spend_totals.c.day < (utc(now) - HOURS_RETENTION).date()) & (spend_totals.c.hour != NO_HOUR)
    for table, is_that_day in _one_day(connection, is_expired):
        if merged := _relabel_some(connection, table, is_that_day & (table.c.hour != NO_HOUR), hour=NO_HOUR):
            return merged
    return 0


def _one_day(connection: Connection, wanted: ColumnElement[bool]) -> list[tuple[Table, ColumnElement[bool]]]:
    """One app's rows of one day. The totals come last, since the day is found by them."""
    if (found := connection.execute(select(spend_totals).where(wanted).limit(1)).first()) is None:
        return []
    return [(t, (t.c.app_uid == found.app_uid) & (t.c.day == found.day)) for t in (spend, spend_totals)]


def _removal(table: Table, wanted: ColumnElement[bool]) -> Delete:
    batch = select(*table.primary_key).where(wanted).limit(_PRUNE_BATCH)
    return delete(table).where(tuple_(*table.primary_key).in_(batch))


def _relabel_some(connection: Connection, table: Table, wanted: ColumnElement[bool], **labels: Any) -> int:
    charges = []
    for row in connection.execute(_removal(table, wanted).returning(table)).mappings().all():
        dollars, picos, fallback_dollars, fallback_picos, read, written = (row[name] for name in SUMS)
        amounts = dollars * PICOS + picos, fallback_dollars * PICOS + fallback_picos, read, written
        charges.append(_Charge(*amounts, **{c.name: row[c.name] for c in table.primary_key} | labels))
    if charges:
        _add(connection, table, charges)
    return len(charges)


def _store_good_rows(connection: Connection, rows: Sequence[tuple[SpendRow, int]]) -> None:
    if not rows:
        return
    try:
        with connection.begin_nested():
            charges = [_charge(row, minute) for row, minute in rows]
            for table in SUM_TABLES:
                _add(connection, table, charges)
    except (exc.DataError, exc.IntegrityError, ValueError, ArithmeticError) as error:
        if len(rows) == 1:
            log.error("Spend of $%s cannot be stored: %s", rows[0][0].cost_usd, type(error).__name__)
            return
        half = len(rows) // 2
        _store_good_rows(connection, rows[:half])
        _store_good_rows(connection, rows[half:])


def _charge(row: SpendRow, minute: int) -> _Charge:
    cost = to_picos(row.cost_usd)
    return _Charge(
        *(cost, cost if row.is_fallback else 0, row.input_tokens, row.output_tokens),
        *(row.app_uid, indexed_name(row.customer_id), indexed_name(row.model), row.key_id),
        *(date.fromisoformat(row.day), NO_HOUR if row.hour is None else row.hour, minute),
    )


def _summed(charges: Iterable[_Charge], table: Table) -> list[_Row]:
    key_of = operator.attrgetter(*(column.name for column in table.primary_key))
    sums: dict[_Row, _Row] = {}
    for charge in charges:
        key, amounts = key_of(charge), charge[:4]
        sums[key] = tuple(map(operator.add, sums[key], amounts)) if key in sums else amounts
    return [
        (
            *key,
            *divmod(cost, PICOS),
            *divmod(fallback, PICOS),
            min(read, _MAX_TOKENS),
            min(written, _MAX_TOKENS),
        )
        for key, (cost, fallback, read, written) in sums.items()
    ]


def _add(connection: Connection, table: Table, charges: Iterable[_Charge]) -> None:
    """Adds each charge to the stored row that has its labels."""
    rows = _summed(charges, table)
    statement = upsert(connection, table)
    added: dict[str, Any] = {c.name: c + statement.excluded[c.name] for c in table.c if not c.primary_key}
    for name, total in added.items():
        if name.endswith("_picos"):
            added[name.replace("_picos", "_dollars")] += total // PICOS
            added[name] = total % PICOS
        elif name.endswith("_tokens"):
            added[name] = case((total > _MAX_TOKENS, _MAX_TOKENS), else_=total)
    statement = statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=added)
    names = table.c.keys()
    if connection.dialect.name == "sqlite":
        connection.execute(statement, [dict(zip(names, row, strict=True)) for row in rows])
        return
    # Many rows in one parameter take the server and Postgres a fraction of the time of a statement for each.
    given = func.jsonb_array_elements(cast(bindparam("rows", type_=Text), JSONB)).column_valued()
    values = select(*(cast(given.op("->>")(literal_column(str(n))), c.type) for n, c in enumerate(table.c)))
    statement = statement.from_select(names, values)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        chunk = msgspec.json.encode(rows[start : start + _ROWS_AT_ONCE]).decode()
        connection.execute(statement, {"rows": chunk})
