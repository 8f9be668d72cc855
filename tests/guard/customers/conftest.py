from datetime import UTC, datetime, timedelta

import pytest

from tests.client import conftest as _no_tracing  # noqa: F401
from tests.proxy.conftest import proxied, upstream  # noqa: F401


@pytest.fixture
def server(any_server):
    """On both stores. The clock stands at noon on the first of a month, so that no test crosses midnight."""
    start = (datetime.now(UTC).replace(day=1, hour=12) + timedelta(days=32)).replace(day=1)
    any_server.clock.advance(start.timestamp() - any_server.clock())
    return any_server
