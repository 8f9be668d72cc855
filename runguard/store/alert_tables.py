"""The tables of alerts. Every change needs a migration in migrations/versions."""

from sqlalchemy import Column, ForeignKey, Index, Integer, Table, Text, text

from runguard.store.tables import UserText, UtcDateTime, metadata

_PENDING = text("next_attempt_at IS NOT NULL")

channels = Table(
    "channels",
    metadata,
    Column("id", UserText, primary_key=True),
    Column("app_uid", ForeignKey("apps.uid"), nullable=False),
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
    Index("channels_by_app", "app_uid"),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", UserText, primary_key=True),
    Column("channel_id", ForeignKey("channels.id", ondelete="CASCADE"), nullable=False),
    Column("event_id", ForeignKey("events.id", ondelete="CASCADE")),  # none for a test
    Column("status", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("last_attempt_at", UtcDateTime),
    Column("next_attempt_at", UtcDateTime),  # set exactly while it is pending
    Column("status_code", Integer),
    Column("detail", Text),
    Index("deliveries_by_channel", "channel_id", "created_at", "id"),
    Index("deliveries_by_event", "event_id"),
    Index(
        "deliveries_pending",
        "channel_id",
        "next_attempt_at",
        postgresql_where=_PENDING,
        sqlite_where=_PENDING,
    ),
)
