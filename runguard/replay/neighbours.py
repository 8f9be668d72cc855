"""What a replay remembers from one run to the next: each session's spend, and the tasks that keep failing."""

from dataclasses import dataclass, field
from decimal import Decimal

from runguard.checks.spiral.repeats.marks import mark_of
from runguard.checks.spiral.repeats.streaks import Streak, worth_keeping
from runguard.common.money import ZERO
from runguard.wire import Spend


@dataclass(slots=True)
class SessionSpend:
    """Logs are not always in order of time, so a run meets only the spend of those that ended before it began."""

    _runs: list[tuple[float, Decimal, int]] = field(
        default_factory=list
    )  # the end, dollars and tokens of each
    _total: Spend = field(default_factory=Spend)
    _last_end: float = 0

    def before(self, at: float) -> Spend:
        if at >= self._last_end:
            return Spend(self._total.usd, tokens=self._total.tokens)
        earlier = [run for run in self._runs if run[0] <= at]
        return Spend(sum((usd for _, usd, _ in earlier), ZERO), tokens=sum(tokens for *_, tokens in earlier))

    def add(self, ended_at: float, usd: Decimal, tokens: int) -> None:
        self._runs.append((ended_at, usd, tokens))
        self._total.usd += usd
        self._total.tokens += tokens
        self._last_end = max(self._last_end, ended_at)


class RecentTasks:
    """The streaks of runs that were read in order of time. A run that goes back in time starts them afresh."""

    def __init__(self) -> None:
        self.session, self.customer = 0, mark_of(None)
        self._slots: dict[int, list[Streak]] = {}
        self._open: dict[int, list[Streak]] = {}
        self._began_at = 0.0

    def begin(self, session: str, at: float) -> None:
        for slot, streaks in self._open.items():
            if kept := worth_keeping(streaks, at):
                self._slots[slot] = kept
        if at <= self._began_at:
            self._slots = {}
        self.session, self._began_at, self._open = mark_of(session), at, {}

    def read(self, slot: int) -> list[Streak]:
        if slot not in self._open:
            self._open[slot] = worth_keeping(self._slots.pop(slot, []), self._began_at)
        return self._open[slot]

    def edit(self, slot: int) -> list[Streak]:
        return self.read(slot)
