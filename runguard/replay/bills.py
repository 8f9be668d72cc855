"""What recorded runs cost, and how much of that came after a stop."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal

from msgspec.structs import replace

from runguard.common.money import ZERO
from runguard.policy import Policy
from runguard.wire import Step, Usage

# Where money went: before any stop, after the stop of a loop, or after the stop by a limit.
Part = Literal["kept", "loop", "limit"]

NO_MODEL = "(not named)"
HOUR = 3600
_EARLIEST_DATE = 10**9  # smaller times count from the start of a run, or are unknown
_CURVE_POINTS = 40


def is_date(at: float) -> bool:
    return at >= _EARLIEST_DATE


@dataclass(slots=True)
class Tally:
    """`input_tokens` includes the tokens read from and written to a cache."""

    input_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost_usd: Decimal = ZERO
    estimated: bool = False  # some of it had no listed price

    def add(self, other: "Tally") -> None:
        self.input_tokens += other.input_tokens
        self.cached_input_tokens += other.cached_input_tokens
        self.cache_write_tokens += other.cache_write_tokens
        self.output_tokens += other.output_tokens
        self.cost_usd += other.cost_usd
        self.estimated |= other.estimated


@dataclass(slots=True)
class Bill:
    """One run's whole spend. Its size does not grow with the run's steps."""

    models: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    hours: dict[tuple[int | None, Part], Decimal] = field(default_factory=lambda: defaultdict(Decimal))
    curve: Sequence[float] = ()  # the spend so far, at evenly spaced steps from the start to the end

    @property
    def usd(self) -> Decimal:
        return sum(self.hours.values(), ZERO)

    def part(self, wanted: Part) -> Decimal:
        return sum((usd for (_, part), usd in self.hours.items() if part == wanted), ZERO)


def priced_steps(steps: Iterable[tuple[float, Step]], policy: Policy) -> list[tuple[float, Step]]:
    """Each usage gets the price of its time, or today's if it has no date."""
    today = time.time()
    return [
        (at, replace(step, usage=policy.budget.price(step.usage, at if is_date(at) else today)))
        if step.usage
        else (at, step)
        for at, step in steps
    ]


def bill_of(steps: Sequence[tuple[float, Step]], loop_at: int | None, limit_at: int | None) -> Bill | None:
    """`steps` are priced, and the stops are positions among them. A stopped step's own usage was already spent."""
    bill, spent, totals = Bill(), ZERO, [0.0]
    for position, (at, step) in enumerate(steps):
        if (usage := step.usage) is not None:
            part: Part = "kept"
            if loop_at is not None and position > loop_at:
                part = "loop"
            elif limit_at is not None and position > limit_at:
                part = "limit"
            tally = _tally(usage)
            bill.models[usage.model or NO_MODEL].add(tally)
            bill.hours[int(at // HOUR) if is_date(at) else None, part] += tally.cost_usd
            spent += tally.cost_usd
        totals.append(float(spent))
    gaps = min(len(steps), _CURVE_POINTS)
    if not bill.models:
        return None
    bill.curve = tuple(totals[round(point * len(steps) / gaps)] for point in range(gaps + 1))
    return bill


def _tally(usage: Usage) -> Tally:
    """The cost of the extras is already in that of the usage."""
    parts = [usage, *usage.extras]
    return Tally(
        sum(part.input_tokens for part in parts),
        sum(part.cached_input_tokens for part in parts),
        sum(part.cache_write_tokens for part in parts),
        sum(part.output_tokens for part in parts),
        usage.cost_usd or ZERO,
        usage.price_is_fallback,
    )
