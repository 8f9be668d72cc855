"""The days that a page of spend covers."""

from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from runguard.common.dates import read_day
from runguard.web.errors import invalid

MOST_DAYS = 400
PRESETS = {
    "today": "Today",
    "7d": "7 days",
    "30d": "30 days",
    "month": "This month",
    "last-month": "Last month",
    "365d": "Year",
}
DEFAULT_PRESET = "30d"


class Period(NamedTuple):
    first: date
    last: date  # included
    preset: str | None = None

    @property
    def days(self) -> list[date]:
        return [self.first + timedelta(count) for count in range((self.last - self.first).days + 1)]

    @property
    def seconds(self) -> tuple[float, float]:
        """Its start and its end."""
        start = datetime.combine(self.first, time.min, UTC).timestamp()
        return start, start + 86_400 * len(self.days)

    @property
    def dates(self) -> dict[str, date]:
        return {"from": self.first, "to": self.last}

    @property
    def query(self) -> Mapping[str, str | date]:
        """Links name the preset rather than its dates, so that a bookmark moves with the calendar."""
        if self.preset is None:
            return self.dates
        return {} if self.preset == DEFAULT_PRESET else {"period": self.preset}


def read_period(query: Mapping[str, str], today: date) -> Period:
    if "from" not in query and "to" not in query:
        return preset_period(query.get("period", DEFAULT_PRESET).lower(), today)
    last = day_in(query, "to") if "to" in query else today
    first = day_in(query, "from") if "from" in query else last.replace(day=1)
    if first > last:
        raise invalid("from", f"give a day on or before {last}")
    if (last - first).days >= MOST_DAYS:
        raise invalid("from", f"a period has at most {MOST_DAYS} days, which is how long spend is kept")
    return Period(first, last)


def preset_period(preset: str, today: date) -> Period:
    if preset not in PRESETS:
        raise invalid("period", f"give one of {', '.join(PRESETS)}")
    if preset.endswith("month"):
        last = today if preset == "month" else today.replace(day=1) - timedelta(1)
        return Period(last.replace(day=1), last, preset)
    days = 1 if preset == "today" else int(preset.removesuffix("d"))
    return Period(today - timedelta(days - 1), today, preset)


def day_in(query: Mapping[str, str], name: str) -> date:
    try:
        return read_day(query[name])
    except ValueError as error:
        raise invalid(name, str(error)) from None
