"""The database's tables. Every change needs a migration in migrations/versions."""

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Date,
    DateTime,
    Dialect,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)

from runguard.lib.lenient_json import without_surrogates

metadata = MetaData()

_INDEXED_CHARACTERS = 256


class UtcDateTime(TypeDecorator[datetime]):
    """A time in UTC. SQLite forgets the zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class UserText(TypeDecorator[str]):
    """Any text. Postgres refuses NUL, so it is stored and searched for as its symbol."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and _storable(value)


def _storable(text: str) -> str:
    return without_surrogates(text).replace("\0", "␀")


def indexed_name(name: str) -> str:
    """A model or a customer as it is stored. Postgres cannot index a row of more than 2,700 bytes."""
    return _storable(name[:_INDEXED_CHARACTERS])


accounts = Table(
    "accounts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", UserText, nullable=False, unique=True),
    Column("created_at", UtcDateTime, nullable=False),
)

apps = Table(
    "apps",
    metadata,
    Column("uid", UserText, primary_key=True),
    Column("account_id", ForeignKey("accounts.id"), nullable=False),
    Column("app_id", UserText, nullable=False),
    Column("policy", JSON, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    UniqueConstraint("account_id", "app_id", name="apps_one_name"),
)

keys = Table(
    "keys",
    metadata,
    Column("id", UserText, primary_key=True),
    Column("account_id", ForeignKey("accounts.id"), nullable=False),
    Column("app_uid", ForeignKey("apps.uid")),  # none for a team key
    Column("hash", Text, nullable=False, unique=True),
    Column("prefix", Text, nullable=False),
    Column("name", UserText, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("revoked_at", UtcDateTime),
    Column("role", Text),  # of a team key; one made before there were roles has none, and is an admin's
)

stops = Table(
    "stops",
    metadata,
    Column("app_uid", ForeignKey("apps.uid", ondelete="CASCADE"), primary_key=True),
    Column("session", Text, primary_key=True),  # its id as JSON, which keeps every character; null for all
    Column("at", UtcDateTime, nullable=False),
)

# One row, rewritten with every change to keys, apps, policies or stops.
directory_revision = Table("directory_revision", metadata, Column("revision", Text, primary_key=True))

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
    Index("events_by_time", "at"),
    Index("events_by_account", "account_id", "at", "id"),
    Index("events_by_app", "account_id", "app_id", "at", "id"),
    Index("events_by_session", "account_id", "session_id", "at", "id"),
    Index("events_by_reason", "account_id", "reason", "at", "id"),
    Index("events_by_tool", "account_id", "tool_name", "at", "id"),
    Index("events_by_customer", "account_id", "customer_id", "at", "id"),
    Index("events_by_model", "account_id", "model", "at", "id"),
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

# What an app has been sending. store/activity.py lists the subjects.
app_activity = Table(
    "app_activity",
    metadata,
    Column("app_uid", ForeignKey("apps.uid"), primary_key=True),
    Column("subject", Text, primary_key=True),
    Column("last_at", UtcDateTime, nullable=False),
    Column("times", BigInteger, nullable=False, server_default="1"),
    Column("longest_pause", Integer, nullable=False, server_default="0"),
)

rejections = Table(
    "rejections",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("app_uid", ForeignKey("apps.uid"), nullable=False),
    Column("at", UtcDateTime, nullable=False),
    Column("path", UserText, nullable=False),
    Column("status", Integer, nullable=False),
    Column("code", Text, nullable=False),
    Column("detail", UserText, nullable=False),
    Column("times", BigInteger, nullable=False, server_default="1"),
    Column("longest_pause", Integer, nullable=False, server_default="0"),
    Index("rejections_by_app", "app_uid", "id"),
)
