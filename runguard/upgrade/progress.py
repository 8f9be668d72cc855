"""What the database knows about the conversion. Each step that is done has a row in `spend_sources`."""

from collections import defaultdict
from datetime import date
from decimal import Decimal

from sqlalchemy import Column, Connection, MetaData, Table, Text, insert, select

from runguard.accounts.tables import apps
from runguard.common.money import from_parts
from runguard.db.database import upsert
from runguard.guard.counters import customer_scope, spans_at
from runguard.history.spend.storage import wait_for_other_writers
from runguard.history.spend.tables import spend, spend_sources
from runguard.upgrade.renames import Renames
from runguard.upgrade.totals import Totals, periods_of

_COPIED = "upgrade-totals"
SEEDED = "scopes"
_OWN_SOURCES = ("account-", "upgrade-")

# It exists only during a conversion, which may have to wait for Redis while new spend is stored.
_old_totals = Table(
    "state_old_totals", MetaData(), *(Column(name, Text) for name in ("app_uid", "scope", "period", "usd"))
)


def accounts_by_app(connection: Connection) -> dict[str, int]:
    return {app.uid: app.account_id for app in connection.execute(select(apps.c.uid, apps.c.account_id))}


def source_numbers(connection: Connection) -> dict[str, int]:
    return {row.source: row.number for row in connection.execute(select(spend_sources))}


def is_converted(connection: Connection, kind: str) -> bool:
    wanted = spend_sources.c.source == f"upgrade-{kind}"
    return connection.scalar(select(spend_sources.c.number).where(wanted)) is not None


def stored_totals(connection: Connection, now: float) -> Totals:
    """The spend that earlier releases have stored. Empty once it has been converted."""
    wait_for_other_writers(connection)
    sources = source_numbers(connection)
    if _COPIED not in sources and any(not source.startswith(_OWN_SOURCES) for source in sources):
        _note(connection, _COPIED)
        _old_totals.create(connection)
        if rows := [(*key, str(usd)) for key, usd in totals_now(connection, now).items()]:
            names = _old_totals.c.keys()
            connection.execute(insert(_old_totals), [dict(zip(names, row, strict=True)) for row in rows])
    if not connection.dialect.has_table(connection, _old_totals.name):
        return {}
    return {(r.app_uid, r.scope, r.period): Decimal(r.usd) for r in connection.execute(select(_old_totals))}


def note_converted(connection: Connection, kind: str) -> None:
    wait_for_other_writers(connection)
    _note(connection, f"upgrade-{kind}")
    _old_totals.drop(connection, checkfirst=True)
    Renames.drop(connection)


def note_seeded(connection: Connection) -> None:
    wait_for_other_writers(connection)
    _note(connection, f"upgrade-{SEEDED}")


def totals_now(connection: Connection, now: float) -> Totals:
    totals: Totals = defaultdict(Decimal)
    names = set(periods_of(spans_at(now)["day"].began).values())
    since = min(date.fromisoformat(spans_at(now)[period].began) for period in ("week", "month"))
    for row in connection.execute(
        select(spend).where(spend.c.app_uid.in_(select(apps.c.uid)), spend.c.day >= since)
    ):
        day, usd = row.day.isoformat(), from_parts(row.cost_dollars, row.cost_picos)
        for period in names.intersection(periods_of(day).values()):
            totals[row.app_uid, row.app_uid, period] += usd
            if row.customer_id:
                totals[row.app_uid, customer_scope(row.app_uid, row.customer_id), period] += usd
    return totals


def _note(connection: Connection, step: str) -> None:
    connection.execute(
        upsert(connection, spend_sources).on_conflict_do_nothing(), {"source": step, "number": 1}
    )
