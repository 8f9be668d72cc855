"""Keeps a busy machine, and the time of day, from deciding a test."""

import time

import pytest

_DAY = 86_400
_LONGEST_TEST_SECONDS = 90
_DEADLINES = (
    "runguard.runtime.trip_writer._CATCH_UP_SECONDS",
    "runguard.runtime.spend_writer._CATCH_UP_SECONDS",
    "runguard.store.database._PROBE_SECONDS",
)


def stay_clear_of_midnight():
    """Daily caps start afresh at 00:00 UTC, and a server in a process of its own has no clock to move."""
    if (left := _DAY - time.time() % _DAY) < _LONGEST_TEST_SECONDS:
        time.sleep(left + 1)


def wait_long_for_stores(patch: pytest.MonkeyPatch):
    """For servers in this process whose stores never fail. A slow store would pass for one that is down."""
    for deadline in _DEADLINES:
        patch.setattr(deadline, 45)
