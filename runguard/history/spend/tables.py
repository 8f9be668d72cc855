"""The tables of spend. `spend` holds the facts; the others follow from it, and change with it.

SQLite has no exact decimals, so an amount is two integers on both databases: whole dollars, rounded down, and
the picodollars left over, which are never negative. Pairs then sort as their amounts do.
"""

from decimal import Decimal
from typing import Any

from sqlalchemy import BigInteger, Column, Date, ForeignKey, Index, Integer, Table, Text

from runguard.common.money import PICOS
from runguard.db.tables import UserText, metadata

SUMS = ("cost_dollars", "cost_picos", "fallback_dollars", "fallback_picos", "input_tokens", "output_tokens")
NO_HOUR = -1  # of spend that is known only by its day


# Sorted by code point, as SQLite and Python sort, whatever the database's locale.
_NAME = UserText().with_variant(UserText(collation="C"), "postgresql")


def _sums(name: str, keys: dict[str, Any]) -> Table:
    return Table(
        name,
        metadata,
        Column("app_uid", ForeignKey("apps.uid", ondelete="CASCADE"), primary_key=True),
        *(Column(key, kind, primary_key=True) for key, kind in keys.items()),
        *(Column(column, BigInteger, nullable=False) for column in SUMS),
    )


# The number of the last row that was stored from each account's outbox.
spend_sources = Table(
    "spend_sources",
    metadata,
    Column("source", Text, primary_key=True),
    Column("number", BigInteger, nullable=False),
)

_LABELS = {"model": _NAME, "key_id": _NAME}

spend = _sums("spend", {"customer_id": _NAME, "day": Date, "hour": Integer, **_LABELS})
Index("spend_by_day", spend.c.app_uid, spend.c.day)

# Without customers, so that its size does not depend on their number.
spend_totals = _sums("spend_totals", {"day": Date, "hour": Integer, **_LABELS})

# Minutes count from the epoch. The first table tells whether there is a spike, and the second who is behind it.
spend_minutes = _sums("spend_minutes", {"minute": Integer})
Index("spend_minutes_by_time", spend_minutes.c.minute)
spend_recent = _sums("spend_recent", {"minute": Integer, "customer_id": _NAME, **_LABELS})

SUM_TABLES = (spend, spend_totals, spend_minutes, spend_recent)


def to_picos(usd: Decimal) -> int:
    numerator, denominator = usd.as_integer_ratio()
    return -(-numerator * PICOS // denominator)


def to_usd(dollars: int, picos: int) -> Decimal:
    """Built from text, since arithmetic on decimals rounds to 28 digits."""
    total = dollars * PICOS + picos
    whole, fraction = divmod(abs(total), PICOS)
    return Decimal(f"{'-' if total < 0 else ''}{whole}.{fraction:012}".rstrip("0").rstrip("."))
