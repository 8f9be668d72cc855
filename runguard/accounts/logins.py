"""Sign-ins to the dashboard. They are kept in the database, so that every server knows them."""

import secrets

from sqlalchemy import Column, Connection, ForeignKey, Table, Text, delete, insert, select

from runguard.accounts.queries import hash_key
from runguard.common.times import utc
from runguard.db.tables import UtcDateTime, metadata

LOGIN_SECONDS = 14 * 86_400


logins = Table(
    "logins",
    metadata,
    Column("token_hash", Text, primary_key=True),
    Column("key_id", ForeignKey("keys.id"), nullable=False),
    Column("expires_at", UtcDateTime, nullable=False),
)


def create_login(connection: Connection, key_id: str, now: float) -> str:
    """A new token for the cookie. Only its hash is kept."""
    token = secrets.token_urlsafe(32)
    connection.execute(delete(logins).where(logins.c.expires_at <= utc(now)))
    connection.execute(
        insert(logins).values(token_hash=hash_key(token), key_id=key_id, expires_at=utc(now + LOGIN_SECONDS))
    )
    return token


def key_of_login(connection: Connection, token: str, now: float) -> str | None:
    live = (logins.c.token_hash == hash_key(token), logins.c.expires_at > utc(now))
    return connection.execute(select(logins.c.key_id).where(*live)).scalar()


def end_login(connection: Connection, token: str) -> None:
    connection.execute(delete(logins).where(logins.c.token_hash == hash_key(token)))
