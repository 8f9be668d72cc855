"""Ignore forward clock jumps for ten minutes, so that a wrong clock does not delete live data."""

import time

_JUMP_SECONDS = 60
_TRUSTED_AFTER_SECONDS = 600


class SteadyClock:
    def __init__(self, now: float) -> None:
        self._offset = now - time.monotonic()
        self._jumped_at: float | None = None

    def trusted_now(self, now: float) -> float:
        """`now`, or after a recent jump the time that it would be without the jump."""
        ticks = time.monotonic()
        if now > ticks + self._offset + _JUMP_SECONDS:
            self._jumped_at = self._jumped_at or ticks
            if ticks - self._jumped_at < _TRUSTED_AFTER_SECONDS:
                return ticks + self._offset
        self._offset, self._jumped_at = now - ticks, None
        return now
