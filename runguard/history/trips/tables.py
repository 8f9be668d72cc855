"""The tables of trips."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Date,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    false,
    text,
)

from runguard.db.tables import UserText, UtcDateTime, metadata

_IS_MARKED = text("verdict IS NOT NULL")

events = Table(
    "events",
    metadata,
    Column("id", UserText, primary_key=True),
    Column("at", UtcDateTime, nullable=False),
    Column("account_id", Integer, nullable=False),
    Column("app_id", UserText, nullable=False),
    Column("session_id", UserText, nullable=False),
    Column("run_id", UserText),
    Column("decision_id", Text, nullable=False),
    Column("reason", UserText, nullable=False),
    Column("tool_name", UserText),
    Column("worker", UserText),
    Column("shadow", Boolean, nullable=False),
    Column("halt", Boolean, nullable=False),
    Column("retryable", Boolean, nullable=False),
    Column("detail", UserText, nullable=False),
    Column("search", UserText, nullable=False),  # on Postgres, with a trigram index
    Column("customer_id", UserText),
    Column("model", UserText),
    Column("flow", UserText),
    Column("verdict", Text),  # an operator's: right or wrong
    Column("verdict_note", UserText),
    Column("verdict_by", UserText),
    Column("verdict_at", UtcDateTime),
    Column("observed", Boolean, nullable=False, server_default=false()),
    Index("events_by_time", "at"),
    Index("events_by_account", "account_id", "at", "id"),
    Index("events_by_app", "account_id", "app_id", "at", "id"),
    Index("events_by_session", "account_id", "session_id", "at", "id"),
    Index("events_by_reason", "account_id", "reason", "at", "id"),
    Index("events_by_tool", "account_id", "tool_name", "at", "id"),
    Index("events_by_customer", "account_id", "customer_id", "at", "id"),
    Index("events_by_model", "account_id", "model", "at", "id"),
    Index("events_marked", "account_id", "at", "id", postgresql_where=_IS_MARKED, sqlite_where=_IS_MARKED),
    Index(
        "events_observed",
        "account_id",
        "at",
        "id",
        postgresql_where=text("observed"),
        sqlite_where=text("observed = 1"),
    ),
)

# Apart from the events, so that lists and searches read narrow rows.
event_details = Table(
    "event_details",
    metadata,
    Column("event_id", ForeignKey("events.id", ondelete="CASCADE"), primary_key=True),
    Column("evidence", JSON, nullable=False),
    Column("timeline", JSON, nullable=False),
)

trip_counts = Table(
    "trip_counts",
    metadata,
    Column("account_id", Integer, primary_key=True),
    Column("day", Date, primary_key=True),
    Column("app_id", UserText, primary_key=True),
    Column("reason", UserText, primary_key=True),
    Column("tool_name", UserText, primary_key=True),
    Column("shadow", Boolean, primary_key=True),
    Column("trips", BigInteger, nullable=False),
)
