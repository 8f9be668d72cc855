"""Runs and spend as they travel from the state store to the history. They hold no arguments or results."""

from decimal import Decimal

from msgspec import Struct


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
    customers: list[str] = []  # tags, in a shared session
    observed: bool = False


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
    key_id: str = ""  # of the guard key; "" if an earlier release made the charge
    hour: int | None = None  # of `day`, from 0 to 23; None likewise


class LateNames(Struct, array_like=True):
    """The conversation and the customer of an observed run, which are known only after its first spans."""

    app_uid: str
    epoch: str
    run_id: str
    former_session_id: str
    session_id: str
    customer_id: str | None
