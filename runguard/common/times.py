"""Times are epoch seconds inside RunGuard, and UTC in ISO 8601 outside."""

from datetime import UTC, datetime


def utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def iso(seconds: float) -> str:
    return utc(seconds).isoformat().replace("+00:00", "Z")
