"""Fixtures for every suite.

`app` is a new app on a shared SQLite server; `any_app` runs the test on SQLite and on Redis with Postgres.
`stores` gives empty stores of both kinds, for tests that start servers of their own.
"""

import itertools
import time

import hypothesis
import pytest

from tests.support import backends
from tests.support.servers import ThreadServer

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")

STORE_KINDS = ["sqlite", "redis+postgres"]
_DAY = 86_400
_LONGEST_TEST_SECONDS = 90
_redis_databases = itertools.count(1)


@pytest.fixture(scope="session")
def redis_url():
    with backends.shared_redis() as url:
        yield url


@pytest.fixture(scope="session")
def postgres_url():
    with backends.shared_postgres() as url:
        yield url


@pytest.fixture(scope="session")
def new_stores(request, tmp_path_factory):
    """Makes the settings for empty stores of a kind."""

    def make(kind="sqlite"):
        settings = {"data_dir": tmp_path_factory.mktemp("data")}
        if kind != "sqlite":
            settings["redis_url"] = f"{request.getfixturevalue('redis_url')[:-1]}{next(_redis_databases)}"
            settings["database_url"] = backends.new_database(request.getfixturevalue("postgres_url"))
        return settings

    return make


@pytest.fixture(params=STORE_KINDS)
def stores(request, new_stores):
    return new_stores(request.param)


@pytest.fixture(scope="session")
def _shared_servers(new_stores):
    servers = {}

    def get(kind):
        if kind not in servers:
            servers[kind] = ThreadServer(**new_stores(kind), allow_private_urls=True).__enter__()
        return servers[kind]

    yield get
    for server in servers.values():
        server.__exit__()


def _lend(server):
    yield server
    server.clock.offset = 0
    server.close_apps()


@pytest.fixture
def server(_shared_servers):
    """A shared server on SQLite that may call loopback URLs. Its clock is put back after each test."""
    yield from _lend(_shared_servers("sqlite"))


@pytest.fixture(params=STORE_KINDS)
def any_server(request, _shared_servers):
    yield from _lend(_shared_servers(request.param))


@pytest.fixture
def app(server):
    return server.new_app()


@pytest.fixture
def any_app(any_server):
    return any_server.new_app()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Daily caps start afresh at 00:00 UTC, and a server in a process of its own has no clock to move."""
    if (until_midnight := _DAY - time.time() % _DAY) < _LONGEST_TEST_SECONDS:
        time.sleep(until_midnight + 1)


def pytest_terminal_summary(terminalreporter):
    skipped = [report.longrepr[2] for report in terminalreporter.stats.get("skipped", [])]
    if missing := sorted(
        {reason.removeprefix("Skipped: ") for reason in skipped if "is not installed" in reason}
    ):
        terminalreporter.section(
            "TESTS WERE SKIPPED: THIS RUN PROVES LESS THAN IT SHOULD", "!", red=True, bold=True
        )
        for reason in missing:
            terminalreporter.line(
                f"{reason}: {sum(reason in other for other in skipped)} tests skipped", red=True
            )
