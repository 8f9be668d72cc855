"""What the ledgers of both stores have in common."""

import logging
import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

from runguard.infra import metrics
from runguard.lib.money import ZERO
from runguard.store.state.base import CHARGE_MARK_SECONDS, IDEMPOTENCY_SECONDS, Claim, Totals
from runguard.wire import AppSpend, CustomerSpend

LONGEST_HOLD_SECONDS = 25 * 3600  # more than any policy allows, with room for clocks that differ
WITHDRAWAL_SECONDS = 20 * 60  # longer than TCP keeps trying to deliver a command

log = logging.getLogger(__name__)


def mark_of(charge_id: str | Claim) -> tuple[str, int]:
    """The name under which a charge counts once, and for how many seconds."""
    if isinstance(charge_id, Claim):
        return f"{charge_id.key.rpartition(':')[2]}-{charge_id.body_digest}", IDEMPOTENCY_SECONDS
    return charge_id, CHARGE_MARK_SECONDS if charge_id else 0


def read_totals(day: Any = None, day_usd: Any = None, month_usd: Any = None) -> Totals:
    is_day = isinstance(day, str) and re.fullmatch(r"\d+-\d\d-\d\d", day)
    return Totals(day if is_day else "", read_amount(day_usd), read_amount(month_usd))


def spend_of(ledgers: Sequence[Sequence[Decimal]]) -> AppSpend:
    """From the day's spend, the month's and the holds: the app's, and then perhaps a customer's."""
    (day_usd, month_usd, held), *customers = ledgers
    return AppSpend(day_usd, month_usd, held, CustomerSpend(*customers[0]) if customers else None)


def read_amount(stored: Any) -> Decimal:
    try:
        return Decimal(stored or 0)
    except (InvalidOperation, TypeError):
        log.error("An amount in a ledger is unreadable, and counts as zero.")
        metrics.UNREADABLE_STATE.inc()
        return ZERO
