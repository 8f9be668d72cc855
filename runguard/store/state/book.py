"""The spend of an app or a customer by day and by month. Redis keeps the same in money.lua.

Each charge counts in its own day, and the latest few periods are kept, so a wrong clock wipes nothing.
Spend that is dated ahead has been spent all the same: it also counts, once, in the next earlier day that is opened.
"""

import re
from decimal import Decimal

from runguard.lib.money import ZERO
from runguard.store.state.base import Totals

_PERIODS_KEPT = 12
_PERIOD = re.compile(r"([\d-]+)=(\d+\.\d+)/(\d+\.\d+)")


class Book:
    def __init__(self, totals: Totals, periods: str = "") -> None:
        self.totals = totals  # of the day that is open
        # For each day or month, latest used last: its spend, and how much of that an earlier one has counted.
        self.periods = periods

    def open(self, day: str) -> None:
        self._turn_to(day, is_today=True)

    def add(self, day: str, usd: Decimal) -> None:
        """Spend may arrive late, so an earlier day does not stay open."""
        latest = max(day, self.totals.day)
        self._turn_to(day, is_today=day == latest)
        self.totals = self.totals.plus(day, usd)
        self.open(latest)

    def _turn_to(self, day: str, is_today: bool) -> None:
        left, day_usd, month_usd = self.totals
        if day == left:
            return
        periods = {
            name: (Decimal(usd), Decimal(counted)) for name, usd, counted in _PERIOD.findall(self.periods)
        }
        for name, usd in ((left, day_usd), (left[:7], month_usd)) if left else ():
            periods[name] = usd, periods.pop(name, (ZERO, ZERO))[1]
        sums = []
        for name in (day, day[:7]):
            total, passed_on = periods.pop(name, (ZERO, ZERO))
            for other, (usd, counted) in periods.items():
                if is_today and len(other) == len(name) and other > name:
                    total, periods[other] = total + usd - counted, (usd, usd)
            sums.append(max(total, ZERO))
            periods[name] = sums[-1], passed_on
        self.totals = Totals(day, *sums)
        kept = list(periods.items())[-_PERIODS_KEPT:]
        self.periods = " ".join(f"{name}={usd:.12f}/{counted:.12f}" for name, (usd, counted) in kept)
