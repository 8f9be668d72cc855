"""The tables of alerts."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    column,
    table,
    text,
)

from runguard.db.tables import UserText, UtcDateTime, metadata

_PENDING = text("next_attempt_at IS NOT NULL")

# What an alert tells of a trip. The table itself is the history's.
alerted_events = table(
    "events",
    column("id", UserText),
    column("at", UtcDateTime),
    *map(column, ("app_id", "session_id", "run_id", "decision_id", "reason", "tool_name", "worker")),
    column("halt", Boolean),
    column("retryable", Boolean),
    column("observed", Boolean),
    *map(column, ("detail", "customer_id", "model", "flow")),
)

channels = Table(
    "channels",
    metadata,
    Column("id", UserText, primary_key=True),
    # Its owner is one of these two.
    Column("app_uid", ForeignKey("apps.uid")),
    Column("account_id", ForeignKey("accounts.id", name="channels_account")),
    Column("kind", Text, nullable=False),
    Column("name", UserText, nullable=False),
    Column("host", UserText, nullable=False),
    Column("key_id", Text, nullable=False),  # which secret key opens `sealed`
    Column("sealed", Text, nullable=False),  # the URL and the secret, encrypted
    Column("created_at", UtcDateTime, nullable=False),
    Column("disabled_at", UtcDateTime),
    # No send starts before this: the end of a lease, or of the pause that follows a send.
    Column("free_at", UtcDateTime, nullable=False),
    Column("lease", Text),
    # A success clears these three. They are kept here because deliveries are pruned, erased and resent.
    Column("failing_since", UtcDateTime),
    Column("failure", Text),  # what went wrong last
    Column("dead_since", UtcDateTime),
    Index("channels_by_app", "app_uid"),
    Index("channels_by_account", "account_id"),
)

# An alert that is not one trip's: news of a cap, or a summary.
notifications = Table(
    "notifications",
    metadata,
    Column("id", Text, primary_key=True),
    Column("app_uid", ForeignKey("apps.uid", ondelete="CASCADE")),  # none if it is about the whole account
    Column("type", Text, nullable=False),
    Column("at", UtcDateTime, nullable=False),  # when it is due
    Column("incident_id", Text, nullable=False),  # its own id, or that of the alert that it follows up
    Column("data", JSON, nullable=False),
    Index("notifications_by_time", "at"),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", UserText, primary_key=True),
    Column("channel_id", ForeignKey("channels.id", ondelete="CASCADE"), nullable=False),
    # A test has neither an event nor a notification.
    Column("event_id", UserText, ForeignKey("events.id", ondelete="CASCADE")),
    Column(
        "notification_id", ForeignKey("notifications.id", ondelete="CASCADE", name="deliveries_notification")
    ),
    Column("status", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("last_attempt_at", UtcDateTime),
    Column("next_attempt_at", UtcDateTime),  # set exactly while it is pending
    Column("status_code", Integer),
    Column("detail", Text),
    Column("resent_at", UtcDateTime),
    Column("app_uid", Text),  # the app that it is about; none if that is the whole account
    Index("deliveries_by_app", "app_uid", "channel_id", "created_at", "id"),
    Index("deliveries_by_channel", "channel_id", "created_at", "id"),
    Index("deliveries_by_event", "event_id"),
    Index("deliveries_by_notification", "notification_id"),
    Index(
        "deliveries_pending",
        "channel_id",
        "next_attempt_at",
        postgresql_where=_PENDING,
        sqlite_where=_PENDING,
    ),
)

# The notification that stands for a trip, in place of an alert of its own.
folded_trips = Table(
    "folded_trips",
    metadata,
    Column("event_id", UserText, ForeignKey("events.id", ondelete="CASCADE"), primary_key=True),
    Column("notification_id", Text, nullable=False),
)

storms = Table(
    "storms",
    metadata,
    Column("id", Text, primary_key=True),  # a hash of its cause
    Column("app_uid", ForeignKey("apps.uid", ondelete="CASCADE")),  # none if it is about the whole account
    Column("ends_at", UtcDateTime, nullable=False),
    Column("size", BigInteger, nullable=False),  # trips or customers so far
    Column("incident_id", Text),
    Column("summaries", Integer, nullable=False),
    Column("summary_id", Text),  # the latest
    Column("summary_due", UtcDateTime, nullable=False),
)

# What has been said about one cap in one period.
cap_marks = Table(
    "cap_marks",
    metadata,
    Column("id", Text, primary_key=True),  # a hash of the cap's owner and period
    Column("app_uid", ForeignKey("apps.uid", ondelete="CASCADE")),  # none if it is about the whole account
    Column("ends_at", UtcDateTime, nullable=False),
    Column("alerted_at_usd", Text),
    Column("spent_at_usd", Text),
    Column("notification_id", Text),
    Index("cap_marks_by_end", "ends_at"),
)
