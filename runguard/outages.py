"""One log line when a dependency fails, a reminder each minute, and one when it is back."""

import logging
import time

log = logging.getLogger(__name__)

_REMINDER_SECONDS = 60
_QUIET_SECONDS = 2  # so that a dependency which flaps cannot flood the log


class Outage:
    def __init__(self, dependency: str, consequence: str) -> None:
        self.is_ongoing = False
        self._dependency = dependency
        self._consequence = consequence
        self._logged_at = float("-inf")
        self._is_announced = False

    def failed(self, error: Exception) -> None:
        self.is_ongoing = True
        now = time.monotonic()
        if now - self._logged_at > (_REMINDER_SECONDS if self._is_announced else _QUIET_SECONDS):
            log.error("%s %s", error, self._consequence)
            self._logged_at, self._is_announced = now, True

    def recovered(self) -> None:
        if self._is_announced:
            log.warning("%s works again.", self._dependency)
        self.is_ongoing = self._is_announced = False
