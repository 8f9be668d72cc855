"""Spend as it travels from the state store to the database."""

from decimal import Decimal

from msgspec import Struct


class SpendRow(Struct):
    """A sum of charges. Its cost is below zero where it corrects an earlier estimate."""

    app_uid: str
    day: str  # in UTC, as 2026-03-30
    model: str  # "" if the report named none
    customer_id: str  # likewise
    is_fallback: bool  # charged at the fallback price
    cost_usd: Decimal  # with at most twelve decimals
    input_tokens: int
    output_tokens: int
    # Whether it went straight into these ledgers, because they had caps to check.
    is_in_app_ledger: bool = False
    is_in_customer_ledger: bool = False


class SpendBatch(Struct):
    """A source hands out one batch until it is told that it is stored, and then the next, with a higher number.

    So whoever keeps each source's highest number counts every batch once, however many servers carry it.
    """

    source: str
    number: int
    rows: list[SpendRow]
