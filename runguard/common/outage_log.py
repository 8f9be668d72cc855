"""One log line when a dependency fails, a reminder each minute, and one when it is back."""

import logging
import time
from collections.abc import Callable

log = logging.getLogger(__name__)

_REMINDER_SECONDS = 60
_QUIET_SECONDS = 2  # a dependency that flaps, or a cluster with one dead node, is one outage


class OutageLog:
    def __init__(
        self, dependency: str, consequence: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.is_ongoing = False
        self._dependency = dependency
        self._consequence = consequence
        self._clock = clock
        self._failed_at = self._logged_at = 0.0
        self.is_announced = False

    def failed(self, error: Exception) -> None:
        self.is_ongoing = True
        now = self._failed_at = self._clock()
        if not self.is_announced or now - self._logged_at > _REMINDER_SECONDS:
            log.error("%s %s", error, self._consequence)
            self._logged_at, self.is_announced = now, True

    def recovered(self) -> None:
        self.is_ongoing = False
        if self.is_announced and self._clock() - self._failed_at > _QUIET_SECONDS:
            log.warning("%s works again.", self._dependency)
            self.is_announced = False
