"""What last week's runs say about limits: how many passed each, and how their peaks are spread.

Beyond `SAMPLE_SIZE` runs the figures come from a uniform sample, so they take no longer as an app grows.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, case, false, func, or_, select

from runguard.history.runs.tables import DAY_SECONDS, LOTS, runs

DAYS = 7
SAMPLE_SIZE = 10_000
_PROBE_SIZE = 500
_MOST_THRESHOLDS = 32
_ROUNDING = 1e-14  # a number may lose its last digit on its way through a database's JSON
_THRESHOLD = re.compile(r"([\w.-]{1,100})(>=?)(\d{1,20}(?:\.\d{1,20})?(?:e-?\d\d?)?)", re.ASCII)


class Threshold(NamedTuple):
    measure: str
    value: float
    trips_at_value: bool


class Sample(NamedTuple):
    app_uid: str
    now: float
    share: float  # of the week's runs

    @property
    def holds(self) -> Sequence[ColumnElement[bool]]:
        return (
            runs.c.app_uid == self.app_uid,
            runs.c.last_day.in_(_days(self.now)),
            runs.c.lot <= int(self.share * LOTS) - 1,
            is_recent(self.now),
        )

    def scaled(self, count: int) -> int:
        return round(count / self.share)


def draw_sample(connection: Connection, app_uid: str, now: float) -> Sample:
    """Lots are spread evenly, so a day's lowest ones tell how many runs it has."""
    estimate = 0.0
    for day in _days(now):
        of_day = select(runs.c.lot).where(runs.c.app_uid == app_uid, runs.c.last_day == day)
        lowest = of_day.order_by(runs.c.lot).limit(_PROBE_SIZE).subquery()
        count, highest = connection.execute(select(func.count(), func.max(lowest.c.lot))).one()
        estimate += count if count < _PROBE_SIZE else count * LOTS / (highest + 1)
    return Sample(app_uid, now, SAMPLE_SIZE / max(estimate, SAMPLE_SIZE))


def count_passing(
    connection: Connection, sample: Sample, groups: Sequence[Iterable[Threshold]]
) -> tuple[int, list[int]]:
    """How many runs the sample has, and for each group how many of them passed any of its thresholds."""
    counts = [func.count(case((passes_any(group), 1))) for group in groups]
    size, *passing = connection.execute(select(func.count(), *counts).where(*sample.holds)).one()
    return size, passing


def sampled_peaks(connection: Connection, sample: Sample) -> Sequence[Mapping[str, float]]:
    return connection.scalars(select(runs.c.peaks).where(*sample.holds)).all()


def is_recent(now: float) -> ColumnElement[bool]:
    return runs.c.last_at >= now - DAYS * DAY_SECONDS


def passes_any(thresholds: Iterable[Threshold]) -> ColumnElement[bool]:
    return or_(false(), *map(_passes, thresholds))


def write_thresholds(thresholds: Iterable[Threshold]) -> str:
    """As `budget.calls>100,budget.spent_usd>=2.5`."""
    return ",".join(
        f"{name}{'>=' if trips_at_value else '>'}{value:.15g}" for name, value, trips_at_value in thresholds
    )


def read_thresholds(text: str) -> list[Threshold]:
    matches = [_THRESHOLD.fullmatch(part.strip()) for part in text.split(",")]
    if not all(matches) or len(matches) > _MOST_THRESHOLDS:
        raise ValueError(
            f"give up to {_MOST_THRESHOLDS} conditions, as in budget.calls>100,budget.spent_usd>=2.5"
        )
    return [Threshold(match[1], float(match[3]), match[2] == ">=") for match in matches if match]


def _passes(threshold: Threshold) -> ColumnElement[bool]:
    peak: ColumnElement[Any] = func.coalesce(runs.c.peaks[threshold.measure].as_float(), 0)
    if threshold.trips_at_value:
        return peak >= threshold.value * (1 - _ROUNDING)
    return peak > threshold.value * (1 + _ROUNDING)


def _days(now: float) -> range:
    """With tomorrow, since another server's clock may be ahead."""
    today = int(now // DAY_SECONDS)
    return range(today - DAYS, today + 2)
