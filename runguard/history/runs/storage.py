"""Storing, ending and pruning runs. `run_query` and `run_peaks` read them."""

import logging
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from sqlalchemy import (
    Connection,
    Text,
    bindparam,
    cast,
    delete,
    exc,
    func,
    literal_column,
    select,
    update,
)
from sqlalchemy.dialects.postgresql import JSONB

from runguard.accounts.tables import apps
from runguard.common.money import plain
from runguard.db.database import upsert
from runguard.db.tables import indexed_name
from runguard.engine.session import RUN_IDLE_SECONDS
from runguard.guard.history_rows import RunSummary
from runguard.history.runs.tables import DAY_SECONDS, ENDED, HALTED, LIVE, LOTS, RETENTION, STATES, runs

_ROWS_AT_ONCE = 5000
_WRITERS_LOCK = 0x524752756E73  # "RGRuns"
_CHANGING = [name for name in runs.c.keys() if name not in ("id", "app_uid", "session_id", "run_id", "lot")]  # noqa: SIM118

log = logging.getLogger(__name__)

_encode = msgspec.json.Encoder().encode


def store_runs(connection: Connection, summaries: Iterable[RunSummary]) -> None:
    """A later summary replaces its run's earlier ones. Drops those of unknown apps, and those that are bad."""
    if not (latest := {run.epoch: run for run in summaries}.values()):
        return
    wait_for_other_writers(connection)
    known = select(apps.c.uid).where(apps.c.uid.in_({run.app_uid for run in latest}))
    uids = set(connection.scalars(known.with_for_update(read=True, key_share=True)))
    kept = [run for run in latest if run.app_uid in uids]
    for start in range(0, len(kept), _ROWS_AT_ONCE):
        _store_good_runs(connection, kept[start : start + _ROWS_AT_ONCE])


def end_idle_runs(connection: Connection, now: float) -> int:
    """Mark one batch of idle runs as ended, and say how many. A run's next step makes it live again."""
    idle = select(runs.c.id).where(runs.c.state == LIVE, runs.c.last_at <= now - RUN_IDLE_SECONDS)
    wait_for_other_writers(connection)
    batch = idle.order_by(runs.c.last_at).limit(_ROWS_AT_ONCE)
    return connection.execute(update(runs).where(runs.c.id.in_(batch)).values(state=ENDED)).rowcount


def prune_runs(connection: Connection, now: float) -> int:
    """Delete one batch of expired runs, and say how many."""
    wait_for_other_writers(connection)
    is_expired = runs.c.state.in_(STATES), runs.c.last_at < now - RETENTION.total_seconds()
    batch = select(runs.c.id).where(*is_expired).limit(_ROWS_AT_ONCE)
    return connection.execute(delete(runs).where(runs.c.id.in_(batch))).rowcount


def wait_for_other_writers(connection: Connection) -> None:
    """They would lock rows in different orders, and could deadlock."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_WRITERS_LOCK)))


def _store_good_runs(connection: Connection, summaries: Sequence[RunSummary]) -> None:
    try:
        with connection.begin_nested():
            _replace(connection, [_row(run) for run in summaries])
    except (exc.DataError, exc.IntegrityError, ValueError, ArithmeticError) as error:
        if len(summaries) == 1:
            log.error("A run's summary cannot be stored: %s", type(error).__name__)
            return
        half = len(summaries) // 2
        _store_good_runs(connection, summaries[:half])
        _store_good_runs(connection, summaries[half:])


def _row(run: RunSummary) -> tuple[Any, ...]:
    """In the order of the table's columns."""
    names = run.session_id, run.run_id, run.customer_id, run.model, run.flow, run.last_tool
    return (
        run.epoch,
        run.app_uid,
        *[name and indexed_name(name) for name in names],
        HALTED if run.halted_by else LIVE,
        run.halted_by,
        run.has_tripped,
        run.calls,
        plain(run.cost_usd),
        float(run.cost_usd),
        run.started_at,
        run.last_at,
        int(run.last_at // DAY_SECONDS),
        zlib.crc32(run.epoch.encode()) % LOTS,
        _encode(run.peaks).decode(),
        " ".join(run.customers) or None,
        run.observed,
    )


def _replace(connection: Connection, rows: list[tuple[Any, ...]]) -> None:
    """The rows bypass SQLAlchemy's handling of each value, which would take longer than the writing."""
    statement = upsert(connection, runs)
    changes = {name: statement.excluded[name] for name in _CHANGING}
    statement = statement.on_conflict_do_update(index_elements=["id"], set_=changes)
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(str(statement.compile(connection)), rows)
        return
    given = func.jsonb_array_elements(cast(bindparam("rows", type_=Text), JSONB)).column_valued()
    values = select(*(cast(given.op("->>")(literal_column(str(n))), c.type) for n, c in enumerate(runs.c)))
    connection.execute(statement.from_select(runs.c.keys(), values), {"rows": _encode(rows).decode()})
