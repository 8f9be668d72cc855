"""Times are epoch seconds inside RunGuard, and UTC in ISO 8601 outside."""

import contextlib
from datetime import UTC, datetime
from email.utils import formatdate, parsedate_to_datetime


def utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def iso(seconds: float) -> str:
    return utc(seconds).isoformat().replace("+00:00", "Z")


def seconds_to_wait(retry_after: str, now: float) -> float | None:
    """Read a `Retry-After`, which holds seconds or a date."""
    with contextlib.suppress(ValueError):
        return seconds if (seconds := float(retry_after)) >= 0 else None
    with contextlib.suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(retry_after)
        return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - now, 0)
    return None


def tidy_retry_after(value: object) -> str | None:
    """A `Retry-After` as it is kept, or None if it is neither seconds nor a date. None of its text survives."""
    text = str(value)[:64]
    with contextlib.suppress(ValueError):
        return f"{min(seconds, 1e6):g}" if (seconds := float(text)) >= 0 else None
    moment = seconds_to_wait(text, 0)
    return None if moment is None else formatdate(min(moment, 1e11), usegmt=True)
