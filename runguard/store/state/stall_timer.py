"""Measures how long a store has been silent, leaving out this process's own delays."""

TICK_SECONDS = 0.01
_MOST_PER_TICK = 0.0125


class StallTimer:
    """A late tick counts for little, so an overloaded process does not mistake its store for a dead one."""

    __slots__ = ("_last", "seconds")

    def __init__(self) -> None:
        self.seconds = 0.0
        self._last = 0.0

    def restart(self, now: float) -> None:
        self.seconds = 0.0
        self._last = now

    def tick(self, now: float, most: float = _MOST_PER_TICK) -> float:
        """Call this at least every TICK_SECONDS while waiting. A late call adds `most`."""
        self.seconds += min(now - self._last, most)
        self._last = now
        return self.seconds
