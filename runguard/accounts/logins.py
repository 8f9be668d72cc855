"""Sign-ins to the dashboard. They are kept in the database, so that every server knows them."""

import secrets
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, ForeignKey, Table, Text, delete, insert, select

from runguard.accounts.people import Person
from runguard.accounts.queries import hash_key
from runguard.common.times import utc
from runguard.db.tables import UserText, UtcDateTime, metadata

LOGIN_SECONDS = 14 * 86_400
# The provider tells us nothing when someone loses a group, so it is asked again this often.
PERSON_LOGIN_SECONDS = 3600
_PERSON_MARK = "person."  # starts the token, so that a login which has ended still shows its kind


logins = Table(
    "logins",
    metadata,
    Column("token_hash", Text, primary_key=True),
    Column("key_id", ForeignKey("keys.id")),  # none for a person, who has the last four instead
    Column("expires_at", UtcDateTime, nullable=False),
    Column("account_id", ForeignKey("accounts.id", name="logins_account")),
    Column("person", UserText),
    Column("role", Text),
    Column("terms", Text),  # see people.terms_of
)


class Login(NamedTuple):
    holder: str | Person  # a key's id, or someone who signed on
    expires_at: datetime


def create_login(connection: Connection, key_id: str, now: float) -> str:
    """A new token for the cookie. Only its hash is kept."""
    return _add(connection, "", now, LOGIN_SECONDS, key_id=key_id)


def create_person_login(connection: Connection, person: Person, terms: str, now: float) -> str:
    values = {"account_id": person.account_id, "person": person.name, "role": person.role, "terms": terms}
    return _add(connection, _PERSON_MARK, now, PERSON_LOGIN_SECONDS, **values)


def is_person_token(token: str) -> bool:
    return token.startswith(_PERSON_MARK)


def find_login(connection: Connection, token: str, terms: str, now: float) -> Login | None:
    live = (logins.c.token_hash == hash_key(token), logins.c.expires_at > utc(now))
    row = connection.execute(select(logins).where(*live)).first()
    if row is None or (row.key_id is None and row.terms != terms):
        return None
    return Login(row.key_id or Person(row.account_id, row.person, row.role), row.expires_at)


def end_login(connection: Connection, token: str) -> None:
    connection.execute(delete(logins).where(logins.c.token_hash == hash_key(token)))


def _add(connection: Connection, mark: str, now: float, seconds: int, **values: Any) -> str:
    token = mark + secrets.token_urlsafe(32)
    connection.execute(delete(logins).where(logins.c.expires_at <= utc(now)))
    connection.execute(
        insert(logins).values(token_hash=hash_key(token), expires_at=utc(now + seconds), **values)
    )
    return token
