"""Spend as it travels from the state store to the database."""

import logging
from decimal import Decimal, InvalidOperation

import msgspec
from msgspec import Struct

from runguard.infra import metrics
from runguard.lib.lenient_json import encode_json
from runguard.store.run_summary import RunSummary

log = logging.getLogger(__name__)

_decode_label = msgspec.json.Decoder(tuple[str, str, str, str, bool, bool, bool]).decode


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
    runs: list[RunSummary] = []  # of those that have changed


def label_of(row: SpendRow) -> bytes:
    """Rows with the same label are summed."""
    names = (row.app_uid, row.day, row.model, row.customer_id)
    return encode_json((*names, row.is_fallback, row.is_in_app_ledger, row.is_in_customer_ledger))


def row_of(label: bytes, cost_usd: Decimal | str, input_tokens: int, output_tokens: int) -> SpendRow | None:
    """None for what is damaged."""
    try:
        app_uid, day, model, customer_id, is_fallback, in_apps, in_customers = _decode_label(label)
        sums = Decimal(cost_usd), int(input_tokens), int(output_tokens)
    except (msgspec.DecodeError, InvalidOperation, TypeError, ValueError):
        log.error("A sum of spend is unreadable, and is dropped.")
        metrics.UNREADABLE_STATE.inc()
        return None
    return SpendRow(app_uid, day, model, customer_id, is_fallback, *sums, in_apps, in_customers)
