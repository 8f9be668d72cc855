"""Customers' own caps. Each change is numbered, so that a server reads only those that it has not seen."""

from decimal import Decimal
from typing import NamedTuple

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    ForeignKey,
    Index,
    Table,
    Text,
    delete,
    or_,
    select,
    update,
)

from runguard.common.money import limit_text, read_limit
from runguard.db.database import upsert
from runguard.db.paging import Page, Paging, cut_page
from runguard.db.tables import UserText, metadata

# A row with neither cap stays, since it tells the other servers that the caps are gone.
customer_caps = Table(
    "customer_caps",
    metadata,
    Column("app_uid", ForeignKey("apps.uid"), primary_key=True),
    Column("customer_id", UserText, primary_key=True),
    Column("daily_usd", Text),  # SQLite has no exact decimals
    Column("monthly_usd", Text),
    Column("revision", BigInteger, nullable=False),
    Index("customer_caps_by_revision", "revision"),
)

# One row: the number of the latest change. Its lock makes changes commit in the order of their numbers.
caps_revision = Table(
    "customer_caps_revision",
    metadata,
    Column("revision", BigInteger, primary_key=True, autoincrement=False),
    # An erasure leaves no row to tell of it, so when this count rises, servers read all the caps anew.
    Column("erasures", BigInteger, nullable=False, server_default="0"),
)


class Caps(NamedTuple):
    """Where one is None, the policy's cap for every customer applies."""

    daily_usd: Decimal | None = None
    monthly_usd: Decimal | None = None

    def as_text(self) -> dict[str, str | None]:
        return {name: None if cap is None else limit_text(cap) for name, cap in self._asdict().items()}


class Change(NamedTuple):
    revision: int
    app_uid: str
    customer_id: str
    caps: Caps


class CustomerPaging(Paging):
    sort_key = tuple[str]


def save_caps(connection: Connection, app_uid: str, customer_id: str, caps: Caps) -> Caps:
    """Returns the caps that these replace."""
    next_revision = update(caps_revision).values(revision=caps_revision.c.revision + 1)
    revision = connection.execute(next_revision.returning(caps_revision.c.revision)).scalar_one()
    columns = customer_caps.c
    own = (columns.app_uid == app_uid) & (columns.customer_id == customer_id)
    before = connection.execute(select(columns.daily_usd, columns.monthly_usd).where(own)).first()
    values = {**caps.as_text(), "revision": revision}
    connection.execute(
        upsert(connection, customer_caps)
        .values(app_uid=app_uid, customer_id=customer_id, **values)
        .on_conflict_do_update(index_elements=["app_uid", "customer_id"], set_=values)
    )
    return Caps() if before is None else _caps(*before)


def erase_caps(connection: Connection, app_uid: str, customer_id: str) -> None:
    own = (customer_caps.c.app_uid == app_uid) & (customer_caps.c.customer_id == customer_id)
    if connection.execute(select(customer_caps.c.revision).where(own)).first() is not None:
        count_erasure(connection)
        connection.execute(delete(customer_caps).where(own))


def count_erasure(connection: Connection) -> None:
    connection.execute(update(caps_revision).values(erasures=caps_revision.c.erasures + 1))


def erasures_so_far(connection: Connection) -> int:
    return int(connection.execute(select(caps_revision.c.erasures)).scalar_one())


def changes_since(connection: Connection, revision: int, limit: int) -> list[Change] | None:
    """Oldest first. None if the database has not come that far, as after it was restored from a backup."""
    latest = connection.execute(select(caps_revision.c.revision)).scalar_one()
    if latest <= revision:
        return [] if latest == revision else None
    query = select(customer_caps).where(customer_caps.c.revision > revision)
    return [
        Change(row.revision, row.app_uid, row.customer_id, _caps(row.daily_usd, row.monthly_usd))
        for row in connection.execute(query.order_by(customer_caps.c.revision).limit(limit))
    ]


def list_caps(connection: Connection, app_uid: str, wanted: CustomerPaging) -> Page[tuple[str, Caps]]:
    """The customers that have a cap of their own, by id."""
    columns = customer_caps.c
    query = select(columns.customer_id, columns.daily_usd, columns.monthly_usd).where(
        columns.app_uid == app_uid, or_(columns.daily_usd.is_not(None), columns.monthly_usd.is_not(None))
    )
    rows = connection.execute(wanted.narrow(query, columns.customer_id, descending=False))
    found = [(customer_id, _caps(daily, monthly)) for customer_id, daily, monthly in rows]
    return cut_page(found, wanted.limit, lambda customer: customer[:1])


def _caps(daily: str | None, monthly: str | None) -> Caps:
    return Caps(*(None if text is None else Decimal(read_limit(text)) for text in (daily, monthly)))
