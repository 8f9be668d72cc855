"""Days and times as people spell them. What could mean two of them is refused."""

import contextlib
import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

LONGEST_TEXT = 80
LATEST_YEAR = 9000
_ADVICE = "Give a day such as 2030-01-31, or a time such as 2030-01-31T17:00:00Z"
_EPOCH = re.compile(r"(?![0-9]{8}$)-?[0-9]+(?:\.[0-9]+)?")  # 20260330 is a day, not a second of 1970
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_DAY_AND_TIME = re.compile(
    r"(?P<day>.+?)(?:t|,? (?:at )?)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2})(?:[.,][0-9]+)?)? ?(?P<half>[ap]m)? ?(?P<zone>.*)"
)
_ZONE = re.compile(r"(?:z|utc|gmt)? ?(?:([+-])([01]?[0-9]):?([0-5][0-9])?)?")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")


def read_time(typed: Any) -> Any:
    """For a field of type datetime, which itself reads epoch seconds. Raises ValueError."""
    if not isinstance(typed, str):
        return typed
    if _EPOCH.fullmatch(text := typed.strip()):
        return text
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text)
    if (moment := read_spelt_time(text)) is None:
        raise ValueError(f"it is not a time that exists. {_ADVICE}")
    return moment


def read_day(typed: str) -> date:
    """Raises ValueError."""
    if (moment := read_spelt_time(typed)) is None:
        raise ValueError("give a date such as 2030-01-31")
    return moment.date()


def read_spelt_time(typed: str) -> datetime | None:
    """In UTC unless it names a zone. A day stands for its start. Raises ValueError if it is ambiguous."""
    if len(typed) > LONGEST_TEXT:
        return None
    text = " ".join(typed.lower().split())
    timed = _DAY_AND_TIME.fullmatch(text)
    day = _day(timed["day"] if timed else text)
    since_midnight = _time_of_day(timed) if timed else timedelta()
    if day is None or since_midnight is None:
        return None
    return datetime.combine(day, time(), UTC) + since_midnight


def _time_of_day(timed: re.Match[str]) -> timedelta | None:
    """In UTC, so it may fall on the day before or after."""
    hour, minute, second = (int(timed[part] or 0) for part in ("hour", "minute", "second"))
    if hour > (12 if timed["half"] else 23) or minute > 59 or second > 60:
        return None
    if timed["half"]:
        hour = hour % 12 + (12 if timed["half"] == "pm" else 0)
    if (zone := _ZONE.fullmatch(timed["zone"])) is None:
        raise ValueError("a zone's name can mean several zones. Give UTC, or an offset such as -05:00")
    offset = timedelta(hours=int(zone[2] or 0), minutes=int(zone[3] or 0))
    return timedelta(hours=hour, minutes=minute, seconds=second) + (offset if zone[1] == "-" else -offset)


def _day(text: str) -> date | None:
    text = re.sub(r"(?<=[0-9])(?:st|nd|rd|th)\b(?: of)?", "", _WEEKDAY.sub("", text))
    parts = re.split(r"[-/., ]+", re.sub(r"^([0-9]{4})([0-9]{2})([0-9]{2})$", r"\1-\2-\3", text))
    numbers = [part for part in parts if part.isascii() and part.isdecimal()]
    months = [
        at for part in parts for at, name in enumerate(_MONTHS, 1) if part[2:] and name.startswith(part)
    ]
    if len(parts) != 3 or len(numbers) + len(months) != 3 or len(months) > 1:
        return None
    years = [part for part in numbers if len(part) == 4]
    if len(years) != 1:
        raise ValueError(f"it is ambiguous without a year of four digits. {_ADVICE}")
    year, rest = int(years[0]), [int(part) for part in numbers if len(part) != 4]
    month, day = months + rest
    if not months and parts[0] != years[0]:
        if month != day and max(rest) <= 12:
            raise ValueError(f"it is ambiguous: either number may be the month. {_ADVICE}")
        month, day = sorted(rest)
    try:
        return date(year, month, day) if 1 < year <= LATEST_YEAR else None
    except (ValueError, OverflowError):
        return None
