import contextlib

import pytest

from runguard.store.state.redis.store import RedisStore
from runguard.store.state.sqlite.store import SqliteStore
from tests.support.backends import LocalRedis, redis_cluster
from tests.support.servers import Clock


class SqliteBackend:
    def __init__(self, path):
        self.path = path
        self.clock = Clock()

    def open(self):
        return SqliteStore(self.path, self.clock)

    def age(self, seconds):
        self.clock.advance(seconds)


class RedisBackend:
    def __init__(self, nodes):
        self.nodes = nodes
        for node in nodes:
            node.run("FLUSHALL")
            node.run("SCRIPT", "FLUSH")

    def open(self):
        return RedisStore(self.nodes[-1].url)

    def age(self, seconds):
        """Redis has its own clock, so every expiry is brought forward instead."""
        for node in self.nodes:
            with node.client() as client:
                for key in client.keys("*"):
                    if (left := client.pttl(key)) >= 0:
                        client.pexpire(key, left - seconds * 1000)


@pytest.fixture(scope="package")
def standalone():
    with LocalRedis() as node:
        yield [node]


@pytest.fixture(scope="package")
def cluster():
    with redis_cluster() as nodes:
        yield nodes


@pytest.fixture(params=["sqlite", "standalone", "cluster"])
def backend(request, tmp_path):
    if request.param == "sqlite":
        return SqliteBackend(tmp_path / "state.sqlite3")
    return RedisBackend(request.getfixturevalue(request.param))


@pytest.fixture
async def closing():
    """Returns the store that it is given, and closes it after the test."""
    async with contextlib.AsyncExitStack() as stack:

        def keep(store):
            stack.push_async_callback(store.close)
            return store

        yield keep


@pytest.fixture
async def store(backend, closing):
    return closing(backend.open())
