"""How migrations walk the tables that earlier releases filled."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from runguard.db.tables import UserText, UtcDateTime

_AT_A_TIME = 200
_TYPES = dict.fromkeys(("evidence", "timeline", "data", "policy", "before", "after"), sa.JSON)
_TIMES = dict.fromkeys(("at", "ends_at"), UtcDateTime)


def table(name: str, texts: str, others: str = "") -> sa.TableClause:
    """With only these columns, so that it does not follow later changes of the table."""
    columns = [sa.column(text, UserText) for text in texts.split()]
    types = _TYPES | _TIMES
    return sa.table(name, *columns, *(sa.column(other, types.get(other)) for other in others.split()))


def rows(
    connection: sa.Connection, query: sa.Select[Any], *key: sa.ColumnClause[Any], at_a_time: int = _AT_A_TIME
) -> Iterator[sa.Row[Any]]:
    """A portion at a time, so that memory does not grow with the table."""
    portion = first = query.order_by(*key).limit(at_a_time)
    while found := connection.execute(portion).all():
        yield from found
        portion = first.where(sa.tuple_(*key) > tuple(getattr(found[-1], column.name) for column in key))
