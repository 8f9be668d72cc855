"""Servers whose stores can be taken away, and ways to spend money and to count it."""

import contextlib
import itertools
from decimal import Decimal

from tests.faults.support import readiness
from tests.support.backends import wait_until
from tests.support.customers import spend_by_customer
from tests.support.servers import TestApp, ThreadServer

CALL = {"tool_name": "search", "tool_args": "refund policy"}
CAPS = {"app_daily_usd": 100, "customer_daily_usd": 100, "max_usd": 100}

_numbers = itertools.count()


class Site:
    """Two servers that share their stores."""

    def __init__(self, redis, postgres, **settings):
        self.redis, self.postgres = redis, postgres
        self.settings = settings | {"redis_url": redis and redis.url, "allow_private_urls": True}
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        self.servers = [self._stack.enter_context(ThreadServer(**self.settings)) for _ in range(2)]
        return self

    def __exit__(self, *_):
        self._stack.close()

    def new_app(self, **policy):
        """One app, through each of the servers."""
        first, second = self.servers
        app = first.new_app(**policy)
        second.run(second.services.keys.poll())
        second._apps.append(TestApp(second.url, app.app_id, app.key, app.admin_key))
        return app, second._apps[-1]

    @contextlib.contextmanager
    def new_server(self, app, **settings):
        """The app, through a server that remembers nothing."""
        with (
            ThreadServer(**self.settings | settings) as server,
            contextlib.closing(TestApp(server.url, app.app_id, app.key, app.admin_key)) as there,
        ):
            yield there

    def wait_until_well(self):
        def is_well(server):  # beside Redis, readiness does not wait for the fallback's own probe
            return readiness(server)[1] == "ok" and server.services.state.sql.fault is None

        wait_until(lambda: all(map(is_well, self.servers)), what="the recovery")

    def restart_redis(self, snapshot=None):
        """After a crash. It has nothing but the snapshot."""
        self.redis.kill()
        self._start_redis(snapshot)
        self.wait_until_well()

    def snapshot(self):
        self.redis.run("SAVE")
        return (self.redis.folder / "dump.rdb").read_bytes()

    @contextlib.contextmanager
    def without(self, *stores, redis_keeps_data=True):
        """These are down, so whatever is sent to them fails at once."""
        snapshot = self.snapshot() if self.redis in stores and redis_keeps_data else None
        for store in stores:
            store.kill() if store is self.redis else store.stop()
        try:
            yield
        finally:
            for store in stores:
                self._start_redis(snapshot) if store is self.redis else store.start()
        self.wait_until_well()

    @contextlib.contextmanager
    def frozen(self, store):
        store.freeze()
        try:
            yield
        finally:
            store.thaw()
        self.wait_until_well()

    def _start_redis(self, snapshot):
        file = self.redis.folder / "dump.rdb"
        file.write_bytes(snapshot) if snapshot else file.unlink(missing_ok=True)
        self.redis.start()


def halt(app, session="s", **body):
    answers = [app.guard(session, **CALL, **body).json() for _ in range(5)]
    assert answers[-1]["halt"]
    return answers[-1]


def is_halted(app, session="s", **body):
    return app.guard(session, tool_name=f"tool_{next(_numbers)}", **body).json().get("halt", False)


def charge(app, usd, hold_id=None, key=None, **body):
    body = {"session_id": "s", "customer_id": "ann", "usage": {"cost_usd": usd, "hold_id": hold_id}, **body}
    return app.http.post("/api/guard", json=body, headers={"Idempotency-Key": key} if key else {})


def buy(app, session=None):
    """Reserve a dollar, in a new run, and spend it if it is granted. Returns the answer to the reservation."""
    name = f"buyer-{next(_numbers)}"
    answer = app.guard(session or name, run_id=name, reserve_usd=1, customer_id="ann").json()
    if answer["allowed"]:
        settled = charge(app, 1, answer["hold_id"], session_id=session or name, run_id=name)
        assert settled.status_code in (200, 409)
        answer["event_id"] = settled.json().get("event_id")  # the last dollar trips
    else:
        assert answer["reason"] == "budget"
    return answer


def bought(apps, tries, session=None):
    """How many dollars are granted, through each server in turn."""
    return sum(buy(apps[n % len(apps)], session)["allowed"] for n in range(tries))


def becomes(read, expected):
    """Another server may store its part a moment later."""
    with contextlib.suppress(TimeoutError):  # the next line shows the difference
        wait_until(lambda: read() == expected, 20)
    assert read() == expected


def money_left(app, session="s", customer="ann"):
    """Under the session's budget, the app's cap and the customer's, in the usual store."""
    answer = app.guard(session, usage={"cost_usd": 0}, customer_id=customer).json()
    assert not answer.get("degraded")
    return [Decimal(answer["budget"][f"{owner}remaining_usd"]) for owner in ("", "app_", "customer_")]


def assert_spent(app, usd):
    """Everywhere that it counts, under CAPS, with nothing held."""
    becomes(lambda: (spend_by_customer(app), money_left(app)), ({"ann": usd}, [100 - usd] * 3))


def runs(app):
    return app.admin.get("/api/runs").raise_for_status().json()["runs"]
