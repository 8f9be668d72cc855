"""Alerts about daily and monthly caps: one at 80% and one when the cap is spent, each once a period."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from sqlalchemy import Connection, select

from runguard.alerts.deliveries import AlertType
from runguard.alerts.queueing.outbox import Outbox, lock_outboxes
from runguard.alerts.queueing.storms import Storm, with_customers
from runguard.alerts.tables import cap_marks
from runguard.checks.budget import WARN_AT
from runguard.common.money import plain
from runguard.common.times import iso, utc
from runguard.db.database import upsert
from runguard.wire import CapUse

CUSTOMERS_ALERTED_SINGLY = 10  # in one storm
_KEYS_PER_QUERY = 5000


@dataclass
class _Mark:
    """What has been said about one cap in one period."""

    id: str
    app_uid: str | None
    ends_at: datetime
    alerted_at_usd: str | None = None  # the spend at its latest alert of either kind
    spent_at_usd: str | None = None  # the spend when it was last reported spent
    notification_id: str | None = None


def queue_cap_alerts(connection: Connection, uses: Sequence[CapUse], now: float) -> int:
    """Returns how many deliveries it queued. Uses may repeat, and may come late or from several servers."""
    by_app: defaultdict[str, list[CapUse]] = defaultdict(list)
    for use in uses:
        by_app[use.app_uid].append(use)
    outboxes = lock_outboxes(connection, by_app, now)
    for app_uid, outbox in outboxes.items():
        report_caps(outbox, by_app[app_uid])
    return sum(outbox.queued for outbox in outboxes.values())


def report_caps(outbox: Outbox, uses: Sequence[CapUse]) -> list[str | None]:
    """Queue what is news. For each use, returns the id of the latest notification about its cap."""
    keys = [outbox.key(use.customer_id, use.period, use.began) for use in uses]
    marks = _read_marks(outbox.connection, keys)
    news: defaultdict[tuple[AlertType, str, bool], list[tuple[CapUse, _Mark]]] = defaultdict(list)
    # The highest first, so that a cap which is already spent gets no warning.
    for key, use in sorted(zip(keys, uses, strict=True), key=lambda pair: -pair[1].spent_usd):
        mark = marks.setdefault(key, _Mark(key, outbox.app_uid, utc(period_end(use))))
        if type := _news(use, mark):
            mark.alerted_at_usd = plain(max(use.spent_usd, Decimal(mark.alerted_at_usd or 0)))
            if type == "cap.spent":
                mark.spent_at_usd = plain(use.spent_usd)
            news[type, use.period, use.customer_id is not None].append((use, mark))
    for (type, _, is_of_customers), caps in news.items():
        (_send_for_customers if is_of_customers else _send_each)(outbox, type, caps)
    _write_marks(outbox.connection, [mark for caps in news.values() for _, mark in caps])
    return [marks[key].notification_id for key in keys]


def period_end(use: CapUse) -> float:
    began = datetime.fromisoformat(use.began).replace(tzinfo=UTC)
    ends = began + timedelta(days=1) if use.period == "day" else (began + timedelta(days=31)).replace(day=1)
    return ends.timestamp()


def _news(use: CapUse, mark: _Mark) -> AlertType | None:
    """A line is news if the spend was still below it at the last alert.

    So a $100 cap that was spent and is raised to $200 alerts at $160 and $200, but raised to $110, only at $110.
    """
    if use.spent_usd >= use.cap_usd:
        return "cap.spent" if _was_below(mark.spent_at_usd, use.cap_usd) else None
    line = use.cap_usd * WARN_AT
    return "cap.warning" if use.spent_usd >= line and _was_below(mark.alerted_at_usd, line) else None


def _was_below(spend: str | None, line: Decimal) -> bool:
    return spend is None or Decimal(spend) < line


def _send_each(outbox: Outbox, type: AlertType, caps: Sequence[tuple[CapUse, _Mark]]) -> None:
    for use, mark in caps:
        amounts = {"spent_usd": plain(use.spent_usd), "cap_usd": plain(use.cap_usd)}
        data = {"customer_id": use.customer_id, **_period(use), **amounts}
        mark.notification_id = outbox.send(type, data, outbox.now)


def _send_for_customers(outbox: Outbox, type: AlertType, caps: Sequence[tuple[CapUse, _Mark]]) -> None:
    """Thousands may reach their caps together, which would bury every other alert of the channel."""
    first = caps[0][0]
    storm = Storm(outbox, (type, first.period, first.began))
    room = max(CUSTOMERS_ALERTED_SINGLY - storm.size, 0)
    singly, folded = caps[:room], caps[room:]
    _send_each(outbox, type, singly)
    storm.size += len(singly)
    if folded:
        fields = {"of": type, **_period(first)}
        customer_ids = [use.customer_id for use, _ in folded]
        summary_id = storm.fold(
            "cap.summary",
            len(folded),
            lambda so_far: fields | {"customer_ids": with_customers(so_far, customer_ids)},
        )
        for _, mark in folded:
            mark.notification_id = summary_id
    storm.save()


def _period(use: CapUse) -> dict[str, Any]:
    return {"period": use.period, "began": use.began, "resets_at": iso(period_end(use))}


def _read_marks(connection: Connection, keys: Sequence[str]) -> dict[str, _Mark]:
    marks: dict[str, _Mark] = {}
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        found = select(cap_marks).where(cap_marks.c.id.in_(keys[start : start + _KEYS_PER_QUERY]))
        marks |= {row["id"]: _Mark(**row) for row in connection.execute(found).mappings()}
    return marks


def _write_marks(connection: Connection, marks: Sequence[_Mark]) -> None:
    if not marks:
        return
    statement = upsert(connection, cap_marks)
    changed = {
        name: statement.excluded[name] for name in ("alerted_at_usd", "spent_at_usd", "notification_id")
    }
    connection.execute(
        statement.on_conflict_do_update(index_elements=[cap_marks.c.id], set_=changed),
        [vars(mark) for mark in marks],
    )
