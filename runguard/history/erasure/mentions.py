"""Where an id is only mentioned: in alerts about caps, in summaries, and in what Set-up has noted."""

import re
from collections.abc import Collection
from datetime import timedelta
from os.path import commonprefix
from urllib.parse import quote

from sqlalchemy import Connection, delete, select, update

from runguard.accounts.queries import AppRow
from runguard.accounts.setup.activity import MISSPELT_FIELD, UNFILLED_TEMPLATE, UNKNOWN_FIELD, UNMETERED_ROUTE
from runguard.accounts.tables import app_activity, rejections
from runguard.alerts.queueing.outbox import Outbox
from runguard.alerts.tables import cap_marks, notifications
from runguard.common.times import utc
from runguard.history.erasure.portions import ROWS, lock_app

_DAYS_OF_MARKS = 45  # a month's mark outlasts its month by a week
_SHORTEST_QUOTE = 40  # a message may cut a long id, but not below this
_SHORTEST_UNIQUE = 8
_UNLIKE_A_WORD = re.compile(r"[\d@]")
_JOINED = re.compile(r"[.@+-]?\w")  # what would make an id part of a longer one
_QUOTING_KINDS = (MISSPELT_FIELD, UNFILLED_TEMPLATE, UNKNOWN_FIELD, UNMETERED_ROUTE)


def erase_from_some_alerts(connection: Connection, app: AppRow, customer_id: str, after: str) -> str | None:
    """Go through some of the app's notifications. Returns the `after` of the next call, or None at the end."""
    if not lock_app(connection, app):
        return None
    columns = notifications.c
    page = select(columns.id, columns.type, columns.data).where(
        columns.app_uid == app.uid, columns.id > after
    )
    rows = connection.execute(page.order_by(columns.id).limit(ROWS)).all()
    for row in rows:
        listed = row.data.get("customer_ids", [])
        others = [other for other in listed if other != customer_id]
        is_only_theirs = row.type == "cap.summary" and listed == [customer_id] and row.data["count"] == 1
        if is_only_theirs or row.data.get("customer_id") == customer_id:
            connection.execute(delete(notifications).where(columns.id == row.id))
        elif others != listed:
            revised = row.data | {"customer_ids": others}
            connection.execute(update(notifications).where(columns.id == row.id).values(data=revised))
    return rows[-1].id if len(rows) == ROWS else None


def erase_cap_marks(connection: Connection, app: AppRow, customer_id: str, now: float) -> None:
    """So that a customer who comes back is warned of a cap like anyone new."""
    key = Outbox(connection, app.uid, now).key
    days = [utc(now).date() - timedelta(days=back) for back in range(-1, _DAYS_OF_MARKS)]
    ids = {key(customer_id, "day", day.isoformat()) for day in days}
    ids |= {key(customer_id, "month", day.replace(day=1).isoformat()) for day in days}
    connection.execute(delete(cap_marks).where(cap_marks.c.id.in_(ids)))


def erase_quotes(connection: Connection, app: AppRow, names: Collection[str]) -> None:
    """Delete Set-up's notes that quote one of these ids. An app has only a few dozen.

    A note does not say whose request caused it. So an id that could stand in one by chance, such as a small
    number or a plain word, is not looked for.
    """
    rare = [name for name in names if len(name) >= _SHORTEST_UNIQUE and _UNLIKE_A_WORD.search(name)]
    unique = {form for name in rare for form in (name, quote(name, safe=""))}
    for row in connection.execute(select(rejections).where(rejections.c.app_uid == app.uid)).all():
        if any(_quotes(text, name) for text in (row.path, row.detail) for name in unique):
            connection.execute(delete(rejections).where(rejections.c.id == row.id))
    is_own = app_activity.c.app_uid == app.uid
    for subject in connection.scalars(select(app_activity.c.subject).where(is_own)).all():
        if subject.startswith(_QUOTING_KINDS) and any(_quotes(subject, name) for name in unique):
            connection.execute(delete(app_activity).where(is_own, app_activity.c.subject == subject))


def _quotes(text: str, name: str) -> bool:
    """Whether the id stands in the text by itself, whole or cut short."""
    start = -1
    while (start := text.find(name[:_SHORTEST_QUOTE], start + 1)) >= 0:
        end = start + len(commonprefix([name, text[start:]]))  # noqa: RUF071
        if not (_JOINED.match(text[:start][::-1]) or _JOINED.match(text, end)):
            return True
    return False
