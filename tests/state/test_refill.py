"""Redis and SQL agree on any commits, and Redis has the same ledger again after it has lost it."""

import asyncio
import random
import time
from decimal import Decimal

from runguard.state.base import Addition, Balance, Change, Commit, Mark, Query, Seen, pack
from runguard.state.sql.drivers import Sqlite
from runguard.state.sql.store import SqlStore
from tests.state.accounts import DAY, HOUR, write

SCOPES = ["app", "ann", "session"]
COUNTERS = ["app/day", "app/month", "ann/day", "session/"]
KEYS = ["a", "b", "c"]


def random_commit(dice, account, values, number):
    """Its conditions mostly hold."""

    def some(items, chance=0.3):
        return [item for item in items if dice.random() < chance]

    def usd():
        return Decimal(dice.randrange(10 ** dice.choice([1, 12, 13, 14, 24]))).scaleb(-12)

    def seconds():
        return dice.choice([30, 200, HOUR])

    keys = KEYS[: dice.randrange(len(KEYS) + 1)]
    parts = dice.sample("1234", 4)
    earlier_holds = [f"hold {n}" for n in range(max(number - 8, 0), number)]
    commit = {
        "writes": {
            key: write(
                str(number),
                dice.randbytes(3),
                DAY,
                parts={part: dice.randbytes(2) for part in some(parts[:2])},
                dropped_parts=some(parts[2:]),
                log=[dice.randbytes(2) for _ in range(dice.choice([0, 1, 50]))],
                replaces=dice.random() < 0.1,
                keeps_balances=dice.random() < 0.5,
            )
            for key in keys
        },
        "seen": [
            Seen.of(record, mark) if dice.random() < 0.95 else Seen("stale")
            for _, record, mark in zip(keys, values.records, values.marks, strict=False)
        ],
        "counters": COUNTERS,
        "at_most": [
            dice.choice([None] * 9 + [each.usd + each.held_usd - Decimal(n).scaleb(-12) for n in (0, 0, 1)])
            for each in values.balances
        ],
        "without_hold": "".join(some(earlier_holds[-1:])),
        "cleared": some(COUNTERS, 0.03),
        "additions": [
            account.addition(usd() * dice.choice([1, 1, -1]), counter, dice.randrange(99), seconds())
            for counter in some(COUNTERS, 0.5)
        ],
        "releases": some(earlier_holds, 0.1),
        "holds": some(
            [account.hold(f"hold {number}", usd(), ["app", *some(SCOPES[1:], 0.6)], seconds())], 0.6
        ),
        "marks": {
            key: Mark.replacing(mark, str(number), account.clock() + seconds())
            for key, mark in some(zip(KEYS, values.marks, strict=True), 0.15)
        },
        "dropped": some(KEYS[len(keys) :], 0.05),
        "history": b"%d" % number,
    }
    if dice.random() < 0.5:
        charge_id = f"charge {number // 50} {dice.randrange(60)}"  # none is repeated across a refill
        commit |= {"charge_id": charge_id, "charge_expires": account.clock() + DAY}
    return commit


def everything(account):
    return account.read(*KEYS, counters=COUNTERS, with_logs=True)


async def test_random_commits_give_the_same_values_on_redis_and_sql_and_after_a_refill(
    nodes, connect, new_number, clock
):
    dice = random.Random(len(nodes))
    redis = connect(nodes[0].user_url)
    sql = connect().other(new_number())
    for number in range(400):
        clock.now += dice.choice([0, 0, 0.25, 20])
        values = await everything(sql)
        assert await everything(redis) == values
        commit = random_commit(dice, sql, values, number)
        assert await redis.commit(**commit) == await sql.commit(**commit)
        if dice.random() < 0.1:
            await redis.sync()
        if number % 50 == 49:
            redis.empty(nodes)
            await sql.commit(dropped=KEYS)  # records are not refilled
    assert await everything(redis) == await everything(sql)
    history = await sql.outbox()
    assert 120 < len(history) < 380
    assert await redis.outbox() == history


async def test_a_charge_that_is_repeated_after_a_refill_is_taken_back_by_the_next_sync(nodes, connect):
    account = connect(nodes[0].user_url)
    for _ in range(2):
        await account.charge(3, charge_id="a", history=b"a")
        assert await account.in_database() == await account.balance() == Balance(3)
        account.empty(nodes)
    assert await account.outbox() == [(b"a", True), (b"a", False)]


async def test_a_refill_of_several_pages_is_whole_before_redis_decides(nodes, connect, clock):
    account, names = connect(nodes[0].user_url), [str(n) for n in range(1800)]
    await account.commit(
        additions=[account.addition(name, f"{name}/") for name in names],
        holds=[account.hold(name, 1, ["app", name]) for name in names],
        marks={name: Mark(clock.now + HOUR, name) for name in names},
    )
    await account.sync()
    account.empty(nodes)
    values = await connect(nodes[0].user_url).read(*names, counters=["app/", *(f"{n}/" for n in names)])
    assert values.balances == [Balance(0, 0, 1800, 1800), *(Balance(int(name), 0, 1, 1) for name in names)]
    assert [mark.value for mark in values.marks] == names


async def test_redis_is_emptied_again_and_again_while_three_servers_commit(nodes, connect, migrated_postgres):
    servers = [connect(nodes[0].user_url, database_url=migrated_postgres) for _ in range(3)]
    first, done = servers[0], []
    # The next refill takes two pages, so commits also arrive in the middle of one.
    await first.commit(additions=[first.addition(1, f"{n}/") for n in range(2100)])

    async def work(server, names):
        for name in names:
            await server.charge(
                1, holds=[server.hold(name, 2)], charge_id=name, history=name.encode(), may_fall_back=True
            )
            done.append(name)
            if len(done) % 70 == 0:
                first.empty(nodes)

    names = [str(n) for n in range(300)]
    await asyncio.gather(*(work(servers[n % 3], names[n::6]) for n in range(6)))
    for server in servers:
        await server.sync()
    assert await first.in_database() == await first.balance() == Balance(300, 0, 600, 300)
    assert sorted(await first.outbox()) == sorted((name.encode(), True) for name in names)


async def test_commits_that_arrive_during_a_sync_are_not_overwritten(nodes, connect, monkeypatch, clock):
    account, past_redis = connect(nodes[0].user_url), connect()
    await account.commit(additions=[account.addition(1)], holds=[account.hold("h", 5)])
    await account.sync()
    await past_redis.commit(
        additions=[account.addition(10)],
        holds=[account.hold("i", 7), account.hold("j", 9, ["session"])],
        marks={"a": Mark(clock.now + 60, "older")},
    )
    newer, sql = Mark(clock.now + HOUR, "newer"), account.stores.sql
    sync = sql.sync

    async def overtaken(*arguments):
        monkeypatch.undo()
        refill = await sync(*arguments)
        await account.commit(
            cleared=["session/"], additions=[account.addition(100)], releases=["i"], marks={"a": newer}
        )
        return refill

    monkeypatch.setattr(sql, "sync", overtaken)
    await account.sync()
    values = await account.read("a", counters=["app/day", "session/"])
    assert (values.marks, values.balances) == ([newer], [Balance(111, 0, 5, 1), Balance()])
    assert await account.in_database() == await account.balance() == Balance(111, 0, 5, 1)


async def test_what_redis_lost_between_the_two_halves_of_a_sync_is_refilled(standalone, connect, monkeypatch):
    (node,) = standalone
    account = connect(node.user_url)
    await account.charge(1)
    await account.sync()
    snapshot = {key: node.run("DUMP", key) for key in account.keys_in(node)}
    sql = account.stores.sql
    sync = sql.sync

    async def rolled_back(*arguments):
        monkeypatch.undo()
        for key, value in snapshot.items():
            node.run("RESTORE", key, 0, value, "REPLACE")
        node.run("CLIENT", "KILL", "USER", "runguard")
        return await sync(*arguments)

    await account.charge(2)
    monkeypatch.setattr(sql, "sync", rolled_back)
    await account.sync()
    assert (await account.balance()).usd == 3


async def test_commits_go_on_after_redis_has_forgotten_its_scripts(nodes, connect):
    account = connect(nodes[0].user_url)
    await account.charge(1)
    account.holder(nodes).run("SCRIPT", "FLUSH")
    await asyncio.gather(*(account.charge(1) for _ in range(20)))
    assert await account.balance() == await account.in_database() == Balance(21)


async def test_a_commit_that_shares_a_syncs_transaction_reaches_redis():
    store, now = SqlStore(Sqlite(None), 45), time.time()
    change = Change(now, additions=[Addition.of("app/day", Decimal(5), 0, now + DAY)])
    _, refill = await asyncio.gather(
        store.commit(1, Commit(Query(now), change=change)), store.sync(1, [], [], 0)
    )
    await store.close()
    assert [name for name, _ in refill.rows] == ["c:app/day"]


async def test_a_ledger_that_is_lost_before_the_database_has_any_row_is_refilled(standalone, connect):
    account = connect(standalone[0].user_url)
    await account.charge(3)
    standalone[0].run("DEL", f"rg:{{a{account.number}}}:ledger")  # evicted, while its outbox stays
    assert await account.balance() == await account.in_database() == Balance(3)


async def test_a_void_reset_gives_redis_its_counter_and_holds_back(standalone, connect, clock):
    account = connect(standalone[0].user_url)
    await account.commit(additions=[account.addition(3)], holds=[account.hold("h", 5)])
    await account.sync()
    sync, reset = account.stores.of(account.number), Change(clock.now, cleared=["app/day"])
    stream = sync.stream_for_redis()
    late = stream.entry(pack(reset), b"")
    sync.unanswered_by_redis(stream)
    await sync.save()
    await account.stores.redis.commit(account.number, Commit(Query(clock.now), change=reset), late)
    assert await account.in_database() == await account.balance() == Balance(3, 0, 5, 1)
