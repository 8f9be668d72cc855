"""Alerts about the caps beyond a session: one at 80% and one when the cap is spent, each once a period."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from sqlalchemy import Connection, select

from runguard.accounts.tables import apps, keys
from runguard.alerts.deliveries import AlertType
from runguard.alerts.queueing.outbox import Outbox, lock_account_outboxes, lock_outboxes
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
    of_accounts = account_outboxes(connection, (use.app_uid for use in uses if is_accounts(use)), now)
    of_apps = lock_outboxes(connection, (use.app_uid for use in uses if not is_accounts(use)), now)
    by_outbox: defaultdict[Outbox, list[CapUse]] = defaultdict(list)
    for use in uses:
        if outbox := (of_accounts if is_accounts(use) else of_apps).get(use.app_uid):
            by_outbox[outbox].append(use)
    for outbox, its_uses in by_outbox.items():
        report_caps(outbox, its_uses)
    return sum(outbox.queued for outbox in by_outbox)


def is_accounts(use: CapUse) -> bool:
    return use.scope.name == "account"


def account_outboxes(connection: Connection, app_uids: Iterable[str], now: float) -> dict[str, Outbox]:
    """By app, that of its account, so that the account's cap alerts once for all of them."""
    if not (wanted := set(app_uids)):
        return {}
    found = connection.execute(select(apps.c.uid, apps.c.account_id).where(apps.c.uid.in_(wanted))).all()
    outboxes = lock_account_outboxes(connection, (account_id for _, account_id in found), now)
    return {uid: outboxes[account_id] for uid, account_id in found if account_id in outboxes}


def report_caps(outbox: Outbox, uses: Sequence[CapUse]) -> list[str | None]:
    """Queue what is news. For each use, returns the id of the latest notification about its cap."""
    names = [outbox.key(_owner(use), use.period.name, use.began) for use in uses]
    marks = _read_marks(outbox.connection, names)
    news: defaultdict[tuple[AlertType, str, bool], list[tuple[CapUse, _Mark]]] = defaultdict(list)
    # The highest first, so that a cap which is already spent gets no warning.
    for key, use in sorted(zip(names, uses, strict=True), key=lambda pair: -pair[1].spent_usd):
        mark = marks.setdefault(key, _Mark(key, outbox.app_uid, utc(use.resets_at)))
        if type := _news(use, mark):
            mark.alerted_at_usd = plain(max(use.spent_usd, Decimal(mark.alerted_at_usd or 0)))
            if type == "cap.spent":
                mark.spent_at_usd = plain(use.spent_usd)
            news[type, use.period.name, use.customer_id is not None].append((use, mark))
    for (type, _, is_of_customers), caps in news.items():
        (_send_for_customers if is_of_customers else _send_each)(outbox, type, caps)
    _write_marks(outbox.connection, [mark for caps in news.values() for _, mark in caps])
    return [marks[name].notification_id for name in names]


def _owner(use: CapUse) -> object:
    """Tells a key from a customer with the same id."""
    return ("key", use.key_id) if use.key_id else use.customer_id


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
        data = {"limit": use.setting, "customer_id": use.customer_id, **_period(use), **amounts}
        if use.key_id:
            name = outbox.connection.scalar(select(keys.c.name).where(keys.c.id == use.key_id))
            data |= {"key_id": use.key_id, "key_name": name or None}
        mark.notification_id = outbox.send(type, data, outbox.now)


def _send_for_customers(outbox: Outbox, type: AlertType, caps: Sequence[tuple[CapUse, _Mark]]) -> None:
    """Thousands may reach their caps together, which would bury every other alert of the channel."""
    first = caps[0][0]
    storm = Storm(outbox, (type, first.period.name, first.began))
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
    return {"period": use.period.name, "began": use.began, "resets_at": iso(use.resets_at)}


def _read_marks(connection: Connection, ids: Sequence[str]) -> dict[str, _Mark]:
    marks: dict[str, _Mark] = {}
    for start in range(0, len(ids), _KEYS_PER_QUERY):
        found = select(cap_marks).where(cap_marks.c.id.in_(ids[start : start + _KEYS_PER_QUERY]))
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
