import contextlib

import pytest

from runguard.history.erasure import eraser
from tests.alerts.receiver import Receiver
from tests.support.backends import redis_cluster
from tests.support.servers import ThreadServer
from tests.support.upstream import Upstream


@pytest.fixture(autouse=True)
def _no_other_servers_to_wait_for(monkeypatch):
    monkeypatch.setattr(eraser, "KEYS_SETTLE_SECONDS", 0)


@pytest.fixture(scope="module", params=["sqlite", "redis+postgres", "cluster+postgres"])
def _running(request, new_stores):
    with contextlib.ExitStack() as stack:
        settings, nodes = new_stores(request.param), []
        if request.param.startswith("cluster"):
            nodes = stack.enter_context(redis_cluster())
            settings["redis_url"] = nodes[1].url
        server = stack.enter_context(ThreadServer(**settings, allow_private_urls=True))
        server.stores = settings
        if nodes:
            server.redis_urls = [node.url for node in nodes]
        yield server


@pytest.fixture
def server(_running):
    """On each kind of store. A test must leave none of its secret text behind."""
    yield _running
    _running.close_apps()


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def receiver():
    with contextlib.closing(Receiver()) as receiver:
        yield receiver
