"""Storing and pruning spend. `spend_query` reads it."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, case, delete, exc, func, select, tuple_

from runguard.lib.times import utc
from runguard.store.database import upsert
from runguard.store.spend_rows import SpendBatch, SpendRow
from runguard.store.spend_tables import (
    PICOS,
    periods_of,
    spend,
    spend_ranks,
    spend_sources,
    spend_totals,
    to_picos,
)
from runguard.store.tables import apps, indexed_name

RETENTION = timedelta(days=400)
_PRUNE_BATCH = 2000
_WRITERS_LOCK = 0x52475370656E64  # "RGSpend"
_MAX_TOKENS = 10**15  # in one row, so that absurd reports cannot overflow a sum

log = logging.getLogger(__name__)


class _Charge(NamedTuple):
    app_uid: str
    customer_id: str
    day: date
    model: str
    cost: int  # in picodollars
    fallback: int = 0  # likewise
    input_tokens: int = 0
    output_tokens: int = 0


def store_batches(connection: Connection, batches: Sequence[SpendBatch]) -> None:
    """Counts the batches that no server has stored yet. Drops rows of unknown apps, and rows that are bad."""
    if not batches:
        return
    _wait_for_other_writers(connection)
    rows = [row for batch in _claim_new(connection, batches) for row in batch.rows]
    # The lock keeps an app from being removed before the commit.
    known = select(apps.c.uid).where(apps.c.uid.in_({row.app_uid for row in rows}))
    uids = set(connection.scalars(known.with_for_update(read=True, key_share=True)))
    _store_good_rows(connection, [row for row in rows if row.app_uid in uids])


def prune_spend(connection: Connection, now: float) -> int:
    """Delete one batch of expired spend, and say how many rows. Call it until it says 0."""
    _wait_for_other_writers(connection)
    is_expired = spend_totals.c.day < (utc(now) - RETENTION).date()
    oldest = connection.execute(select(spend_totals).where(is_expired).order_by("day").limit(1)).first()
    if oldest is None:
        return 0
    app_uid, day = oldest.app_uid, oldest.day
    batch = select(*spend.primary_key).where(spend.c.app_uid == app_uid, spend.c.day == day)
    removal = delete(spend).where(tuple_(*spend.primary_key).in_(batch.limit(_PRUNE_BATCH)))
    gone = connection.execute(removal.returning(spend)).all()
    if not gone:
        totals = spend_totals.c
        return connection.execute(
            delete(spend_totals).where(totals.app_uid == app_uid, totals.day == day)
        ).rowcount
    refunds = [
        _Charge(app_uid, row.customer_id, day, row.model, -row.cost_dollars * PICOS - row.cost_picos)
        for row in gone
    ]
    _rank(connection, refunds)
    ranks = spend_ranks.c
    theirs = ranks.app_uid == app_uid, ranks.customer_id.in_({row.customer_id for row in gone})
    connection.execute(delete(spend_ranks).where(*theirs, ranks.cost_dollars == 0, ranks.cost_picos == 0))
    return len(gone)


def _wait_for_other_writers(connection: Connection) -> None:
    """Writers would queue at their apps' totals anyway, and with one lock they cannot deadlock."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_WRITERS_LOCK)))


def _claim_new(connection: Connection, batches: Sequence[SpendBatch]) -> list[SpendBatch]:
    stored = select(spend_sources).where(spend_sources.c.source.in_({batch.source for batch in batches}))
    highest = {row.source: row.number for row in connection.execute(stored)}
    new = []
    for batch in sorted(batches, key=lambda batch: batch.number):
        if batch.source not in highest or batch.number > highest[batch.source]:
            highest[batch.source] = batch.number
            new.append(batch)
    if new:
        statement = upsert(connection, spend_sources)
        connection.execute(
            statement.on_conflict_do_update(
                index_elements=["source"], set_={"number": statement.excluded.number}
            ),
            [{"source": source, "number": number} for source, number in highest.items()],
        )
    return new


def _store_good_rows(connection: Connection, rows: Sequence[SpendRow]) -> None:
    if not rows:
        return
    try:
        with connection.begin_nested():
            charges = [_charge(row) for row in rows]
            _add(connection, spend, ((charge[:4], charge) for charge in charges))
            _add(connection, spend_totals, (((c.app_uid, c.day, c.model), c) for c in charges))
            _rank(connection, charges)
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


def _rank(connection: Connection, charges: Sequence[_Charge]) -> None:
    keyed = (((c.app_uid, c.customer_id, period), c) for c in charges for period in periods_of(c.day))
    _add(connection, spend_ranks, keyed)


def _add(connection: Connection, table: Table, charges: Iterable[tuple[tuple[Any, ...], _Charge]]) -> None:
    """Adds each charge to the row with the primary key that comes with it."""
    by_key = defaultdict(list)
    for key, charge in charges:
        by_key[key].append(charge[4:])
    names = table.c.keys()
    rows = []
    for key, amounts in by_key.items():
        cost, fallback, *tokens = map(sum, zip(*amounts, strict=True))
        sums = *divmod(cost, PICOS), *divmod(fallback, PICOS), *(min(n, _MAX_TOKENS) for n in tokens)
        rows.append(dict(zip(names, (*key, *sums), strict=False)))  # ranks have the cost alone

    statement = upsert(connection, table)
    added: dict[str, Any] = {c.name: c + statement.excluded[c.name] for c in table.c if not c.primary_key}
    for name, total in added.items():
        if name.endswith("_picos"):
            added[name.replace("_picos", "_dollars")] += total // PICOS
            added[name] = total % PICOS
        elif name.endswith("_tokens"):
            added[name] = case((total > _MAX_TOKENS, _MAX_TOKENS), else_=total)
    statement = statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=added)
    connection.execute(statement, rows)
