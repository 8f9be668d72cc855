"""The page that `runguard replay --html` writes. It stands alone, with the dashboard's styles inside it."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import date
from typing import Any

from markupsafe import Markup

from runguard.common.masking.redact import mask
from runguard.common.times import utc
from runguard.dashboard.charts import Columns, Line, line, spend_columns
from runguard.dashboard.rendering import STATIC, render
from runguard.dashboard.wording import headline
from runguard.replay.bills import HOUR, is_date
from runguard.replay.scoring import Played, Stop
from runguard.replay.summary import Summary, amount, place_of
from runguard.wire import kept_name

_ROWS = 15
_CURVES = 6
_NAME_CHARACTERS = 120
_MOST_COLUMNS = 62
_WIDTHS = {1: "hour", 6: "6 hours", 24: "day", 24 * 7: "week", 24 * 30: "30 days", 24 * 365: "year"}
_PARTS = {"kept": "Not stopped", "limit": "After a limit", "loop": "After a loop's stop"}


@dataclass(frozen=True)
class _OverTime:
    chart: Columns
    width: str
    label: str  # a pattern for strftime
    stops: Counter[date]  # by column


@dataclass(frozen=True)
class _Curve:
    run: Played
    chart: Line
    stops: list[tuple[float, Stop]]  # each with its x


def first_look(summary: Summary, problems: int) -> str:
    styles = "".join((STATIC / name).read_text("utf-8") for name in ("base.css", "charts.css"))
    context: dict[str, Any] = {
        "summary": summary,
        "problems": problems,
        "styles": Markup(styles),
        "over_time": _over_time(summary),
        "curves": [curve for run in summary.dearest[:_CURVES] if (curve := _curve(run))],
        "parts": _PARTS,
        "rows": _ROWS,
        "amount": amount,
        "place_of": place_of,
        "shown": _shown,
        "why": _why,
    }
    return render("first_look.html", context)


def _shown(name: str) -> str:
    """People pass the page on, and a name may be a key or a URL with a password."""
    name = mask(kept_name(name))
    return name if len(name) <= _NAME_CHARACTERS else f"{name[:_NAME_CHARACTERS]}…"


def _why(stop: Stop) -> str:
    """Unlike the stop's detail, this quotes no arguments or results."""
    tool = stop.tool and _shown(stop.tool)
    return mask(headline({"reason": stop.reason, "evidence": stop.evidence, "tool_name": tool}))


def _over_time(summary: Summary) -> _OverTime | None:
    spent = [
        (hour, part, usd)
        for run in summary.dearest
        for (hour, part), usd in (run.bill.hours.items() if run.bill else ())
        if hour is not None and usd
    ]
    hours = {hour for hour, _, _ in spent}
    if len(hours) < 2:
        return None
    first, last = min(hours), max(hours)
    width = next((width for width in _WIDTHS if (last - first) / width < _MOST_COLUMNS), max(_WIDTHS))
    first -= first % min(width, 24)

    def column(hour: float) -> date:
        return utc((hour - (hour - first) % width) * HOUR)

    columns: dict[date, dict[str, float]] = {
        column(hour): defaultdict(float) for hour in range(first, last + 1, width)
    }
    for hour, part, usd in spent:
        columns[column(hour)][part] += float(usd)
    times = (run.stop.at for run in summary.stopped if run.stop and is_date(run.stop.at))
    label = (
        "%H:00" if last - first < 24 else "%d %b %Hh" if width < 24 else "%d %b" if width < 720 else "%b %Y"
    )
    stops = Counter(column(at // HOUR) for at in times)
    return _OverTime(spend_columns(columns, list(_PARTS), amount), _WIDTHS[width], label, stops)


def _curve(run: Played) -> _Curve | None:
    if not (run.bill and run.usd and (chart := line(_shown(run.id), run.bill.curve, amount))):
        return None
    return _Curve(run, chart, [(round(stop.progress * 100, 2), stop) for stop in run.stops])
