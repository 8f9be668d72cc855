import pytest

from tests.outage.support import Site
from tests.support.backends import LocalPostgres, LocalRedis, new_database
from tests.support.servers import IMPATIENT
from tests.support.upstream import Upstream


@pytest.fixture(scope="package")
def _postgres():
    with LocalPostgres() as server:
        yield server


@pytest.fixture
def settings(_postgres, tmp_path):
    return {"data_dir": tmp_path, "database_url": new_database(_postgres.url), "secret_key": "k" * 32}


@pytest.fixture(scope="package")
def _shared_site(_postgres, tmp_path_factory):
    folder, url = tmp_path_factory.mktemp("data"), new_database(_postgres.url)
    with LocalRedis() as redis, Site(redis, _postgres, data_dir=folder, database_url=url) as site:
        yield site


@pytest.fixture
def site(_shared_site):
    """Two servers on Redis and Postgres. They never give up on a store that is only silent."""
    _shared_site.wait_until_well()
    yield _shared_site
    for server in _shared_site.servers:
        server.close_apps()


@pytest.fixture
def impatient_site(_postgres, settings):
    """The same, for a test that freezes a store."""
    with LocalRedis() as redis, Site(redis, _postgres, **settings, **IMPATIENT) as site:
        yield site


@pytest.fixture
def site_without_redis(_postgres, settings):
    with Site(None, _postgres, **settings) as site:
        yield site


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream
