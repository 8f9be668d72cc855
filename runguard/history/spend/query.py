"""Reading spend: sums by any of time, app, model, customer and key."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal, NamedTuple, get_args

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Integer,
    Select,
    Table,
    cast,
    extract,
    func,
    literal_column,
    or_,
    select,
    tuple_,
)

from runguard.accounts.reach import Reach
from runguard.accounts.tables import apps, keys
from runguard.common.money import PICOS
from runguard.db.tables import indexed_name
from runguard.history.spend.tables import NO_HOUR, SUMS, spend, spend_totals, to_usd

Group = Literal["month", "day", "hour", "app_id", "model", "customer_id", "key_id"]
GROUPS: tuple[Group, ...] = get_args(Group)  # rows sort by them in this order


@dataclass(frozen=True)
class SpendQuery:
    group_by: Sequence[Group] = ()
    app_id: str | None = None
    customer_id: str | None = None  # "" asks for the spend that names none
    model: str | None = None  # likewise
    since: date | None = None
    until: date | None = None  # not included
    order: Literal["day", "cost"] = "day"  # by the groups, or the costliest first and then by the groups
    limit: int | None = None
    offset: int = 0
    after: Sequence[Any] | None = None  # in the order by day: the `key` of the row before the first
    key_id: str | None = None
    # These narrow `since` and `until`. Spend that is known only by its day is always included.
    since_hour: datetime | None = None
    until_hour: datetime | None = None

    @property
    def groups(self) -> list[Group]:
        """An hour is one of a day."""
        wanted = {*self.group_by, "day"} if "hour" in self.group_by else self.group_by
        return [group for group in GROUPS if group in wanted]


class SpendSum(NamedTuple):
    """What is not grouped by is None. A model, customer or key that the reports did not name is ""."""

    cost_usd: Decimal
    fallback_usd: Decimal  # the part of the cost that rests on the fallback price
    input_tokens: int
    output_tokens: int
    day: date | None = None
    app_id: str | None = None
    model: str | None = None
    customer_id: str | None = None
    key_id: str | None = None
    month: int | None = None  # as 202603
    hour: int | None = None  # of `day`, or NO_HOUR

    def label(self, group: Group) -> str | None:
        """As the API and the exports give it. None if it is not known."""
        value = getattr(self, group)
        if group == "month":
            return f"{value // 100:04}-{value % 100:02}"
        if group == "hour":
            return None if value == NO_HOUR else f"{self.day}T{value:02}:00:00Z"
        return str(value) or None

    @property
    def key(self) -> tuple[Any, ...]:
        return tuple(value for group in GROUPS if (value := getattr(self, group)) is not None)


def find_spend(connection: Connection, reach: Reach, wanted: SpendQuery) -> list[SpendSum]:
    """A row for each group that has spend. With no groups, the one row is the total, even if that is zero."""
    owned = select(apps.c.uid).where(reach.rows_of(apps))
    if wanted.app_id is not None:
        owned = owned.where(apps.c.app_id == wanted.app_id)
    app_uids = connection.scalars(owned).all()
    query = _sums(app_uids, wanted)
    groups = wanted.groups
    rows: Iterable[Sequence[Any]] = connection.execute(query.limit(wanted.limit).offset(wanted.offset))
    return [
        SpendSum(
            to_usd(*row[:2]), to_usd(*row[2:4]), row[4], row[5], **dict(zip(groups, row[6:], strict=True))
        )
        for row in rows
    ]


def key_names(connection: Connection, rows: Iterable[SpendSum]) -> dict[str, str]:
    """By id, revoked keys included."""
    named = select(keys.c.id, keys.c.name).where(keys.c.id.in_([row.key_id for row in rows]))
    return dict(connection.execute(named).all())


def _sums(app_uids: Sequence[str], wanted: SpendQuery) -> Select[*tuple[Any, ...]]:
    table = spend if "customer_id" in wanted.group_by or wanted.customer_id is not None else spend_totals
    labels = [_column(table, group) for group in wanted.groups]
    sums = [cast(func.coalesce(func.sum(table.c[name]), 0), BigInteger) for name in SUMS]
    query = select(*sums, *labels).select_from(table.join(apps) if "app_id" in wanted.group_by else table)
    query = query.where(table.c.app_uid.in_(app_uids)).group_by(*labels)
    for name, value in (
        ("customer_id", wanted.customer_id),
        ("model", wanted.model),
        ("key_id", wanted.key_id),
    ):
        if value is not None:
            query = query.where(table.c[name] == indexed_name(value))
    if wanted.since is not None:
        query = query.where(table.c.day >= wanted.since)
    if wanted.until is not None:
        query = query.where(table.c.day < wanted.until)
    hour, has_no_hour = tuple_(table.c.day, table.c.hour), table.c.hour == NO_HOUR
    if wanted.since_hour is not None:
        query = query.where(has_no_hour | (hour >= (wanted.since_hour.date(), wanted.since_hour.hour)))
    if wanted.until_hour is not None:
        query = query.where(has_no_hour | (hour < (wanted.until_hour.date(), wanted.until_hour.hour)))
    if wanted.after is not None:
        query = query.where(tuple_(*labels) > tuple(wanted.after))
    dollars, picos = sums[0] + sums[1] // PICOS, sums[1] % PICOS
    if labels:  # spend that has been handed to a customer leaves an empty group
        query = query.having(or_(*(amount != 0 for amount in (dollars, picos, *sums[4:]))))
    if wanted.order == "cost":
        query = query.order_by(dollars.desc(), picos.desc())
    return query.order_by(*labels)


def _column(table: Table, group: Group) -> ColumnElement[Any]:
    if group == "month":
        # Postgres would not match two parameters, one in SELECT and one in GROUP BY.
        hundred = literal_column("100", Integer)
        return cast(extract("year", table.c.day) * hundred + extract("month", table.c.day), Integer)
    return apps.c.app_id if group == "app_id" else table.c[group]
