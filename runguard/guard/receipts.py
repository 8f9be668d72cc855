"""The answers that are kept for repeats of an Idempotency-Key."""

from collections.abc import Sequence
from decimal import Decimal

import msgspec
from msgspec import Struct

from runguard.checks.budget import budget_figures
from runguard.common import metrics
from runguard.common.bodies.lenient_json import encode_json
from runguard.state.base import Balance, Record, Write
from runguard.wire import CapBalance, Decision

IDEMPOTENCY_SECONDS = 15 * 60


class IdempotencyConflictError(Exception):
    """The idempotency key was used before, with another body. Nothing was applied."""


class Receipt(Struct, array_like=True):
    session_key: str  # by which an erasure finds it
    body_digest: str
    decision: Decision  # before `add_figures`
    caps: list[tuple[str, Decimal]]  # the shared ones, by setting
    customer: str = ""  # a tag, by which an erasure finds it too

    def write(self) -> Write:
        return Write("1", encode_json(self), IDEMPOTENCY_SECONDS, keeps_balances=True)


_decode = msgspec.json.Decoder(Receipt).decode


def read_receipt(record: Record) -> Receipt | None:
    try:
        return _decode(record.value)
    except (msgspec.DecodeError, UnicodeError):
        metrics.UNREADABLE_STATE.inc()
        return None


def first_answer(record: Record, body_digest: str) -> Decision | None:
    """None if it is unreadable. Raises IdempotencyConflictError."""
    if (receipt := read_receipt(record)) is None:
        return None
    if receipt.body_digest != body_digest:
        raise IdempotencyConflictError
    add_figures(receipt.decision, receipt.caps, record.balances)
    return receipt.decision


def add_figures(decision: Decision, caps: Sequence[tuple[str, Decimal]], balances: Sequence[Balance]) -> None:
    """Only the commit knows what is left, since other sessions spend too. The session's balance comes first."""
    if decision.budget is not None and balances:
        own, *others = balances
        shared = [CapBalance(*cap, each.usd, each.held_usd) for cap, each in zip(caps, others, strict=False)]
        decision.budget = budget_figures(decision.budget["max_usd"], own.usd, own.held_usd, shared)
