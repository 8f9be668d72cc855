import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from sqlalchemy import delete, func, insert, select

from runguard.accounts.reach import Reach
from runguard.accounts.tables import accounts, apps
from runguard.db.database import Database
from runguard.db.schema import migrate
from runguard.guard.history_rows import SpendRow
from runguard.history.spend.query import SpendQuery, find_spend
from runguard.history.spend.storage import claim_numbers, prune_spend, store_spend
from runguard.history.spend.tables import NO_HOUR, SUM_TABLES
from runguard.settings import Settings

DAY = date(2026, 3, 30)
AT = datetime(2026, 3, 30, tzinfo=UTC).timestamp()


@pytest.fixture
def database(stores):
    database = Database(Settings(**stores))
    now = datetime.now(UTC)
    with database.transaction(write=True) as connection:
        migrate(connection, Settings(**stores))
        for account_id, names in {1: "ab", 2: "z"}.items():
            connection.execute(insert(accounts).values(id=account_id, name=names, created_at=now))
            for name in names:
                app = {"uid": name, "app_id": name, "account_id": account_id, "policy": {}, "created_at": now}
                connection.execute(insert(apps).values(app))
    yield database
    database.close()


def row(cost, customer="", app="a", day=DAY, model="m", fallback=False, tokens=(0, 0), key="k", hour=0):
    return SpendRow(app, str(day), model, customer, fallback, Decimal(cost), *tokens, key, hour)


def store(database, *rows):
    with database.transaction(write=True) as connection:
        store_spend(connection, [(row, AT) for row in rows])


def find(database, *group_by, **wanted):
    with database.transaction() as connection:
        return find_spend(connection, Reach(1), SpendQuery(group_by, **wanted))


def prune(database, days):
    with database.transaction(write=True) as connection:
        while prune_spend(connection, AT + (days + 0.5) * 86_400):
            pass


def row_counts(database):
    with database.transaction() as connection:
        return [connection.scalar(select(func.count()).select_from(table)) for table in SUM_TABLES]


def test_sums_are_exact_from_the_smallest_amount_to_the_largest(database):
    for cost in ["1e12", "1e-12", "0.999999999999", "0.7", "-0.000000000003", "1e12"]:
        store(database, row(cost, "c", fallback=cost == "0.7", tokens=(3, 1)))
    store(database, row("-0.25", "refunded", tokens=(-1, 0)), row(5, app="z"))
    assert find(database)[0][:4] == (Decimal("2000000000001.449999999997"), Decimal("0.7"), 17, 6)
    assert [(r.customer_id, str(r.cost_usd)) for r in find(database, "customer_id", order="cost")] == [
        ("c", "2000000000001.699999999997"),
        ("refunded", "-0.25"),
    ]


def test_a_numbered_row_of_the_outbox_counts_once_however_many_servers_carry_it(database):
    def carry(seed):
        shuffled = random.Random(seed).sample
        for number in range(1, 9):
            rows = [(row("0.1", customer, app), AT) for customer in "xyz" for app in "ab"]
            numbered = [(source, number) for source in shuffled("pq", 2)]
            with database.transaction(write=True) as connection:
                store_spend(connection, shuffled(rows, 6) * sum(claim_numbers(connection, numbered)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(carry, range(4)))
    assert find(database)[0].cost_usd == Decimal("9.6")


def test_bad_rows_and_unknown_apps_block_nothing(database):
    odd = "".join(chr(random.Random(n).randrange(0x20000, 0x2A000)) for n in range(3000))
    good = [row(1, odd, model=odd), row(2, "a\0\ud800"), row(4, tokens=(10**30, 0))]
    store(database, row(8, app="gone"), row(8, day="soon"), *good, row("NaN"), row("1e40"))
    assert find(database)[0].cost_usd == 7
    assert find(database, customer_id=odd)[0].cost_usd == 1
    assert find(database, customer_id="a\0\ud800")[0].cost_usd == 2


def test_spend_is_kept_for_400_days_and_then_leaves_no_trace(database):
    store(database, row(1, "old"), row(2, "both"), row(4, "both", day=DAY + timedelta(1)))

    def left_after(days):
        prune(database, days)
        return find(database)[0].cost_usd, row_counts(database)

    assert left_after(0) == (7, [3, 2, 1, 0])
    assert [left_after(400), left_after(401)] == [(7, [3, 2, 0, 0]), (4, [1, 1, 0, 0])]
    assert left_after(402) == (0, [0, 0, 0, 0])


def test_after_35_days_the_hours_of_a_day_are_merged_and_nothing_is_lost(database):
    store(database, *(row("0.7", "c", hour=hour, fallback=True, tokens=(2, 1)) for hour in (None, 0, 23)))
    store(database, row(1, "c", hour=5, key="other"))

    def hours(days, *groups):
        prune(database, days)
        return [(r.hour, r.key_id, *r[:4]) for r in find(database, "hour", "key_id", *groups)]

    assert [found[0] for found in hours(35)] == [NO_HOUR, 0, 5, 23]
    merged = [(NO_HOUR, "k", Decimal("2.1"), Decimal("2.1"), 6, 3), (NO_HOUR, "other", 1, 0, 0, 0)]
    assert hours(36) == hours(36, "customer_id") == merged


def test_an_apps_spend_goes_with_it(database):
    store(database, row(1, "c"))
    with database.transaction(write=True) as connection:
        connection.execute(delete(apps).where(apps.c.uid == "a"))
    assert row_counts(database) == [0, 0, 0, 0]


@pytest.mark.parametrize("costs", [[1], [0, 1, 2], [-3, *[1, 2, 3, 5, 8, 13, 400] * 9]])
def test_the_top_customers_are_those_of_a_full_count(database, costs):
    dice = random.Random(1)
    days = [DAY + timedelta(n) for n in (-40, -2, -1, 0, 1, 2, 3, 35)]
    rows = [
        row(Decimal(dice.choice(costs)) / 4, f"{dice.choice('aBé')}{dice.randrange(60)}", *where)
        for where in [(dice.choice("ab"), dice.choice(days), dice.choice("mn")) for _ in range(600)]
    ]
    store(database, *rows)
    for _ in range(40):
        since, until = sorted(dice.sample([*days, DAY + timedelta(99)], 2))
        app, model = dice.choice([None, "a"]), dice.choice([None, None, "m"])
        groups = dice.choice([["customer_id"], ["app_id", "customer_id"]])
        totals = Counter()
        for r in rows:
            if str(since) <= r.day < str(until) and app in (None, r.app_uid) and model in (None, r.model):
                totals[(r.app_uid, r.customer_id)[-len(groups) :]] += r.cost_usd
        offset = dice.choice([0, 0, 3])
        page = {"order": "cost", "limit": 3, "offset": offset}
        found = find(database, *groups, app_id=app, model=model, since=since, until=until, **page)
        expected = sorted(totals.items(), key=lambda item: (-item[1], item[0]))[offset : offset + 3]
        assert [(r.key, r.cost_usd) for r in found] == expected
