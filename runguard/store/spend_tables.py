"""The tables of spend. `spend` holds the facts; the other sums follow from it, and change with it.

SQLite has no exact decimals, so an amount is two integers on both databases: whole dollars, rounded down, and
the picodollars left over, which are never negative. Pairs then sort as their amounts do.
"""

from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from typing import Any

from sqlalchemy import BigInteger, Column, Date, ForeignKey, Index, Table, Text, text

from runguard.lib.money import PICOS
from runguard.store.tables import UserText, metadata

COST = ("cost_dollars", "cost_picos")
SUMS = (*COST, "fallback_dollars", "fallback_picos", "input_tokens", "output_tokens")
ALL_TIME = ""
IS_REFUND = text("cost_dollars < 0")  # with no parameter, so that planners see that its index applies

# Sorted by code point, as SQLite and Python sort, whatever the database's locale.
_NAME = UserText().with_variant(UserText(collation="C"), "postgresql")


def _sums(name: str, keys: dict[str, Any], sums: Iterable[str]) -> Table:
    return Table(
        name,
        metadata,
        Column("app_uid", ForeignKey("apps.uid", ondelete="CASCADE"), primary_key=True),
        *(Column(key, kind, primary_key=True) for key, kind in keys.items()),
        *(Column(column, BigInteger, nullable=False) for column in sums),
    )


# The number of the last row that was stored from each account's outbox.
spend_sources = Table(
    "spend_sources",
    metadata,
    Column("source", Text, primary_key=True),
    Column("number", BigInteger, nullable=False),
)

spend = _sums("spend", {"customer_id": _NAME, "day": Date, "model": _NAME}, SUMS)
Index("spend_by_day", spend.c.app_uid, spend.c.day)
Index("spend_refunds", spend.c.app_uid, postgresql_where=IS_REFUND, sqlite_where=IS_REFUND)

# Without customers, so that its size does not depend on their number.
spend_totals = _sums("spend_totals", {"day": Date, "model": _NAME}, SUMS)

# What each customer cost in each of the periods that `periods_of` names.
spend_ranks = _sums("spend_ranks", {"customer_id": _NAME, "period": _NAME}, COST)
BY_RANK = (spend_ranks.c.cost_dollars.desc(), spend_ranks.c.cost_picos.desc(), spend_ranks.c.customer_id)
Index("spend_ranks_by_cost", spend_ranks.c.app_uid, spend_ranks.c.period, *BY_RANK)


def periods_of(day: date) -> tuple[str, str, str]:
    """The day itself, its month, and all time."""
    name = day.isoformat()
    return name, name[:7], ALL_TIME


def to_picos(usd: Decimal) -> int:
    numerator, denominator = usd.as_integer_ratio()
    return -(-numerator * PICOS // denominator)


def to_usd(dollars: int, picos: int) -> Decimal:
    """Built from text, since arithmetic on decimals rounds to 28 digits."""
    total = dollars * PICOS + picos
    whole, fraction = divmod(abs(total), PICOS)
    return Decimal(f"{'-' if total < 0 else ''}{whole}.{fraction:012}".rstrip("0").rstrip("."))
