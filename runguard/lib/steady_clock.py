"""A wall clock can leap ahead by mistake, and what is deleted on its word does not come back."""

import time

_LEAP_SECONDS = 60
_BELIEVED_AFTER_SECONDS = 600


class SteadyClock:
    """Follows the wall clock, but follows a leap ahead only once that has lasted ten minutes."""

    def __init__(self, now: float) -> None:
        self._offset = now - time.monotonic()
        self._leapt_at: float | None = None

    def surely_past(self, now: float) -> float:
        """`now`, unless that is in doubt."""
        ticks = time.monotonic()
        if now > ticks + self._offset + _LEAP_SECONDS:
            self._leapt_at = self._leapt_at or ticks
            if ticks - self._leapt_at < _BELIEVED_AFTER_SECONDS:
                return ticks + self._offset
        self._offset, self._leapt_at = now - ticks, None
        return now
