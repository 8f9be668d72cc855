"""Caps stay exact through wrong clocks, lost replies and races: on two servers, with each kind of store."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from runguard.guard import committer
from runguard.guard.counters import ledger_scopes, spans_at
from runguard.guard.request import Request
from runguard.state.base import Query, StoreUnavailableError
from runguard.wire import Step, Usage
from tests.state.accounts import DAY, flush
from tests.support.servers import TestApp, ThreadServer
from tests.support.state import app_of

YEAR = 365 * DAY
NOON = 1_773_144_000  # on 2026-03-10
CAPS = {"max_usd": 1000, "app_daily_usd": 1000, "customer_daily_usd": 1000}


@pytest.fixture(scope="module", params=["sqlite", "standalone", "cluster"])
def servers(request, tmp_path_factory):
    settings = {"data_dir": tmp_path_factory.mktemp("data")}
    if request.param != "sqlite":
        flush(nodes := request.getfixturevalue(request.param))
        settings["redis_url"] = nodes[0].user_url
    with ThreadServer(**settings) as first, ThreadServer(**settings) as second:
        second.clock.offset = first.clock.offset = NOON - time.time()
        yield first, second


class Shop:
    """One app, through one server."""

    def __init__(self, server, app):
        self.server, self.app = server, app

    def at(self, now):
        self.server.clock.offset = now - time.time()

    def ask(self, cost=None, hold=None, settles=None, session="s", customer="ann", key=None):
        body = {"session_id": session, "customer_id": customer, "reserve_usd": hold}
        if cost is not None:
            body["usage"] = {"cost_usd": cost, "hold_id": settles}
        return self.app.http.post("/api/guard", json=body, headers={"Idempotency-Key": key} if key else {})

    def totals(self):
        """The day's spend, the month's and the holds, which are the same for the account, the app and its customer."""
        app, now, stores = app_of(self.server, self.app), self.server.clock(), self.server.services.state
        scopes = ledger_scopes(app.account_id, app.uid, None, "ann").values()
        spans = [spans_at(now)[period] for period in ("day", "month")]
        query = Query(now, counters=[span.counter(scope) for scope in scopes for span in spans])
        self.server.run(stores.of(app.account_id).sync())
        live = self.server.run(stores.read(app.account_id, query)).balances
        day, month = live[:2]
        stored = self.server.run(stores.sql.read(app.account_id, query)).balances
        assert [day, month] * 3 == live == stored
        return day.usd, month.usd, day.held_usd

    def session(self):
        budget = self.app.session()["checks"]["budget"]
        return Decimal(budget["spent_usd"]), Decimal(budget["held_usd"])

    def history(self):
        return Decimal(self.app.admin.get("/api/usage").raise_for_status().json()["rows"][0]["cost_usd"])

    def intercept_commits(self, monkeypatch, replacement):
        """`replacement` gets a function that makes the real call, and the commit."""
        store = self.server.services.state.usual
        real, own = store.commit, app_of(self.server, self.app).account_id

        def commit(account, *rest):
            return (
                replacement(lambda: real(account, *rest), rest[0]) if account == own else real(account, *rest)
            )

        monkeypatch.setattr(store, "commit", commit)


@pytest.fixture
def shop(servers):
    shop = Shop(servers[0], servers[0].new_app(budget=CAPS))
    yield shop
    shop.at(NOON)
    shop.server.close_apps()


@pytest.fixture
def other(servers, shop):
    """The same app, through the second server."""
    app = TestApp(servers[1].url, shop.app.app_id, shop.app.key, shop.app.admin_key)
    servers[1].run(servers[1].services.keys.poll())
    yield Shop(servers[1], app)
    app.close()


def test_of_many_holds_at_once_exactly_those_that_fit_are_granted(shop, other):
    shop.app.set_policy(budget={"app_daily_usd": 1})
    other.server.run(other.server.services.keys.poll())
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda n: (shop, other)[n % 2].ask(hold="0.04", session=str(n)), range(60))
        assert sorted(answer.status_code for answer in answers) == [200] * 25 + [409] * 35
    assert shop.totals() == (0, 0, 1)


@pytest.mark.parametrize("leap", [3 * DAY, YEAR, -YEAR])
def test_a_clock_that_leaps_wipes_nothing_and_the_caps_still_reset(shop, leap):
    for cost, now in ((3, NOON), (1, NOON + leap), (2, NOON)):
        shop.at(now)
        assert shop.ask(cost).status_code == 200
    month = 6 if leap == 3 * DAY else 5
    assert shop.totals() == (5, month, 0)
    shop.at(NOON + 2 * DAY)
    assert shop.totals() == (0, month, 0)
    shop.at(NOON + 30 * DAY)
    assert shop.totals() == (0, 0, 0)


def test_a_hold_outlasts_the_day_and_the_month(shop):
    midnight = NOON + 21.5 * DAY
    shop.at(midnight - 200)
    shop.ask(1, hold=7)
    shop.at(midnight + 1)
    assert shop.totals() == (0, 0, 7)


@pytest.mark.parametrize("runs", ["before", "after"])
@pytest.mark.parametrize("is_lasting", [False, True], ids=["once", "every time"])
def test_a_commit_with_no_reply_is_charged_once_and_leaves_no_stray_hold(shop, monkeypatch, runs, is_lasting):
    held_up = []

    async def time_out(call, _):
        if not is_lasting:
            monkeypatch.undo()
        await call() if runs == "before" else held_up.append(call)
        raise StoreUnavailableError("It does not answer.")

    shop.app.set_policy(budget=CAPS, on_store_failure="deny")
    shop.ask(0)
    shop.intercept_commits(monkeypatch, time_out)
    assert shop.ask(2, hold=5).status_code == (503 if is_lasting else 200)
    monkeypatch.undo()
    shop.totals()  # it syncs
    for call in held_up:
        shop.server.run(call())

    held = 0 if is_lasting else 5
    assert (shop.totals(), shop.session(), shop.history()) == ((2, 2, held), (2, held), 2)


@pytest.mark.parametrize("key", [None, "k"])
def test_a_retry_that_finds_its_own_void_commit_in_redis_is_still_charged(shop, monkeypatch, key):
    """Redis stalls just long enough for the database to hear that the commit is void."""
    stores = shop.server.services.state
    route, sync = stores.route, stores.of(app_of(shop.server, shop.app).account_id)

    async def after_saving(*arguments):
        await sync.save()
        await sync.sync()
        return await route(*arguments)

    async def time_out(call, _):
        monkeypatch.undo()
        monkeypatch.setattr(stores, "route", after_saving)
        await call()
        raise StoreUnavailableError("It does not answer.")

    shop.ask(0)
    shop.totals()  # it syncs
    shop.intercept_commits(monkeypatch, time_out)
    assert shop.ask(2, hold=5, key=key).status_code == 200
    monkeypatch.undo()
    assert (shop.totals(), shop.session(), shop.history()) == ((2, 2, 5), (2, 5), 2)


def test_a_cancelled_request_keeps_its_charge_and_leaves_no_hold(shop, monkeypatch):
    app, reached = app_of(shop.server, shop.app), asyncio.Event()

    async def hang(call, _):
        await call()
        reached.set()
        await asyncio.Event().wait()

    async def cancel():
        step = Step(usage=Usage(Decimal(2)), reserve_usd=Decimal(5))
        request = Request(app, "s", step, app.policy, customer_id="ann")
        task = asyncio.create_task(shop.server.services.guard.decide(request))
        await reached.wait()
        task.cancel()
        await asyncio.wait([task])

    shop.intercept_commits(monkeypatch, hang)
    shop.server.run(cancel())
    assert (shop.totals(), shop.session(), shop.history()) == ((2, 2, 0), (2, 0), 2)


@pytest.mark.parametrize("named", [{}, {"key": "k"}, {"settles": "h"}], ids=str)
def test_a_retry_after_busy_is_the_only_charge(shop, monkeypatch, named):
    store, account = shop.server.services.state.usual, app_of(shop.server, shop.app).account_id
    monkeypatch.setattr(committer, "CONTENTION_SECONDS", 0)
    shop.intercept_commits(monkeypatch, lambda _, commit: store.read(account, commit.query))  # it loses
    assert shop.ask(2, hold=5, **named).status_code == 503
    monkeypatch.undo()
    assert shop.totals() == (0, 0, 0)
    shop.ask(2, **named)
    assert (shop.history(), shop.totals()) == (2, (2, 2, 0))


def test_a_replay_and_a_conflict_charge_nothing(shop, other):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda each: each.ask(2, key="k").json(), [shop, other] * 4))
    assert len({answer["decision_id"] for answer in answers}) == 1
    assert other.ask(3, hold=1, key="k").status_code == 422
    assert (shop.history(), shop.totals()) == (2, (2, 2, 0))


def test_a_customer_that_another_server_was_told_of_is_charged_and_capped(shop, other):
    shop.ask(0, customer=None)
    other.ask(0)
    assert shop.ask(2, hold=5, customer=None).json()["budget"]["customer_remaining_usd"] == "993"
    assert (shop.history(), shop.totals()) == (2, (2, 2, 5))


def test_a_hold_counts_once_however_many_were_settled_since(shop):
    count = 70
    for number in (*range(count), *range(0, count, 7)):
        shop.ask(1, settles=f"hold {number}")
    assert (shop.session(), shop.totals()) == ((count, 0), (count, count, 0))
    assert shop.history() == Decimal(shop.app.session()["runs"][0]["cost_usd"]) == count
