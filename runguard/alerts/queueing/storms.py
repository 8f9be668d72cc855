"""A storm is a series of alerts with one cause. The first go out at once, and summaries count the rest.

A summary is queued for a later time, and grows until a channel first tries to send it.
"""

from collections.abc import Callable, Iterable
from typing import Any

from sqlalchemy import delete, insert, or_, select, update

from runguard.alerts.deliveries import AlertType
from runguard.alerts.queueing.outbox import Outbox
from runguard.alerts.tables import deliveries, notifications, storms
from runguard.common.times import utc

QUIET_SECONDS = 600  # without news, after which a storm is over
_GATHER_SECONDS = 60
_SECONDS_BETWEEN_SUMMARIES = (300, 1800, 3600)
_CUSTOMERS_LISTED = 1000

Summary = dict[str, Any]


class Storm:
    """The storm with this cause, or a new one. `save` it after use."""

    def __init__(self, outbox: Outbox, cause: tuple[object, ...], lasts_until: float = 0) -> None:
        self._outbox = outbox
        # A change of channels begins a new storm, so that a new channel is not left waiting for a summary.
        self._id = outbox.key(cause, sorted(outbox.channel_ids))
        self._lasts_until = lasts_until
        current = select(storms).where(storms.c.id == self._id, storms.c.ends_at > utc(outbox.now))
        row = outbox.connection.execute(current).first()
        self.size: int = row.size if row else 0
        self.incident_id: str | None = row.incident_id if row else None
        self._summaries: int = row.summaries if row else 0
        self._summary_id: str | None = row.summary_id if row else None
        self._summary_due: float = row.summary_due.timestamp() if row else 0

    def fold(self, type: AlertType, count: int, revise: Callable[[Summary], Summary]) -> str:
        """Add to the summary that is still gathering, or queue the next. Returns its id.

        `revise` gets the summary so far, which is empty at first, and returns its fields other than the counts.
        """
        self.size += count
        so_far = self._gathering()
        data = revise(so_far) | {"count": so_far.get("count", 0) + count, "total": self.size}
        if so_far and self._summary_id:
            revised = update(notifications).where(notifications.c.id == self._summary_id).values(data=data)
            self._outbox.connection.execute(revised)
            return self._summary_id
        gap = _SECONDS_BETWEEN_SUMMARIES[min(self._summaries, len(_SECONDS_BETWEEN_SUMMARIES)) - 1]
        earliest = self._summary_due + gap if self._summaries else 0
        self._summary_due = max(self._outbox.now + _GATHER_SECONDS, earliest)
        self._summary_id = self._outbox.send(type, data, self._summary_due, self.incident_id)
        self._summaries += 1
        self.incident_id = self.incident_id or self._summary_id
        return self._summary_id

    def save(self) -> None:
        outbox = self._outbox
        ends_at = utc(max(outbox.now + QUIET_SECONDS, self._summary_due, self._lasts_until))
        outbox.connection.execute(delete(storms).where(storms.c.id == self._id))
        outbox.connection.execute(
            insert(storms).values(
                id=self._id,
                app_uid=outbox.app_uid,
                ends_at=ends_at,
                size=self.size,
                incident_id=self.incident_id,
                summaries=self._summaries,
                summary_id=self._summary_id,
                summary_due=utc(self._summary_due),
            )
        )

    def _gathering(self) -> Summary:
        """Empty once a channel has tried to send it, since every channel and retry must get the same count."""
        if self._summary_id is None:
            return {}
        connection = self._outbox.connection
        # A claim takes this lock too, so it either sees what is added here or is seen below.
        latest = select(notifications.c.data).where(notifications.c.id == self._summary_id)
        data = connection.scalar(latest.with_for_update(key_share=True))
        tried = select(deliveries.c.id).where(
            deliveries.c.notification_id == self._summary_id,
            or_(deliveries.c.attempts > 0, deliveries.c.status != "pending"),
        )
        return dict(data) if data and connection.scalar(tried.limit(1)) is None else {}


def with_customers(summary: Summary, customer_ids: Iterable[str | None]) -> list[str]:
    """The customers that a summary lists, once these have joined it."""
    listed = dict.fromkeys([*summary.get("customer_ids", ()), *filter(None, customer_ids)])
    return list(listed)[:_CUSTOMERS_LISTED]
