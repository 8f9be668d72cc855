"""When each key was last used. Apart from the keys, whose every change makes all servers reload them."""

from sqlalchemy import Column, ForeignKey, Table

from runguard.store.tables import UtcDateTime, metadata

key_uses = Table(
    "key_uses",
    metadata,
    Column("key_id", ForeignKey("keys.id", ondelete="CASCADE"), primary_key=True),
    Column("last_at", UtcDateTime, nullable=False),
)
