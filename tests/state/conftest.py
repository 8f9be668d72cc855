"""The tests share their servers, and each has an account of its own."""

import contextlib
import itertools

import pytest

from runguard.db.database import Database
from runguard.db.schema import migrate
from runguard.settings import Settings
from runguard.state.failover import Stores
from tests.state.accounts import Account, StoppedClock
from tests.support.backends import LocalRedis, new_database, redis_cluster
from tests.support.servers import PATIENT

# As docs/operations.md has it.
_USER = ("ACL", "SETUSER", "runguard", "on", ">secret", "~rg:*", "+@all", "-@dangerous")
_numbers = itertools.count(1000)  # above those of the servers' own accounts


def _with_user(nodes):
    for node in nodes:
        node.run(*_USER)
        node.user_url = node.url.replace("//", "//runguard:secret@")
    return nodes


@pytest.fixture(scope="package")
def standalone():
    with LocalRedis() as node:
        yield _with_user([node])


@pytest.fixture(scope="package")
def cluster():
    with redis_cluster() as nodes:
        yield _with_user(nodes)


@pytest.fixture(params=["standalone", "cluster"])
def nodes(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="package")
def migrated_postgres(postgres_url):
    url = new_database(postgres_url)
    database = Database(Settings(database_url=url))
    with database.transaction(write=True) as connection:
        migrate(connection, Settings(database_url=url))
    database.close()
    return url


@pytest.fixture
def clock():
    return StoppedClock()


@pytest.fixture
async def connect(tmp_path, clock):
    """Returns the test's account through a new `Stores`, as another server would see it."""
    number = next(_numbers)
    async with contextlib.AsyncExitStack() as stack:

        def connect(redis_url=None, **settings):
            defaults = {"data_dir": tmp_path, "redis_url": redis_url, "database_url": None}
            stores = Stores(Settings(**defaults | PATIENT | settings), clock)
            stack.push_async_callback(stores.close)
            return Account(stores, number, clock)

        yield connect


@pytest.fixture
def new_number():
    return lambda: next(_numbers)


@pytest.fixture(params=["redis", "cluster", "postgres", "sqlite"])
def backend(request):
    """Settings. The database is Postgres behind one Redis, and SQLite behind the cluster."""
    settings = {}
    if request.param in ("redis", "postgres"):
        settings["database_url"] = request.getfixturevalue("migrated_postgres")
    if request.param in ("redis", "cluster"):
        nodes = request.getfixturevalue("standalone" if request.param == "redis" else "cluster")
        settings["redis_url"] = nodes[-1].user_url
    return settings


@pytest.fixture
def account(connect, backend):
    return connect(**backend)
