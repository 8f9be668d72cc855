"""Spend as it travels from the state store to the database."""

from decimal import Decimal

from msgspec import Struct


class SpendRow(Struct, array_like=True):
    """A charge. Its cost is below zero where it corrects an earlier estimate."""

    app_uid: str
    day: str  # in UTC, as 2026-03-30
    model: str  # "" if the report named none
    customer_id: str  # likewise
    is_fallback: bool  # charged at the fallback price
    cost_usd: Decimal  # with at most twelve decimals
    input_tokens: int
    output_tokens: int
