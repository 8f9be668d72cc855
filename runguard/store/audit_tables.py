"""The audit log's table."""

from sqlalchemy import JSON, BigInteger, Column, ForeignKey, Index, Integer, Table, Text

from runguard.store.tables import UserText, UtcDateTime, metadata

# It has no foreign key to an app or a key, since it outlives them.
audit_entries = Table(
    "audit_entries",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("account_id", ForeignKey("accounts.id"), nullable=False),
    Column("at", UtcDateTime, nullable=False),
    Column("actor", UserText, nullable=False),
    Column("actor_key_id", Text),
    Column("action", UserText, nullable=False),
    Column("app_uid", Text),
    Column("app_id", UserText),
    Column("kind", Text, nullable=False),  # of the target
    Column("name", UserText),  # of the target; none for an app, or once it is erased
    Column("before", JSON),
    Column("after", JSON),
    Index("audit_by_account", "account_id", "at", "id"),
    Index("audit_by_app", "app_uid", "action", "at", "id"),
    Index("audit_by_time", "at"),
)
