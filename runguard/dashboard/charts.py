"""The geometry of the charts, in percent of the plot, so that they fit any width without scaling their text."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

_LEAST_HEIGHT = 5  # of a histogram's bin: the one runaway among thousands of runs must show
_MOST_GAPS = 4  # between the labels of its axis, so that they fit a phone


@dataclass(frozen=True)
class Segment:
    series: str
    y: float
    height: float


@dataclass(frozen=True)
class Column:
    day: date  # a datetime in a chart of hours
    values: Mapping[str, float]  # by series
    x: float
    width: float
    segments: list[Segment]


@dataclass(frozen=True)
class Columns:
    ticks: list[str]  # from the top
    columns: list[Column]


@dataclass(frozen=True)
class Line:
    title: str
    ticks: list[str]
    points: list[tuple[float, float, str]]  # x, y and the value in words
    limit: tuple[float, str] | None  # y and the value in words


@dataclass(frozen=True)
class Bin:
    x: float
    width: float
    height: float
    words: str
    count: int
    is_over: bool  # wholly beyond the limit


@dataclass(frozen=True)
class Histogram:
    ticks: list[str]
    marks: list[tuple[float, str]]  # x and the value in words
    bins: list[Bin]
    limit: tuple[float, str] | None


def trip_columns(by_day: Sequence[Mapping[str, Any]], checks: Sequence[str]) -> Columns:
    top = 2 * math.ceil(_round_top(max(day["trips"] for day in by_day)) / 2)
    columns = _stacked({day["day"]: day["checks"] for day in by_day}, checks, top)
    return Columns([f"{top:,}", f"{top // 2:,}", "0"], columns)


def spend_columns(
    by_day: Mapping[date, Mapping[str, float]], series: Sequence[str], words: Callable[[float], str]
) -> Columns:
    top = _round_top(max(sum(max(usd, 0) for usd in day.values()) for day in by_day.values()))
    return Columns([words(top), words(top / 2), words(0)], _stacked(by_day, series, top))


def _stacked(by_day: Mapping[date, Mapping[str, float]], series: Sequence[str], top: float) -> list[Column]:
    width = 100 / len(by_day)
    columns = []
    for index, (day, values) in enumerate(by_day.items()):
        segments, y = [], 100.0
        for name in series:
            if (height := values.get(name, 0) / top * 100) > 0:
                y -= height
                segments.append(Segment(name, round(y, 2), round(height, 2)))
        columns.append(Column(day, values, round(index * width, 2), round(width, 2), segments))
    return columns


def line(
    title: str, values: Sequence[float | None], words: Callable[[float], str], limit: float | None = None
) -> Line | None:
    """`values` has one for each step; None where it was not reported. A far-off limit is left out."""
    known = [(index, value) for index, value in enumerate(values) if value is not None]
    if not known:
        return None
    peak = max(value for _, value in known)
    limit = limit if limit is not None and limit <= 3 * peak else None
    top = _round_top(max(peak, limit or 0))
    last = len(values) - 1

    def height(value: float) -> float:
        return round(100 - value / top * 100, 2)

    points = [(round(index / last * 100, 2) if last else 100, height(v), words(v)) for index, v in known]
    ticks = [words(top), words(top / 2), words(0)]
    return Line(title, ticks, points, None if limit is None else (height(limit), words(limit)))


def histogram(
    counts: Sequence[tuple[float, float, int]], words: Callable[[float], str], limit: float | None
) -> Histogram:
    """`counts` has each bin's lower edge, upper edge and count, in order. The x axis is logarithmic."""
    ends = [counts[0][0] or counts[0][1] / 2, counts[-1][1], *([limit * 1.1, limit] if limit else [])]
    first, last = math.floor(math.log10(min(ends))), math.ceil(math.log10(max(ends)))
    top = max(count for _, _, count in counts)

    def place(value: float) -> float:
        return round(max(math.log10(value) - first, 0) / (last - first) * 100, 2) if value else 0

    bins = [
        Bin(
            x=place(low),
            width=round(place(high) - place(low), 2),
            height=round(max(count / top * 100, _LEAST_HEIGHT), 2),
            words=f"From {words(low)} to below {words(high)}",
            count=count,
            is_over=limit is not None and low > limit,
        )
        for low, high, count in counts
        if count
    ]
    powers = range(first, last + 1, math.ceil((last - first) / _MOST_GAPS))
    marks = [(place(10.0**power), words(10.0**power)) for power in powers]
    return Histogram([f"{top:,}", "0"], marks, bins, None if limit is None else (place(limit), words(limit)))


def _round_top(peak: float) -> float:
    if peak <= 0:
        return 1
    power = 10.0 ** math.floor(math.log10(peak))
    return next(step * power for step in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10, 12) if step * power >= peak)
