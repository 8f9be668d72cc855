"""Where an id is only mentioned: in alerts about caps, in summaries, and in what Set-up has noted."""

import re
from collections.abc import Collection
from datetime import timedelta
from urllib.parse import quote

from sqlalchemy import Connection, delete, select, update

from runguard.accounts.queries import AppRow
from runguard.accounts.tables import app_activity, rejections
from runguard.alerts.queueing.outbox import Outbox
from runguard.alerts.tables import cap_marks, notifications
from runguard.common.times import utc
from runguard.history.erasure.portions import ROWS, lock_app

_DAYS_OF_MARKS = 45  # a month's mark outlasts its month by a week
_SHORTEST_QUOTE = 40  # a message may cut a long id, but not below this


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
    """Delete Set-up's notes that quote one of these ids. An app has only a few dozen."""
    quoted = re.compile("|".join(_as_quoted(form) for name in names for form in {name, quote(name, safe="")}))
    for table, texts in ((rejections, ("path", "detail")), (app_activity, ("subject",))):
        for row in connection.execute(select(table).where(table.c.app_uid == app.uid)).mappings().all():
            # A subject begins with its kind, which is nobody's text.
            if any(quoted.search(row[n].partition(":")[2] if n == "subject" else row[n]) for n in texts):
                connection.execute(delete(table).where(*(key == row[key.name] for key in table.primary_key)))


def _as_quoted(name: str) -> str:
    """As a whole word, so that erasing customer 4 leaves a note about a 404."""
    end = r"(?![^\W_])" if len(name) <= _SHORTEST_QUOTE else ""
    return rf"(?<![^\W_]){re.escape(name[:_SHORTEST_QUOTE])}{end}"
