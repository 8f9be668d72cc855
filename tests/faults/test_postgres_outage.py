"""Decisions go on without Postgres, and every trip reaches it exactly once."""

import contextlib
import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import psycopg

from tests.faults.support import (
    another_app,
    at_once,
    error_of,
    first_app,
    is_checked,
    log_lines,
    metric,
    readiness,
)
from tests.support.backends import wait_until
from tests.support.servers import ProcessServer


def stored_trips(settings):
    """Read from Postgres itself, since the API would drain the queue first."""
    with psycopg.connect(settings["database_url"]) as connection:
        return sorted(event_id for (event_id,) in connection.execute("SELECT id FROM events"))


def counted_trips(settings):
    with psycopg.connect(settings["database_url"]) as connection:
        return connection.execute("SELECT sum(trips) FROM trip_counts").fetchone()[0]


def run_sql(settings, statement):
    with psycopg.connect(settings["database_url"]) as connection:
        return connection.execute(statement).rowcount


def waiting(redis, settings):
    """Whether Redis's outboxes hold anything, and whether the database's does."""
    in_redis = any(redis.run("XLEN", stream) for stream in redis.run("KEYS", "rg:*:outbox"))
    return in_redis, run_sql(settings, "SELECT FROM state_outbox") > 0


def is_drained(redis, settings):
    return not any(waiting(redis, settings))


def ask_with_unknown_key(app, n=0):
    return app.http.post("/api/guard", json={"session_id": "s"}, headers={"X-RunGuard-Key": f"rg_{n}"})


def test_decisions_go_on_while_it_is_down_also_after_a_restart(settings, postgres):
    with ProcessServer(**settings) as server:
        app = another_app(server, budget={"max_calls": 3})
        postgres.stop()
        trips = [app.trip("before")["event_id"]]
        wait_until(lambda: readiness(server) == (200, "degraded", "ok", "down"))
        assert error_of(app.admin.get("/api/events")) == (503, "database_unavailable")
        assert error_of(ask_with_unknown_key(app)) == (503, "database_unavailable")

        server.stop(signal.SIGKILL)
        server.start()
        trips.append(app.trip("after")["event_id"])
        answers = [app.guard("policy", tool_name=f"tool_{n}") for n in range(4)]
        assert [answer.status_code for answer in answers] == [200, 200, 200, 409]
        trips.append(answers[-1].json()["event_id"])
        wait_until(lambda: metric(server, "runguard_event_backlog_age_seconds") > 0)
        assert metric(server, "runguard_database_up") == 0

        postgres.start()
        wait_until(lambda: stored_trips(settings) == sorted(trips), what="the trips")
        wait_until(lambda: metric(server, "runguard_event_backlog_age_seconds") == 0)
        wait_until(lambda: log_lines(server, "works again"))
        assert metric(server, "runguard_database_up") == 1
        assert counted_trips(settings) == 3
        assert error_of(ask_with_unknown_key(app)) == (401, "invalid_key")
        assert "trace" not in server.log


def test_a_frozen_one_holds_up_neither_decisions_nor_a_stop(settings, postgres, redis):
    with ProcessServer(**settings, store_timeout_seconds=0.5) as server:
        app = another_app(server)
        postgres.freeze()
        trips = [app.trip(f"session {n}")["event_id"] for n in range(5)]
        strangers = at_once(lambda n: error_of(ask_with_unknown_key(app, n)), range(60), 60)
        assert set(strangers) == {(503, "database_unavailable")}
        assert psutil.Process(server.process.pid).num_threads() < 30
        wait_until(lambda: readiness(server) == (200, "degraded", "ok", "down"))
        assert server.stop() == 0

        server.start()
        trips.append(app.trip("after")["event_id"])
        postgres.thaw()
        wait_until(lambda: is_drained(redis, settings), what="the queue")
        assert stored_trips(settings) == sorted(trips)
        assert counted_trips(settings) == 6


def test_a_first_start_waits_for_neither_store(settings, postgres, redis):
    postgres.stop()
    redis.stop()
    with ProcessServer(**settings) as server:
        assert readiness(server) == (503, "unavailable", "down", "down")
        wait_until(lambda: len(log_lines(server)) >= 2, what="the complaints")
        complaints = sorted(line["message"].partition(" cannot")[0] for line in log_lines(server))
        assert complaints == [f"Postgres at 127.0.0.1:{postgres.port}", f"Redis at 127.0.0.1:{redis.port}"]
        assert "rg_" not in server.stdout

        postgres.start()
        redis.start()
        with contextlib.closing(first_app(server)) as app:
            wait_until(lambda: is_checked(app.guard("hello")))
            assert app.trip()["event_id"] == app.events()[0]["id"]
        wait_until(lambda: readiness(server) == (200, "ok", "ok", "ok"))
        assert server.stdout.count("admin key (") == 1


def test_a_server_killed_between_storing_and_dequeuing_stores_nothing_twice(settings, redis):
    with ProcessServer(**settings) as server:
        app = another_app(server)
        assert is_checked(app.guard("first"))
        redis.run("ACL", "SETUSER", "default", "-xtrim")
        run_sql(settings, "CREATE RULE kept AS ON DELETE TO state_outbox DO INSTEAD NOTHING")
        trip = app.trip()["event_id"]
        wait_until(lambda: stored_trips(settings))
        server.stop(signal.SIGKILL)
        assert waiting(redis, settings) == (True, True)
        redis.run("ACL", "SETUSER", "default", "+xtrim")
        run_sql(settings, "DROP RULE kept ON state_outbox")
        server.start()
        wait_until(lambda: is_drained(redis, settings), what="the queue")
    assert (stored_trips(settings), counted_trips(settings)) == ([trip], 1)


def test_every_trip_is_stored_once_when_servers_are_killed_under_load(settings, redis):
    with (
        ProcessServer(**settings) as first,
        ProcessServer(**settings) as second,
    ):
        app = another_app(first)
        doors = [app, second.same_app(app)]
        sessions, answered, is_over = itertools.count(), [], threading.Event()

        def agent(n):
            """Loops until it is refused, on whichever server answers, and then starts a new session."""
            session = next(sessions)
            for door in itertools.cycle(doors):
                try:
                    answer = door.guard(session, tool_name="search", tool_args="refund policy")
                except httpx.TransportError:
                    is_over.wait(0.05)
                    continue
                if answer.status_code == 409:
                    answered.append(answer.json()["event_id"])
                    if is_over.wait(0.01):
                        return
                    session = next(sessions)

        def await_more_trips():
            enough = len(answered) + 40
            wait_until(lambda: len(answered) >= enough, what="more trips")

        with ThreadPoolExecutor(4) as pool:
            agents = [pool.submit(agent, n) for n in range(4)]
            try:
                await_more_trips()
                first.stop(signal.SIGKILL)
                await_more_trips()
                second.stop(signal.SIGKILL)
                first.start()
                await_more_trips()
            finally:
                is_over.set()
        assert [agent.exception() for agent in agents] == [None] * 4
        wait_until(lambda: is_drained(redis, settings), what="the queue")
    assert stored_trips(settings) == sorted(answered)
    assert counted_trips(settings) == len(answered) == next(sessions)
