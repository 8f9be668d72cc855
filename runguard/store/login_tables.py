"""The dashboard's sign-ins."""

from sqlalchemy import Column, ForeignKey, Table, Text

from runguard.store.tables import UtcDateTime, metadata

logins = Table(
    "logins",
    metadata,
    Column("token_hash", Text, primary_key=True),
    Column("key_id", ForeignKey("keys.id"), nullable=False),
    Column("expires_at", UtcDateTime, nullable=False),
)
