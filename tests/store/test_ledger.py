"""An app's ledger: the same on SQLite, Redis and Redis Cluster."""

import asyncio
import random
from decimal import Decimal

import pytest

from runguard.store.state.base import (
    CHARGE_MARK_SECONDS,
    CUSTOMER_LEDGER_SECONDS,
    IDEMPOTENCY_SECONDS,
    Charge,
    Claim,
    Posting,
    Totals,
    scoped_key,
)
from tests.store.steps import APP

AMOUNTS = ("charge", "hold", "least_hold", "daily_cap", "monthly_cap", "customer_daily_cap")


async def post(store, now=1000.5, day="2026-03-30", app=APP, **fields):
    """The day's spend, the month's and the holds."""
    fields = {name: Decimal(value) if name in AMOUNTS else value for name, value in fields.items()}
    spend = await store.ledgers.post(app, Posting(now, day, **{"hold_until": 2000.5} | fields))
    return spend.day_usd, spend.month_usd, spend.held_usd


async def test_each_app_has_its_own_ledger(store):
    await post(store, charge=5, charge_id="a", hold_id="h", hold=1)
    assert await post(store, app="00000000000000b2", charge=2, charge_id="a") == (2, 2, 0)
    assert await post(store) == (5, 5, 1)


async def test_sums_are_exact_from_the_smallest_amount_to_the_largest(store):
    rng = random.Random(1)
    amounts = ["0.1", "0.2", "1e-12", "0.999999999999", "1E+12", "999999999999.999999999999"]
    amounts += [Decimal(rng.randrange(10 ** rng.randrange(1, 22))).scaleb(-12) for _ in range(60)]
    total = 0
    for n, amount in enumerate(amounts):
        assert await post(store, charge=amount, hold_id=str(n), hold=amount) == (
            total + Decimal(amount),
            total + Decimal(amount),
            total,
        )
        total += Decimal(amount)
    held = total
    for n, amount in enumerate(amounts):
        held -= Decimal(amount)
        assert await post(store, release=str(n)) == (total, total, held)


async def test_a_charge_with_an_id_counts_once_while_its_mark_lives(store, backend):
    for _ in range(2):
        assert await post(store, charge=3, charge_id="a") == (3, 3, 0)
    backend.age(CHARGE_MARK_SECONDS + 1)
    assert await post(store, charge=3, charge_id="a") == (6, 6, 0)


@pytest.mark.parametrize("cap", ["daily_cap", "monthly_cap"])
async def test_a_hold_may_fill_a_cap_but_not_pass_it(store, cap):
    await post(store, charge="0.1", hold_id="a", hold="0.1", **{cap: "0.3"})
    await post(store, hold_id="b", hold="0.100000000001", **{cap: "0.3"})
    assert (await post(store, hold_id="c", hold="0.1", **{cap: "0.3"}))[2] == Decimal("0.1")
    assert (await post(store))[2] == Decimal("0.2")


async def test_a_charge_under_an_idempotency_key_counts_once_while_the_key_lives(store, backend):
    key = scoped_key(APP, "idempotency key")
    for step_id in ("a1", "b2"):
        assert await post(store, charge=3, charge_id=Claim(key, "body", step_id)) == (3, 3, 0)
    backend.age(IDEMPOTENCY_SECONDS + 1)
    assert await post(store, charge=3, charge_id=Claim(key, "body", "c3")) == (6, 6, 0)


@pytest.mark.parametrize(("least", "held"), [("0.5", "1.25"), ("1.25", "1.25"), ("1.26", "0")])
async def test_a_hold_takes_the_room_that_is_left_if_that_is_its_least(store, least, held):
    await post(store, charge="0.75", hold_id="a", hold=5, least_hold=least, daily_cap=2, monthly_cap=3)
    assert (await post(store))[2] == Decimal(held)


async def test_a_refund_takes_no_total_below_zero(store):
    await post(store, day="2026-03-29", charge="2.25")
    await post(store, charge=1)
    assert await post(store, charge="-0.5") == (Decimal("0.5"), Decimal("2.75"), 0)
    assert await post(store, charge="-0.75") == (0, 2, 0)


async def test_a_cap_of_zero_is_a_cap(store):
    await post(store, hold_id="a", hold=1, daily_cap=0)
    assert await post(store) == (0, 0, 0)


async def test_a_repeated_hold_replaces_itself(store):
    for _ in range(2):
        assert await post(store, hold_id="a", hold=4, daily_cap=5) == (0, 0, 0)
    assert await post(store) == (0, 0, 4)


async def test_settling_turns_a_hold_into_spend_once(store):
    await post(store, hold_id="a", hold=4)
    await post(store, hold_id="b", hold=2)
    for _ in range(2):
        assert await post(store, release="a", charge=1, charge_id="a") == (1, 1, 2)


async def test_a_hold_expires_and_is_not_released_twice(store):
    await post(store, hold_id="a", hold=4, hold_until=1500.25)
    await post(store, hold_id="b", hold=2)
    assert await post(store, now=1500.2) == (0, 0, 6)
    assert await post(store, now=1500.25) == (0, 0, 2)
    assert await post(store, now=1600, release="a") == (0, 0, 2)


async def test_days_and_months_roll_over_and_holds_stay(store):
    await post(store, day="2026-12-30", charge=1, hold_id="a", hold=7)
    assert await post(store, day="2026-12-31", charge=2) == (2, 3, 7)
    assert await post(store, day="2027-01-01", charge=4) == (4, 4, 7)
    assert await post(store, day="2028-01-01") == (0, 0, 7)


async def test_a_server_whose_clock_is_behind_does_not_reset_the_day(store):
    await post(store, day="2026-04-01", charge=1)
    assert await post(store, day="2026-03-31", charge=2) == (3, 3, 0)
    assert await post(store, day="2026-04-01") == (1, 1, 0)  # each charge belongs to its own day


async def test_racing_holds_fill_the_cap_exactly(backend, closing):
    stores = [closing(backend.open()) for _ in range(4)]
    seen = await asyncio.gather(
        *(post(stores[n % 4], hold_id=str(n), hold="0.02", daily_cap=1) for n in range(200))
    )
    assert sum(held < 1 for _, _, held in seen) == 50
    assert await post(stores[0]) == (0, 0, 1)


async def test_a_hold_needs_room_in_both_the_apps_ledger_and_the_customers(store):
    caps = {"daily_cap": 10, "customer_daily_cap": 3}
    await post(store, customer_id="ann", charge=1, hold_id="a", hold=2, **caps)
    await post(store, customer_id="ann", hold_id="b", hold=1, **caps)
    await post(store, customer_id="bob", hold_id="c", hold=5, least_hold=1, **caps)
    await post(store, charge=4)
    await post(store, customer_id="eve", hold_id="d", hold=1, **caps)
    spends = [
        await store.ledgers.post(APP, Posting(1000.5, "2026-03-30", customer_id=id))
        for id in ("ann", "bob", "eve")
    ]
    assert [(spend.customer.day_usd, spend.customer.held_usd) for spend in spends] == [(1, 2), (0, 3), (0, 0)]
    assert await post(store) == (5, 5, 5)


async def test_a_batch_counts_once_and_in_its_own_days(store):
    await post(store, day="2026-04-02", charge=1)
    days = ("2026-03-31", "2026-04-01", "2026-04-02")
    charges = [
        Charge(owner, day, Decimal(usd))
        for owner in (None, "ann")
        for day, usd in zip(days, (100, 20, 3), strict=True)
    ]
    for source, number in (
        ("a", 1_790_000_000_000_001),
        ("a", 1_790_000_000_000_001),
        ("a", 1_790_000_000_000_000),
        ("b", 1),
    ):
        await store.ledgers.add_batch(APP, source, number, charges)
    assert await store.ledgers.totals(APP, [None, "ann", "bob"]) == [
        Totals("2026-04-02", 7, 47),
        Totals("2026-04-02", 6, 46),
        Totals(),
    ]


async def test_only_a_customers_ledger_is_forgotten(store, backend):
    await post(store, day="2020-01-01", customer_id="ann", charge=1)
    backend.age(CUSTOMER_LEDGER_SECONDS + 1)
    await store.sweep()
    assert await store.ledgers.totals(APP, [None, "ann"]) == [Totals("2020-01-01", 1, 1), Totals()]
