"""When each key was last used. It is apart from the keys, whose every change makes all servers reload them."""

from collections.abc import Mapping
from datetime import datetime

from sqlalchemy import Column, Connection, ForeignKey, Table, select

from runguard.accounts.tables import keys
from runguard.common.times import utc
from runguard.db.database import upsert
from runguard.db.tables import UtcDateTime, metadata

key_uses = Table(
    "key_uses",
    metadata,
    Column("key_id", ForeignKey("keys.id", ondelete="CASCADE"), primary_key=True),
    Column("last_at", UtcDateTime, nullable=False),
)


def save_key_uses(connection: Connection, used_at: Mapping[str, float]) -> None:
    known = connection.scalars(select(keys.c.id).where(keys.c.id.in_(used_at)).order_by(keys.c.id))
    if rows := [{"key_id": key_id, "last_at": utc(used_at[key_id])} for key_id in known]:
        statement = upsert(connection, key_uses)
        later = statement.excluded.last_at
        connection.execute(
            statement.on_conflict_do_update(
                index_elements=[key_uses.c.key_id], set_={"last_at": later}, where=key_uses.c.last_at < later
            ),
            rows,
        )


def last_used(connection: Connection, account_id: int | None = None) -> dict[str, datetime]:
    """By key id, with attempts to use a revoked key. A key that has never been used is missing."""
    query = select(key_uses).join(keys)
    if account_id is not None:
        query = query.where(keys.c.account_id == account_id)
    return {row.key_id: row.last_at for row in connection.execute(query)}
