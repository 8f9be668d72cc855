"""The dashboard's sign-ins, and the forms that were just sent."""

from sqlalchemy import Column, ForeignKey, LargeBinary, Table, Text

from runguard.store.tables import UtcDateTime, metadata

logins = Table(
    "logins",
    metadata,
    Column("token_hash", Text, primary_key=True),
    Column("key_id", ForeignKey("keys.id"), nullable=False),
    Column("expires_at", UtcDateTime, nullable=False),
)

submissions = Table(
    "submissions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("expires_at", UtcDateTime, nullable=False),
    Column("sealed_answer", LargeBinary),  # null while a server works on the form
)
