"""A token bucket for each app, in this process."""

from collections.abc import Callable


class RateLimiter:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._buckets: dict[str, tuple[float, float]] = {}

    def allows(self, name: str, per_second: int) -> bool:
        """A bucket holds one second's worth of requests."""
        now = self._clock()
        tokens, last = self._buckets.get(name) or (per_second, now)
        if now > last:
            tokens += (now - last) * per_second
        if tokens > per_second:
            tokens = per_second
        allowed = tokens >= 1
        self._buckets[name] = tokens - allowed, now
        return allowed
