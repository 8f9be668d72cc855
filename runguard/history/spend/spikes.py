"""Finds spikes in the stored spend, and reports each once, however many servers look."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Float, Table, case, cast, func, select

from runguard.accounts.reach import Reach
from runguard.accounts.tables import apps, keys
from runguard.alerts.queueing.outbox import Outbox, lock_outboxes
from runguard.alerts.queueing.storms import Storm
from runguard.alerts.tables import notifications
from runguard.alerts.wording import Wording, of_notification
from runguard.common.masking.redact import mask
from runguard.common.money import PICOS, plain
from runguard.common.times import iso, utc
from runguard.db.database import Database
from runguard.history.spend.spike_rule import DAYS_COMPARED, FLOORS_USD, HOUR, Spike, find_spike
from runguard.history.spend.tables import NO_HOUR, spend_minutes, spend_recent, spend_totals

_QUIET_SECONDS = 3600  # after which a spike is over, and the next one is news
_CULPRITS = {"key_id": "key_usd", "model": "model_usd", "customer_id": "customer_usd"}


class ReportedSpike(NamedTuple):
    at: datetime
    words: Wording


async def watch_for_spikes(database: Database, now: float, on_alerts: Callable[[], None]) -> None:
    for app_uid in await database.read(_apps_over_the_floor, now):
        spike = await database.read(_find, app_uid, now)
        if spike is not None:
            queued = await database.write(_report, app_uid, spike, now)
            if queued:
                on_alerts()


def last_hours(connection: Connection, reach: Reach, now: float) -> dict[str, float]:
    """What each app has spent in the last 60 minutes, by its id."""
    query = select(apps.c.app_id, func.sum(_usd(spend_minutes))).select_from(spend_minutes.join(apps))
    query = query.where(reach.rows_of(apps), _is_in_last_hour(now)).group_by(apps.c.app_id)
    return dict(connection.execute(query).all())


def reported_spikes(
    connection: Connection, reach: Reach, app_id: str | None, since: float, until: float, limit: int
) -> list[ReportedSpike]:
    """Newest first."""
    news = notifications.c
    query = select(apps.c.app_id, news.at, news.data).join(apps, apps.c.uid == news.app_uid)
    query = query.where(
        reach.rows_of(apps), news.type == "spend.spike", news.at.between(utc(since), utc(until))
    )
    if app_id is not None:
        query = query.where(apps.c.app_id == app_id)
    rows = connection.execute(query.order_by(news.at.desc()).limit(limit))
    return [ReportedSpike(row.at, of_notification(row.app_id, "spend.spike", row.data)) for row in rows]


class _StoredPast:
    def __init__(self, connection: Connection, app_uid: str, now: float) -> None:
        self._connection = connection
        self._app_uid = app_uid
        self._today = utc(now).date()
        first = select(func.min(spend_minutes.c.minute)).where(spend_minutes.c.app_uid == app_uid)
        self.first_minute: int = connection.scalar(first) or _minute(now)

    def minutes(self, first: int, last: int) -> Sequence[float]:
        minute = spend_minutes.c.minute
        query = select(minute, _usd(spend_minutes))
        query = query.where(spend_minutes.c.app_uid == self._app_uid, minute.between(first, last))
        found = dict(self._connection.execute(query).all())
        return [found.get(each, 0) for each in range(first, last + 1)]

    def costliest_day(self) -> float:
        totals, since = spend_totals.c, self._today - timedelta(DAYS_COMPARED)
        days = select(func.sum(_usd(spend_totals))).group_by(totals.day)
        days = days.where(totals.app_uid == self._app_uid, totals.day >= since, totals.hour == NO_HOUR)
        return max(self._connection.scalars(days), default=0)


def _apps_over_the_floor(connection: Connection, now: float) -> Sequence[str]:
    query = select(spend_minutes.c.app_uid).where(_is_in_last_hour(now)).group_by(spend_minutes.c.app_uid)
    return connection.scalars(query.having(func.sum(_usd(spend_minutes)) >= min(FLOORS_USD.values()))).all()


def _find(connection: Connection, app_uid: str, now: float) -> Spike | None:
    return find_spike(_StoredPast(connection, app_uid, now), _minute(now))


def _report(connection: Connection, app_uid: str, spike: Spike, now: float) -> int:
    """Returns how many deliveries it queued. An app with no channel gets its notification too, for the dashboard."""
    if (
        connection.scalar(select(apps.c.uid).where(apps.c.uid == app_uid).with_for_update(key_share=True))
        is None
    ):
        return 0
    outbox = lock_outboxes(connection, [app_uid], now).get(app_uid) or Outbox(connection, app_uid, now)
    storm = Storm(outbox, ("spend.spike",), lasts_until=now + _QUIET_SECONDS)
    if not storm.size:
        storm.size, storm.incident_id = (
            1,
            outbox.send("spend.spike", _describe(connection, app_uid, spike, now), now),
        )
    storm.save()
    return outbox.queued


def _describe(connection: Connection, app_uid: str, spike: Spike, now: float) -> dict[str, Any]:
    start = _minute(now) - spike.minutes + 1
    last_hour = select(func.sum(_usd(spend_minutes))).where(
        spend_minutes.c.app_uid == app_uid, _is_in_last_hour(now)
    )
    data: dict[str, Any] = {
        "since": iso(start * 60),
        "until": iso(now),
        "minutes": spike.minutes,
        "spent_usd": _cents(spike.spent_usd),
        "usual_usd": None if spike.usual_usd is None else _cents(spike.usual_usd),
        "last_hour_usd": _cents(connection.scalar(last_hour) or 0),
    }
    # Not the biggest spender, who may be spending as always, but the one that rose most over the hour before.
    recent, usd = spend_recent.c, _usd(spend_recent)
    during = func.sum(case((recent.minute >= start, usd), else_=0))
    rise = during - (func.sum(usd) - during) * (spike.minutes / HOUR)
    for label, amount in _CULPRITS.items():
        query = select(recent[label], during).group_by(recent[label]).order_by(rise.desc(), recent[label])
        query = query.where(recent.app_uid == app_uid, recent.minute.between(start - HOUR, _minute(now)))
        name, spent = connection.execute(query.limit(1)).first() or ("", 0)
        data |= {label: name or None, amount: _cents(spent) if name else None}
    key_name = connection.scalar(select(keys.c.name).where(keys.c.id == data["key_id"]))
    return data | {"key_name": mask(key_name) if key_name else None}


def _usd(table: Table) -> ColumnElement[float]:
    return cast(table.c.cost_dollars + cast(table.c.cost_picos, Float) / float(PICOS), Float)


def _is_in_last_hour(now: float) -> ColumnElement[bool]:
    return spend_minutes.c.minute.between(_minute(now) - HOUR + 1, _minute(now))


def _minute(now: float) -> int:
    return int(now // 60)


def _cents(usd: float) -> str:
    """A smaller amount keeps two digits, so that it does not read as nothing."""
    return plain(Decimal(f"{usd:.2f}" if usd >= 0.1 else f"{round(usd, 12):.2g}"))
