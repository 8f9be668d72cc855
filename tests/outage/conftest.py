import contextlib
from decimal import Decimal

import pytest

from tests.support.backends import LocalRedis, wait_until
from tests.support.servers import TestApp, ThreadServer
from tests.support.upstream import Upstream

CALL = {"tool_name": "search", "tool_args": "refund policy"}
CAPS = {"app_daily_usd": 100, "customer_daily_usd": 100, "max_usd": 100}


@pytest.fixture(scope="package")
def _redis():
    with LocalRedis() as node:
        yield node


@pytest.fixture
def redis(_redis):
    yield _redis
    _redis.thaw()
    _redis.run("CONFIG", "SET", "maxmemory", 0)


@pytest.fixture(scope="package")
def _pair(_redis, tmp_path_factory):
    settings = {
        "data_dir": tmp_path_factory.mktemp("data"),
        "redis_url": _redis.url,
        "allow_private_urls": True,
    }
    with ThreadServer(**settings) as first, ThreadServer(**settings) as second:
        yield first, second


@pytest.fixture
def servers(_pair, redis):
    """Two that share `redis` and a database."""
    for server in _pair:
        wait_until(lambda: is_up(server) and not server.services.guard.fallback.backlogs)  # noqa: B023
    yield _pair
    for server in _pair:
        server.close_apps()


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


def is_up(server):
    with contextlib.suppress(Exception):
        server.run(server.services.state.ping())
        return True
    return False


def on_both(servers, **policy):
    app = servers[0].new_app(**policy)
    servers[1].run(servers[1].services.keys.poll())
    servers[1]._apps.append(TestApp(servers[1].url, app.app_id, app.key, app.admin_key))
    return app, servers[1]._apps[-1]


def written_back(*servers):
    wait_until(lambda: all(is_up(each) and not each.services.guard.fallback.backlogs for each in servers), 20)


@contextlib.contextmanager
def frozen(redis, *servers):
    redis.freeze()
    try:
        yield
    finally:
        redis.thaw()
    written_back(*servers)


@contextlib.contextmanager
def write_back_held(server):
    """As if the store came back later for this server than for the others."""
    write_back = server.services.guard.fallback.write_back

    async def never(key):
        return False

    write_back._seal = never
    try:
        yield
    finally:
        del write_back._seal
    written_back(server)


def usage_by_customer(app):
    rows = app.http.get("/api/usage", params={"group_by": "customer_id"}).raise_for_status().json()["rows"]
    return {row["customer_id"] or None: Decimal(row["cost_usd"]) for row in rows}


def assert_spent(app, usd, session="s", customer="ann"):
    """Everywhere that it counts, under CAPS, with nothing held."""
    wait_until(lambda: sum(usage_by_customer(app).values()) >= usd, 20)
    assert usage_by_customer(app) == {customer: usd}
    answer = app.guard(session, usage={"cost_usd": 0}).json()
    assert not answer.get("degraded")
    left = [Decimal(answer["budget"][f"{owner}remaining_usd"]) for owner in ("", "app_", "customer_")]
    assert left == [100 - usd] * 3
