"""On a busy machine a healthy state store can miss its deadline, and then an answer is degraded.

So `patient_stores` keeps the real deadline only for a Redis that the test has silenced.
"""

import sys

import pytest

from runguard.store.state.redis.pipeline import PipelinedConnection
from tests.support.backends import LocalRedis

_LONG_SECONDS = 45
_DEADLINES = (
    "runguard.runtime.trip_writer._CATCH_UP_SECONDS",
    "runguard.runtime.spend_writer._CATCH_UP_SECONDS",
    "runguard.store.database._PROBE_SECONDS",
    "runguard.store.state.redis.sentinel.DEADLINE_SECONDS",
    "runguard.store.state.sqlite.writer._STUCK_SECONDS",
    "runguard.store.state.sqlite.writer._CONTENTION_SECONDS",
)


def with_deadline(seconds):
    """A ProcessServer's `program`, for one worker that waits this long for its state store."""
    script = (
        "import runpy\n"
        "from runguard.store.state.redis import pipeline\n"
        "from runguard.store.state.sqlite import writer\n"
        f"pipeline._SILENT_SECONDS = writer._STUCK_SECONDS = {seconds}\n"
        f"writer._CONTENTION_SECONDS = {_LONG_SECONDS}\n"
        "runpy.run_module('runguard', run_name='__main__')"
    )
    return sys.executable, "-c", script


PATIENT = with_deadline(_LONG_SECONDS)


@pytest.fixture
def real_deadlines():
    """For a test of the deadlines themselves. It turns `patient_stores` off."""


@pytest.fixture(autouse=True)
def patient_stores(request):
    """Yields the ports that may time out. Freezing a Redis adds its port."""
    silent_ports = set()
    tick, freeze, thaw = PipelinedConnection._tick, LocalRedis.freeze, LocalRedis.thaw

    def patient_tick(pipeline):
        if getattr(pipeline._connection, "port", None) not in silent_ports:
            pipeline._restart_stall()
        tick(pipeline)

    def noted_freeze(node):
        silent_ports.add(node.port)
        freeze(node)

    def noted_thaw(node):
        thaw(node)
        silent_ports.discard(node.port)

    with pytest.MonkeyPatch.context() as patch:
        if "real_deadlines" not in request.fixturenames:
            for deadline in _DEADLINES:
                patch.setattr(deadline, _LONG_SECONDS)
            patch.setattr(PipelinedConnection, "_tick", patient_tick)
            patch.setattr(LocalRedis, "freeze", noted_freeze)
            patch.setattr(LocalRedis, "thaw", noted_thaw)
        yield silent_ports
