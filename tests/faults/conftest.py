import pytest

from tests.support.backends import LocalPostgres, LocalRedis, new_database


@pytest.fixture
def redis():
    """A Redis of the test's own, which keeps its data when it is killed, and never waits for a busy disk."""
    with LocalRedis("--appendonly", "yes", "--appendfsync", "no") as node:
        yield node


@pytest.fixture(scope="package")
def _postgres():
    with LocalPostgres() as server:
        yield server


@pytest.fixture
def postgres(_postgres):
    """A Postgres that the test may stop or freeze."""
    yield _postgres
    if _postgres.process.poll() is None:
        _postgres.thaw()
    else:
        _postgres.start()


@pytest.fixture
def settings(redis, postgres, tmp_path):
    return {
        "data_dir": tmp_path,
        "redis_url": redis.url,
        "database_url": new_database(postgres.url),
        "secret_key": "k" * 32,
    }
