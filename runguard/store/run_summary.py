"""A run as it travels from the state store to the database. It holds no text of arguments or results."""

import logging
from decimal import Decimal

import msgspec
from msgspec import Struct

from runguard.infra import metrics

log = logging.getLogger(__name__)


class RunSummary(Struct, array_like=True):
    """Each one replaces its run's earlier ones. Fields may be added, with defaults, and never reordered."""

    app_uid: str
    session_id: str
    epoch: str  # tells it from every other run
    run_id: str | None
    started_at: float
    last_at: float
    calls: int
    cost_usd: Decimal
    customer_id: str | None
    model: str | None
    flow: str | None
    last_tool: str | None
    halted_by: str | None  # the check
    has_tripped: bool
    peaks: dict[str, float]  # the highest of each check's measures, under names such as `budget.calls`


pack_summary = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(RunSummary).decode


def read_summary(packed: bytes) -> RunSummary | None:
    """None for what is damaged."""
    try:
        return _unpack(packed)
    except (msgspec.DecodeError, UnicodeError, TypeError):
        log.error("A run's summary is unreadable, and is dropped.")
        metrics.UNREADABLE_STATE.inc()
        return None
