"""Caps stay exact through wrong clocks, lost replies, errors and races: on SQLite, Redis and Redis Cluster."""

import asyncio
import itertools
import random
from decimal import Decimal
from types import SimpleNamespace

import pytest

from runguard.accounts.customer_caps import CustomerCaps
from runguard.engine.session import SETTLED_HOLDS_KEPT
from runguard.guard import turns
from runguard.guard.committer import Committer
from runguard.guard.request import Request
from runguard.guard.session_view import inspect_session
from runguard.lib.times import utc_day
from runguard.policy import Policy
from runguard.store.state.base import (
    Charge,
    IdempotencyConflictError,
    Posting,
    StoreBusyError,
    StoreUnavailableError,
    Totals,
    scoped_key,
)
from runguard.store.state.book import Book
from runguard.store.state.redis.shards import place
from runguard.wire import Step, Usage
from tests.store.steps import APP

DAY, YEAR = 86_400, 365 * 86_400
NOON = 1_773_144_000  # on 2026-03-10
CAPS = {"max_usd": 1000, "app_daily_usd": 1000, "customer_daily_usd": 1000}


class Server:
    def __init__(self, store, budget=CAPS):
        self.store, self.now = store, NOON
        self.app = SimpleNamespace(uid=APP, app_id="shop", policy=Policy({"budget": budget}))
        caps = CustomerCaps(None, store.records)
        self.committer = Committer(store, caps, lambda: self.now, lambda *_: None)

    def request(self, cost=None, hold=None, settles=None, session="s", customer="ann", key=None):
        usage = None if cost is None else Usage(Decimal(cost), hold_id=settles)
        step = Step(usage=usage, reserve_usd=hold and Decimal(hold))
        request = Request(self.app, session, step, self.app.policy, customer_id=customer)
        if key:
            request.count_once(key, f"body{cost}")
        return request

    async def ask(self, *arguments, **named):
        return await self.committer.decide(self.request(*arguments, **named))

    async def ledgers(self):
        """The day's spend, the month's and the holds, which are the same for the app and its customer."""
        spend = await self.store.ledgers.post(APP, Posting(self.now, utc_day(self.now), customer_id="ann"))
        apps, customers = ((of.day_usd, of.month_usd, of.held_usd) for of in (spend, spend.customer))
        assert apps == customers
        return apps

    async def session(self):
        return await inspect_session(self.store.sessions, self.app, "s", self.now)

    async def purse(self):
        budget = (await self.session())["checks"]["budget"]
        return Decimal(budget["spent_usd"]), Decimal(budget["held_usd"])

    async def history(self):
        batches = await self.store.spend.batches()
        for batch in batches:
            await self.committer.ledger.add_batch(batch)
        await self.store.spend.remove(batches)
        return sum(row.cost_usd for batch in batches for row in batch.rows)


@pytest.fixture
def server(store):
    return Server(store)


@pytest.fixture
def other(backend, closing, server):
    return Server(closing(backend.open()))


def intercept(monkeypatch, part, method, replacement):
    """Once. `replacement` gets a function that makes the real call."""
    real = getattr(part, method)

    async def once(*arguments):
        monkeypatch.setattr(part, method, real)
        return await replacement(lambda: real(*arguments))

    monkeypatch.setattr(part, method, once)


@pytest.mark.parametrize("leap", [DAY, 3 * DAY, YEAR])
@pytest.mark.parametrize("budget", [CAPS, {}], ids=["posted", "in batches"])
async def test_a_clock_that_leaps_ahead_wipes_nothing_and_the_caps_still_reset(store, budget, leap):
    server = Server(store, budget)
    for cost, server.now in ((3, NOON), (1, NOON + leap), (2, NOON)):
        await server.ask(cost)
        await server.history()
    assert await server.ledgers() == (6, 6, 0)
    server.now = NOON + 2 * DAY
    assert await server.ledgers() == (0, 6, 0)
    server.now = NOON + 30 * DAY
    assert await server.ledgers() == (0, 0, 0)


async def test_a_clock_that_falls_behind_wipes_nothing(server):
    for cost, server.now in ((3, NOON), (0, NOON - YEAR), (2, NOON)):
        await server.ask(cost)
    assert await server.ledgers() == (5, 5, 0)


async def test_a_ledger_that_an_earlier_release_left_in_the_future_counts_today_and_resets(server, backend):
    fields = {
        "day": "2027-03-10",
        "day_usd": "7.000000000000",
        "month_usd": "7.000000000000",
        "held_usd": "0",
    }
    for key in (APP, scoped_key(APP, "ann")):
        if file := getattr(server.store, "_file", None):
            file.execute("INSERT INTO ledgers VALUES (?, ?, ?, ?, ?)", (key, *fields.values()))
        else:
            shard, prefix = place(APP)
            command = ("HSET", f"{prefix}l:{key}", *itertools.chain(*fields.items()))
            await server.store.ledgers._router.call(shard, command)
    assert await server.store.ledgers.totals(APP, [None], "2026-03-10") == [Totals("2026-03-10", 7, 7)]
    assert await server.ledgers() == (7, 7, 0)
    server.now += DAY
    assert await server.ledgers() == (0, 7, 0)


async def test_every_store_keeps_the_same_book(store):
    rng, book = random.Random(1), Book(Totals())
    days = [f"{month}-{day:02}" for month in ("2026-03", "2026-04", "2027-03") for day in range(1, 7)]
    for number in range(1, 120):
        day, usd = rng.choice(days), Decimal(rng.randrange(-100, 900)) / 100
        if rng.random() < 0.5:
            book.open(day)
            await store.ledgers.post(APP, Posting(1, day, charge=usd))
        else:
            await store.ledgers.add_batch(APP, "source", number, [Charge(None, day, usd)])
        book.add(day, usd)
        assert await store.ledgers.totals(APP, [None]) == [book.totals]


async def test_a_leap_frees_nobody_elses_hold_and_its_own_expires(server):
    await server.ask(hold=4, session="other")
    server.now = NOON + YEAR
    assert (await server.ask(hold=1)).budget["app_remaining_usd"] == "999"
    server.now = NOON
    await server.ask(0)
    assert await server.ledgers() == (0, 0, 5)
    assert (await server.session())["started_at"] == "2026-03-10T12:00:00Z"
    server.now += 601
    assert (await server.ledgers(), await server.purse()) == ((0, 0, 0), (0, 0))


@pytest.mark.parametrize("is_new", [True, False], ids=["new session", "old session"])
@pytest.mark.parametrize("runs", ["before", "after"])
@pytest.mark.parametrize(("part", "method"), [("ledgers", "post"), ("sessions", "commit")])
async def test_a_write_with_no_reply_leaves_no_hold_whenever_it_runs(
    server, monkeypatch, part, method, runs, is_new
):
    held_up = []

    async def time_out(call):
        await call() if runs == "before" else held_up.append(call)
        raise StoreUnavailableError

    if not is_new:
        await server.ask(0)
    intercept(monkeypatch, getattr(server.store, part), method, time_out)
    request = server.request(2, hold=5)
    with pytest.raises(StoreUnavailableError):
        await server.committer.decide(request)
    was_applied = await request.lost_write
    for call in held_up:
        await call()

    assert was_applied == ((method, runs) == ("commit", "before"))
    spent = 2 * was_applied
    await server.ask(0)
    assert (await server.ledgers(), await server.purse()) == ((spent, spent, 0), (spent, 0))
    assert await server.history() == spent


async def busy(call):
    raise StoreBusyError


@pytest.mark.parametrize("named", [{}, {"key": "k"}, {"settles": "h"}], ids=str)
async def test_a_retry_after_busy_is_the_only_charge(server, monkeypatch, named):
    intercept(monkeypatch, server.store.sessions, "commit", busy)
    with pytest.raises(StoreBusyError):
        await server.ask(2, hold=5, **named)
    assert await server.ledgers() == (0, 0, 0)
    await server.ask(2, **named)
    assert (await server.history(), await server.ledgers()) == (2, (2, 2, 0))


async def test_a_failed_request_leaves_the_charge_that_its_retry_relies_on(server, other, monkeypatch):
    async def overtaken(call):
        await other.ask(2, key="k")
        raise StoreBusyError

    intercept(monkeypatch, server.store.sessions, "commit", overtaken)
    with pytest.raises(StoreBusyError):
        await server.ask(2, key="k")
    assert await server.ledgers() == (2, 2, 0)


async def test_a_cancelled_request_leaves_nothing(server, monkeypatch):
    reached = asyncio.Event()

    async def hang(call):
        reached.set()
        await asyncio.Event().wait()

    intercept(monkeypatch, server.store.sessions, "commit", hang)
    task = asyncio.create_task(server.committer.decide(request := server.request(2, hold=5)))
    await reached.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (await request.lost_write, await server.ledgers()) == (False, (0, 0, 0))


@pytest.mark.parametrize("budget", [CAPS, {}], ids=["capped", "capped since"])
async def test_a_replay_and_a_conflict_charge_nothing(server, budget):
    first = await Server(server.store, budget).ask(2, key="k")
    assert (await server.ask(2, key="k")).decision_id == first.decision_id
    with pytest.raises(IdempotencyConflictError):
        await server.ask(3, hold=1, key="k")
    assert (await server.history(), await server.ledgers()) == (2, (2, 2, 0))


async def test_a_customer_that_another_server_was_told_of_is_charged_and_capped(server, other):
    await server.ask(0, customer=None)
    await other.ask(0)
    assert (await server.ask(2, hold=5, customer=None)).budget["customer_remaining_usd"] == "993"
    assert (await server.history(), await server.ledgers()) == (2, (2, 2, 5))


async def test_a_session_with_no_customer_is_not_read_back(server, monkeypatch):
    await server.ask(1, customer=None)
    monkeypatch.setattr(server.store.sessions, "load", None)
    assert (await server.ask(1, customer=None)).budget["spent_usd"] == "2"


async def test_a_request_that_would_lose_every_race_gets_its_turn(server, other, monkeypatch):
    monkeypatch.setattr(turns, "TURN_SECONDS", 60)
    commit, rivals = server.store.sessions.commit, []

    async def slowly(*arguments):
        rivals.append(asyncio.create_task(other.ask(1)))
        await asyncio.wait(rivals, timeout=0.2)
        return await commit(*arguments)

    monkeypatch.setattr(server.store.sessions, "commit", slowly)
    await server.ask(100)
    await asyncio.gather(*rivals)
    assert len(rivals) <= 2
    spent = 100 + len(rivals)
    assert (await server.purse(), await server.ledgers()) == ((spent, 0), (spent, spent, 0))


async def test_a_dead_server_cannot_keep_its_turn(server, monkeypatch):
    monkeypatch.setattr(turns, "TURN_SECONDS", 0.05)
    await server.ask(1)
    await turns.Turn(server.store.sessions, scoped_key(APP, "s")).take(0)
    assert (await server.ask(1)).budget["spent_usd"] == "2"


async def test_a_hold_counts_once_however_many_were_settled_since(server):
    count = SETTLED_HOLDS_KEPT + 40
    for number in (*range(count), *range(0, count, 7)):
        await server.ask(1, settles=f"hold {number}")
    assert (await server.purse(), await server.ledgers()) == ((count, 0), (count, count, 0))
    assert await server.history() == Decimal((await server.session())["runs"][0]["cost_usd"]) == count
    assert len((await server.store.sessions.load(scoped_key(APP, "s"), 0)).head) < 3000
