"""When a new key expires, read as people type it. What could mean two times is refused."""

import re
from datetime import UTC, datetime

from runguard.common.dates import LATEST_YEAR, LONGEST_TEXT, read_spelt_time
from runguard.common.times import utc

_ADVICE = "Give a time such as 2030-01-31T17:00:00Z, a day such as 2030-01-31, or a span such as 30d"
_UNITS = {"seconds": 1, "secs": 1, "minutes": 60, "mins": 60, "hours": 3600, "hrs": 3600}
_UNITS |= {"days": 86_400, "weeks": 604_800}
_SECONDS_IN = {spelling: size for name, size in _UNITS.items() for spelling in (name, name[:-1], name[0])}
del _SECONDS_IN["m"]  # minutes, or months
_SPAN = re.compile(r"(?:in |\+)?([0-9]{1,9}) ?([a-z]+)")
_EPOCH = re.compile(r"([0-9]{10})(?:[0-9]{3}|\.[0-9]+)?")  # seconds or milliseconds


def read_expiry(typed: object, now: float) -> datetime:
    """In UTC unless it names a zone. A day stands for its start. Raises ValueError, which says what to type."""
    text = " ".join(str(typed)[: LONGEST_TEXT + 1].lower().split())
    if len(str(typed)) > LONGEST_TEXT or (moment := _moment(text, now)) is None:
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
        return utc(seconds) if seconds < (LATEST_YEAR - 1970) * 365 * 86_400 else None
    if epoch := _EPOCH.fullmatch(text):
        return utc(int(epoch[1]))
    return read_spelt_time(text)
