"""Whether a store takes writes, from its probes and its real writes together."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

_DOUBT_SECONDS = 10  # longer than any job waits before it tries a failed write again

E = TypeVar("E", bound=Exception)


class WriteFaults(Generic[E]):
    """A probe may pass where a larger write fails, so it ends at once only a fault that it has seen itself."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.current: E | None = None
        self._clock = clock
        self._doubted_until = 0.0
        self._probe_has_failed = False

    def write_failed(self, error: E) -> None:
        self.current, self._doubted_until = error, self._clock() + _DOUBT_SECONDS

    def probed(self, error: E | None) -> None:
        if error or self._probe_has_failed or self._clock() > self._doubted_until:
            self.current = error
        self._probe_has_failed = error is not None
