"""Times are epoch seconds inside RunGuard, and UTC in ISO 8601 outside."""

from datetime import UTC, datetime
from functools import lru_cache


def utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def iso(seconds: float) -> str:
    return utc(seconds).isoformat().replace("+00:00", "Z")


def utc_day(seconds: float) -> str:
    """As 2026-03-30."""
    return _day(int(seconds // 86_400))


@lru_cache(maxsize=4)
def _day(number: int) -> str:
    return utc(number * 86_400).date().isoformat()
