"""Reading spend: sums by any of app, day, model and customer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from sqlalchemy import BigInteger, Connection, Select, cast, func, select, tuple_

from runguard.accounts.reach import Reach
from runguard.accounts.tables import apps
from runguard.common.money import PICOS
from runguard.db.tables import indexed_name
from runguard.history.spend.tables import SUMS, spend, spend_totals, to_usd

Group = Literal["day", "app_id", "model", "customer_id"]
GROUPS: tuple[Group, ...] = ("day", "app_id", "model", "customer_id")  # rows sort by them in this order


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

    @property
    def groups(self) -> list[Group]:
        return [group for group in GROUPS if group in self.group_by]


class SpendSum(NamedTuple):
    """What is not grouped by is None. A model or customer that the reports did not name is ""."""

    cost_usd: Decimal
    fallback_usd: Decimal  # the part of the cost that rests on the fallback price
    input_tokens: int
    output_tokens: int
    day: date | None = None
    app_id: str | None = None
    model: str | None = None
    customer_id: str | None = None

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


def _sums(app_uids: Sequence[str], wanted: SpendQuery) -> Select[*tuple[Any, ...]]:
    table = spend if "customer_id" in wanted.group_by or wanted.customer_id is not None else spend_totals
    keys = [apps.c.app_id if group == "app_id" else table.c[group] for group in wanted.groups]
    sums = [cast(func.coalesce(func.sum(table.c[name]), 0), BigInteger) for name in SUMS]
    query = select(*sums, *keys).select_from(table.join(apps) if "app_id" in wanted.group_by else table)
    query = query.where(table.c.app_uid.in_(app_uids)).group_by(*keys)
    for name, value in (("customer_id", wanted.customer_id), ("model", wanted.model)):
        if value is not None:
            query = query.where(table.c[name] == indexed_name(value))
    if wanted.since is not None:
        query = query.where(table.c.day >= wanted.since)
    if wanted.until is not None:
        query = query.where(table.c.day < wanted.until)
    if wanted.after is not None:
        query = query.where(tuple_(*keys) > tuple(wanted.after))
    if wanted.order == "cost":
        dollars, picos = sums[:2]
        query = query.order_by((dollars + picos // PICOS).desc(), (picos % PICOS).desc())
    return query.order_by(*keys)
