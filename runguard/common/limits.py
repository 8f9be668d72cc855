"""A limit on money is a scope and a period. All that names, counts or shows a limit follows from these tables."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

from runguard.common.times import iso, utc

HOUR = 3600


class Scope(NamedTuple):
    """Whose spend a limit counts."""

    name: str
    is_one_of_many: bool  # an app has several, and the limit applies to each one separately
    possessive: str = "its"


class Period(NamedTuple):
    """Over how long, by the UTC calendar."""

    name: str
    adjective: str
    current: str
    longest: timedelta
    floor: Callable[[datetime], datetime]  # the start of the one that a moment is in

    def start(self, at: float) -> float:
        return self.floor(utc(at)).timestamp()

    def end(self, at: float) -> float:
        return self.floor(self.floor(utc(at)) + self.longest).timestamp()

    def began(self, at: float) -> str:
        """As 2026-03-01, or for an hour as 2026-03-01T13:00:00Z."""
        start = iso(self.start(at))
        return start if self.longest < timedelta(days=1) else start[:10]


class Limit(NamedTuple):
    scope: Scope
    period: Period

    @property
    def setting(self) -> str:
        return f"{self.scope.name}_{self.period.adjective}_usd"


def _hour(moment: datetime) -> datetime:
    return moment.replace(minute=0, second=0, microsecond=0)


def _day(moment: datetime) -> datetime:
    return _hour(moment).replace(hour=0)


SCOPES = {
    scope.name: scope
    for scope in (
        Scope("account", False),
        Scope("app", False),
        Scope("key", True),
        Scope("customer", True, "their"),
    )
}
PERIODS = {
    period.name: period
    for period in (
        Period("hour", "hourly", "this hour", timedelta(hours=1), _hour),
        Period("day", "daily", "today", timedelta(1), _day),
        Period("week", "weekly", "this week", timedelta(7), lambda at: _day(at) - timedelta(at.weekday())),
        Period("month", "monthly", "this month", timedelta(31), lambda at: _day(at).replace(day=1)),
    )
}
LIMITS = {
    limit.setting: limit
    for limit in (Limit(scope, period) for scope in SCOPES.values() for period in PERIODS.values())
}
