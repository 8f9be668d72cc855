"""Stores that can be read and take no writes: a full disk, a locked file and a read-only Postgres."""

import asyncio
import contextlib
import shutil
import subprocess

import psycopg
import pytest

from runguard.db.database import Database
from runguard.db.postgres_engine import hosts_of, postgres_engine
from runguard.settings import Settings
from tests.faults.support import another_app, is_checked, log_lines, metric, readiness
from tests.faults.test_postgres_outage import stored_trips
from tests.support.backends import LocalPostgres, new_database, wait_until
from tests.support.outages import full_disk, locked, read_only
from tests.support.servers import ProcessServer

WELL = (200, "ok", "ok", "ok")


@pytest.mark.parametrize(
    ("elsewhere", "named"),
    [((), ("down", "down")), (("redis_url",), ("ok", "down"))],
    ids=["both files", "the database"],
)
def test_a_full_disk_shows_from_the_first_failed_write_until_it_has_room(settings, elsewhere, named):
    with ProcessServer(**{name: settings[name] for name in ("data_dir", *elsewhere)}) as server:
        app = another_app(server)
        assert readiness(server) == WELL
        with full_disk(server):
            assert app.guard(tool_name="write").status_code == 200
            wait_until(lambda: readiness(server) == (200, "degraded", *named))
            wait_until(lambda: metric(server, "runguard_database_up") == (named[1] == "ok"))
            assert app.guard(tool_name="read").status_code == 200
        wait_until(lambda: readiness(server) == WELL)
        wait_until(lambda: is_checked(app.guard("afterwards")))
        assert app.trip("looping")["event_id"] == app.events()[0]["id"]


def test_a_locked_file_is_named(tmp_path):
    with ProcessServer(data_dir=tmp_path, store_timeout_seconds=0.5) as server:
        for name, named in (("runguard.sqlite3", ("ok", "down")), ("state.sqlite3", ("down", "ok"))):
            with locked(tmp_path / name):
                wait_until(lambda named=named: readiness(server) == (200, "degraded", *named))
            wait_until(lambda: readiness(server) == WELL)


def test_trips_are_stored_after_postgres_was_read_only(settings):
    url = settings["database_url"]
    with ProcessServer(**settings) as server:
        app = another_app(server)
        trips = [app.trip("before")["event_id"]]
        wait_until(lambda: stored_trips(settings))
        with read_only(url):
            wait_until(lambda: readiness(server) == (200, "degraded", "ok", "down"))
            trips.append(app.trip("meanwhile")["event_id"])
            wait_until(lambda: metric(server, "runguard_event_backlog_age_seconds") > 4)
            assert [event["id"] for event in app.events()] == trips[:1]
            assert app.admin.get("/api/runs").status_code == 200
            assert readiness(server) == (200, "degraded", "ok", "down")
            assert metric(server, "runguard_database_up") == 0
            assert not log_lines(server, "works again")
        wait_until(lambda: stored_trips(settings) == sorted(trips), what="the trips")
        wait_until(lambda: log_lines(server, "works again"))
        assert (readiness(server), metric(server, "runguard_database_up")) == (WELL, 1)
        assert (len(log_lines(server, "is read-only")), len(log_lines(server, "works again"))) == (1, 1)


def test_a_connection_that_stayed_read_only_fails_no_write(settings):
    database = Database(Settings(**settings))
    with contextlib.closing(database):
        with read_only(settings["database_url"]):
            asyncio.run(database.read(lambda connection: connection.exec_driver_sql("SELECT 1")))
        asyncio.run(database.write(lambda connection: connection.exec_driver_sql("CREATE TABLE made ()")))
        assert asyncio.run(database.read(lambda connection: connection.dialect.has_table(connection, "made")))


@contextlib.contextmanager
def standby_of(primary):
    standby = LocalPostgres()
    shutil.rmtree(standby.folder / "data")
    copy = [standby.bin / "pg_basebackup", "-d", primary.url, "-D", "data", "-R", "-N", "-c", "fast"]
    subprocess.run(copy, cwd=standby.folder, check=True, **standby.user)
    with standby:
        yield standby


def test_a_url_with_several_hosts_follows_the_primary(tmp_path):
    with LocalPostgres() as primary:
        name = new_database(primary.url).rpartition("/")[2]
        with standby_of(primary) as standby:
            url = f"postgresql://runguard@/{name}?host=127.0.0.1:{standby.port}&host=127.0.0.1:{primary.port}"
            with ProcessServer(data_dir=tmp_path, database_url=url) as server:
                app = another_app(server)
                on_standby = {"database_url": f"postgresql://runguard@127.0.0.1:{standby.port}/{name}"}
                trips = [app.trip("before")["event_id"]]
                wait_until(lambda: app.events() and replicated(on_standby) == trips)
                primary.stop()
                trips.append(app.trip("meanwhile")["event_id"])
                wait_until(lambda: readiness(server) == (200, "degraded", "down", "down"))
                with psycopg.connect(standby.url) as connection:
                    connection.execute("SELECT pg_promote()")
                wait_until(lambda: stored_trips(on_standby) == sorted(trips), what="the trips")
                wait_until(lambda: readiness(server) == WELL)


def replicated(settings):
    with contextlib.suppress(psycopg.Error):
        return stored_trips(settings)


@pytest.mark.parametrize(
    ("address", "hosts"),
    [
        ("postgresql://me:a,b@one/name", "one:5432"),
        ("postgresql://me:a,b@/name?host=one:1&host=two:2", "one:1, two:2"),
    ],
)
def test_the_hosts_of_a_url(address, hosts):
    url = postgres_engine(address).url
    assert (hosts_of(url), url.password, url.database) == (hosts, "a,b", "name")
