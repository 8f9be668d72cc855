"""Whether an app is spending far faster than it usually does. docs/alerts.md gives the rule in words.

Minutes count from the epoch. Amounts are floats, since they are only compared.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

HOUR, DAY = 60, 24 * 60
# Dollars, by the minutes of a window. The short one sees a jump before the hour has filled.
FLOORS_USD = {5: 5, HOUR: 20}
_NEW_APP_FLOOR_USD = 100
_FACTOR = 3
DAYS_COMPARED = 28
_LEEWAY = HOUR  # for a batch that starts late, and for summer time
_BUSY_HOURS_IN_A_DAY = 4


class Past(Protocol):
    first_minute: int  # with any spend

    def minutes(self, first: int, last: int) -> Sequence[float]:
        """The spend of each, both ends included."""

    def costliest_day(self) -> float:
        """Of the recent days that are known only as days."""


class Spike(NamedTuple):
    minutes: int
    spent_usd: float
    usual_usd: float | None  # the usual high of so many minutes; None for an app that is too new to have one


def find_spike(past: Past, now: int) -> Spike | None:
    last_hour = past.minutes(now - HOUR + 1, now)
    if not (days := _days_like_today(past, now)):
        return _spike_of_new_app(past, now, sum(last_hour))
    # Once there are two weeks to compare, one earlier spike does not make the next one usual.
    rank = 2 if now - past.first_minute >= 14 * DAY else 1
    for window, floor in FLOORS_USD.items():
        if (spent := sum(last_hour[-window:])) < floor:
            continue
        peaks: list[float] = []
        for then in days:
            peaks.append(_peak(past.minutes(then - _LEEWAY - window + 1, then + _LEEWAY), window))
            if sum(peak * _FACTOR > spent for peak in peaks) == rank:
                break
        else:
            return Spike(window, spent, sorted(peaks)[-rank])
    return None


def _days_like_today(past: Past, now: int) -> list[int]:
    """This minute of each, newest first. An app's first weekend is compared with its weekdays."""
    days = range(now - DAY, max(past.first_minute, now - DAYS_COMPARED * DAY) - 1, -DAY)
    if _is_weekend(now) and len(days) < 7:
        return list(days)
    return [then for then in days if _is_weekend(then) == _is_weekend(now)]


def _is_weekend(minute: int) -> bool:
    return (minute // DAY + 3) % 7 >= 5  # the epoch was a Thursday


def _spike_of_new_app(past: Past, now: int, spent: float) -> Spike | None:
    """With no day to compare, a morning looks like a jump, so the floor is higher."""
    if spent < _NEW_APP_FLOOR_USD:
        return None
    before = past.minutes(min(past.first_minute, now - 2 * HOUR), now - HOUR)
    highest = max(_peak(before, HOUR), past.costliest_day() / _BUSY_HOURS_IN_A_DAY)
    return Spike(HOUR, spent, None) if spent >= highest * _FACTOR else None


def _peak(minutes: Sequence[float], window: int) -> float:
    sums = list(accumulate(minutes, initial=0.0))
    return max(0, *(end - start for start, end in zip(sums, sums[window:], strict=False)))
