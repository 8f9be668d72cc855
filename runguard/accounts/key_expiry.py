"""When a new key expires, read as people type it. What could mean two times is refused."""

import re
from datetime import UTC, date, datetime, time, timedelta

from runguard.common.times import utc

_LONGEST_TEXT = 80
_LATEST_YEAR = 9000
_ADVICE = "Give a time such as 2030-01-31T17:00:00Z, a day such as 2030-01-31, or a span such as 30d"
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_UNITS = {"seconds": 1, "secs": 1, "minutes": 60, "mins": 60, "hours": 3600, "hrs": 3600}
_UNITS |= {"days": 86_400, "weeks": 604_800}
_SECONDS_IN = {spelling: size for name, size in _UNITS.items() for spelling in (name, name[:-1], name[0])}
del _SECONDS_IN["m"]  # minutes, or months
_SPAN = re.compile(r"(?:in |\+)?([0-9]{1,9}) ?([a-z]+)")
_EPOCH = re.compile(r"([0-9]{10})(?:[0-9]{3}|\.[0-9]+)?")  # seconds or milliseconds
_DAY_AND_TIME = re.compile(
    r"(?P<day>.+?)(?:t|,? (?:at )?)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2})(?:[.,][0-9]+)?)? ?(?P<half>[ap]m)? ?(?P<zone>.*)"
)
_ZONE = re.compile(r"(?:z|utc|gmt)? ?(?:([+-])([01]?[0-9]):?([0-5][0-9])?)?")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")


def read_expiry(typed: object, now: float) -> datetime:
    """In UTC unless it names a zone. A day stands for its start. Raises ValueError, which says what to type."""
    text = " ".join(str(typed)[: _LONGEST_TEXT + 1].lower().split())
    if len(str(typed)) > _LONGEST_TEXT or (moment := _moment(text, now)) is None:
        raise ValueError(f"it is not a time that exists. {_ADVICE}")
    if moment <= utc(now):
        raise ValueError(f"{in_words(moment)} has passed. Give a time in the future")
    return moment


def in_words(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%F %T} UTC"


def _moment(text: str, now: float) -> datetime | None:
    if span := _SPAN.fullmatch(text):
        if span[2] not in _SECONDS_IN:
            raise ValueError("give a span in minutes, hours, days or weeks, such as 30d, or a whole date")
        seconds = int(now) + int(span[1]) * _SECONDS_IN[span[2]]
        return utc(seconds) if seconds < (_LATEST_YEAR - 1970) * 365 * 86_400 else None
    if epoch := _EPOCH.fullmatch(text):
        return utc(int(epoch[1]))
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
        return date(year, month, day) if 1 < year <= _LATEST_YEAR else None
    except (ValueError, OverflowError):
        return None
