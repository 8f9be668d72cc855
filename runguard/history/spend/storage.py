"""Storing and pruning spend. `spend_query` reads it."""

import copy
import logging
import operator
from collections.abc import Callable, Iterable, Sequence
from datetime import date, timedelta
from itertools import compress
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import (
    Connection,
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
from runguard.history.spend.tables import spend, spend_sources, spend_totals, to_picos

RETENTION = timedelta(days=400)
_PRUNE_BATCH = 2000
_ROWS_AT_ONCE = 10_000
_WRITERS_LOCK = 0x52475370656E64  # "RGSpend"
_MAX_TOKENS = 10**15  # in one row, so that absurd reports cannot overflow a sum

log = logging.getLogger(__name__)

_Row = tuple[Any, ...]


class _Charge(NamedTuple):
    app_uid: str
    customer_id: str
    day: date
    model: str
    cost: int  # in picodollars
    fallback: int = 0  # likewise
    input_tokens: int = 0
    output_tokens: int = 0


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


def store_spend(connection: Connection, rows: Sequence[SpendRow]) -> None:
    """Drops bad rows, and those of unknown apps."""
    if not rows:
        return
    wait_for_other_writers(connection)
    # The lock keeps an app from being removed before the commit.
    known = select(apps.c.uid).where(apps.c.uid.in_({row.app_uid for row in rows}))
    uids = set(connection.scalars(known.with_for_update(read=True, key_share=True)))
    sums: dict[_Row, SpendRow] = {}
    for row in rows:
        is_sound = row.cost_usd.is_finite() and abs(row.cost_usd) <= MAX_USD  # or it would spoil a good sum
        label = row.app_uid, row.day, row.model, row.customer_id, row.is_fallback, is_sound
        if (total := sums.get(label)) is None:
            sums[label] = copy.copy(row)
        else:
            total.cost_usd += row.cost_usd
            total.input_tokens += row.input_tokens
            total.output_tokens += row.output_tokens
    _store_good_rows(connection, [row for row in sums.values() if row.app_uid in uids])


def prune_spend(connection: Connection, now: float) -> int:
    """Delete one batch of expired spend, and say how many rows. Call it until it says 0."""
    wait_for_other_writers(connection)
    is_expired = spend_totals.c.day < (utc(now) - RETENTION).date()
    oldest = connection.execute(select(spend_totals).where(is_expired).order_by("day").limit(1)).first()
    if oldest is None:
        return 0
    app_uid, day = oldest.app_uid, oldest.day
    batch = select(*spend.primary_key).where(spend.c.app_uid == app_uid, spend.c.day == day)
    removal = delete(spend).where(tuple_(*spend.primary_key).in_(batch.limit(_PRUNE_BATCH)))
    if deleted := connection.execute(removal).rowcount:
        return deleted
    totals = spend_totals.c
    return connection.execute(
        delete(spend_totals).where(totals.app_uid == app_uid, totals.day == day)
    ).rowcount


def disown_some_spend(connection: Connection, app_uid: str, customer_id: str) -> int:
    """Move one batch of a customer's spend to no customer, and say how many rows. Call it until it says 0."""
    wait_for_other_writers(connection)
    theirs = select(*spend.primary_key).where(spend.c.app_uid == app_uid, spend.c.customer_id == customer_id)
    removal = delete(spend).where(tuple_(*spend.primary_key).in_(theirs.limit(_PRUNE_BATCH)))
    if gone := connection.execute(removal.returning(spend)).all():
        _add(connection, spend, [(app_uid, "", *row[2:]) for row in gone])
    return len(gone)


def wait_for_other_writers(connection: Connection) -> None:
    """Writers would queue at their apps' totals anyway, and with one lock they cannot deadlock."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_WRITERS_LOCK)))


def _store_good_rows(connection: Connection, rows: Sequence[SpendRow]) -> None:
    if not rows:
        return
    try:
        with connection.begin_nested():
            charges = [_charge(row) for row in rows]
            _add(connection, spend, _summed(charges, lambda charge: charge[:4]))
            _add(connection, spend_totals, _summed(charges, operator.attrgetter("app_uid", "day", "model")))
    except (exc.DataError, exc.IntegrityError, ValueError, ArithmeticError) as error:
        if len(rows) == 1:
            log.error("Spend of $%s cannot be stored: %s", rows[0].cost_usd, type(error).__name__)
            return
        half = len(rows) // 2
        _store_good_rows(connection, rows[:half])
        _store_good_rows(connection, rows[half:])


def _charge(row: SpendRow) -> _Charge:
    cost = to_picos(row.cost_usd)
    key = row.app_uid, indexed_name(row.customer_id), date.fromisoformat(row.day), indexed_name(row.model)
    return _Charge(*key, cost, cost if row.is_fallback else 0, row.input_tokens, row.output_tokens)


def _summed(charges: Iterable[_Charge], key_of: Callable[[_Charge], _Row]) -> list[_Row]:
    sums: dict[_Row, _Row] = {}
    for charge in charges:
        key, amounts = key_of(charge), charge[4:]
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


def _add(connection: Connection, table: Table, rows: Sequence[_Row]) -> None:
    """Adds each row's amounts to the stored row that has its key."""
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
