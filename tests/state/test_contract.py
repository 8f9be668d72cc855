"""What every store does alike: Redis, Redis Cluster, Postgres and SQLite."""

import asyncio
import random
from decimal import Decimal

import pytest

from runguard.common.money import MAX_USD
from runguard.state.base import (
    LOG_ENTRIES,
    LONGEST_HOLD_SECONDS,
    Applied,
    Balance,
    Commit,
    Mark,
    Query,
    Record,
    Seen,
    Values,
)
from tests.state.accounts import COUNTER, DAY, HOUR, write

PICO = Decimal("1e-12")


def numbers(*span):
    return [b"%d" % n for n in range(*span)]


# Records


async def test_what_was_never_written_is_empty(account):
    values = await account.read("a", "b", counters=[COUNTER], charge_id="c", without_hold="h", with_logs=True)
    assert values == Values([None, None], [None, None], [Balance()], False)
    assert (await account.scan(), await account.outbox()) == ([], [])


async def test_any_bytes_come_back_through_another_server(account, connect, backend):
    data, key = bytes(range(256)), 'é "\\ %s ? {b}'
    await account.commit({key: write("é", data, parts={"7": data, "8": b""}, log=[data])}, history=data)
    assert await connect(**backend).record(key) == Record("é", data, {"7": data, "8": b""}, [data])
    assert await account.outbox() == [(data, True)]


async def test_a_commit_needs_the_version_that_it_has_seen(account):
    assert not await account.applies({"a": write("1")}, seen=[Seen("0")])
    assert await account.applies({"a": write("1")}, seen=[Seen()])
    for stale in ("", "0"):
        assert not await account.applies({"a": write("2")}, seen=[Seen(stale)])
    both = {"a": write("2"), "b": write("2")}
    assert not await account.applies(both, seen=[Seen("1"), Seen("1")])
    assert await account.applies(both, seen=[Seen("1"), Seen()])
    assert await account.applies({"a": write("3")})  # with no condition


async def test_a_commit_needs_the_mark_that_it_has_seen(account, clock):
    first = Mark(clock.now + HOUR + 0.123456, "halted")
    second = Mark.replacing(first, "resumed", clock.now)
    assert await account.applies({"a": write()}, seen=[Seen()], marks={"a": first})
    assert not await account.applies({"a": write()}, seen=[Seen("1")])
    assert await account.applies({"a": write()}, seen=[Seen("1", first.expires)], marks={"a": second})
    assert not await account.applies({"a": write()}, seen=[Seen("1", first.expires)])
    assert (await account.read("a")).marks == [second]


@pytest.mark.parametrize(
    "failing",
    [{"seen": [Seen("0")]}, {"seen": [Seen("1", 5)]}, {"at_most": ["4.99"]}, {"charge_id": "first"}],
    ids=["version", "mark", "at_most", "charge"],
)
async def test_a_rejected_commit_writes_nothing_and_returns_the_current_values(account, clock, failing):
    await account.commit(
        {"a": write(parts={"1": b"old"}, log=[b"1"]), "b": write()},
        additions=[account.addition(3), account.addition(1, "other/")],
        holds=[account.hold("old", 2)],
        charge_id="first",
        history=b"first",
    )

    def everything():
        return account.read("a", "b", "c", counters=[COUNTER, "other/"], charge_id="second", with_logs=True)

    before = await everything()
    rejected = await account.commit(
        {"a": write("2", log=[b"2"], replaces=True), "c": write()},
        cleared=["other/"],
        additions=[account.addition(1)],
        releases=["old"],
        holds=[account.hold("new", 7)],
        marks={"a": Mark(clock.now + HOUR, "halted")},
        dropped=["b"],
        history=b"second",
        **{"charge_id": "second"} | failing,
    )
    current = [Record("1", b"value", {"1": b"old"}), None]
    assert rejected == Values(current, [None, None], [Balance(3, 0, 2, 1)], "charge_id" in failing)
    assert await account.outbox() == [(b"first", True)]
    assert await everything() == before
    assert await account.in_database() == Balance(3, 0, 2, 1)


async def test_of_racing_commits_on_one_version_exactly_one_wins(connect, backend):
    servers = [connect(**backend) for _ in range(4)]
    won = await asyncio.gather(
        *(servers[n % 4].applies({"a": write(str(n))}, seen=[Seen()]) for n in range(60))
    )
    assert sum(won) == 1
    assert (await servers[0].record("a")).version == str(won.index(True))


async def test_parts_are_kept_until_they_are_dropped(account):
    await account.commit({"a": write(parts={"1": b"a", "2": b"b", "3": b"c"})})
    await account.commit({"a": write(parts={"3": b"new"}, dropped_parts=["1", "99"])})
    assert (await account.record("a")).parts == {"2": b"b", "3": b"new"}


async def test_a_log_keeps_its_newest_entries_and_is_read_only_on_request(account):
    await account.commit({"a": write(log=numbers(200)), "b": write(log=[b"0"])})
    assert (await account.record("a")).log == numbers(200 - LOG_ENTRIES, 200)
    await account.commit({"a": write(log=numbers(200, 203))})
    assert (await account.record("a")).log == numbers(203 - LOG_ENTRIES, 203)
    assert (await account.record("b")).log == [b"0"]
    assert (await account.read("a")).records == [Record("1", b"value")]


async def test_side_writes_apply_with_their_commit_whatever_the_records_hold(account):
    await account.commit({"old": write(), "b": write("1", log=[b"1"])})
    beside = {"b": write("2", log=[b"2"]), "c": write("3")}
    assert not await account.applies({"a": write()}, seen=[Seen("0")], side_writes=beside)
    assert await account.applies({"a": write()}, seen=[Seen()], side_writes=beside, dropped=["old"])
    assert sorted(await account.scan()) == ["a", "b", "c"]
    assert await account.record("b") == Record("2", b"value", log=[b"1", b"2"])


async def test_a_write_that_replaces_forgets_parts_and_log(account):
    await account.commit({"a": write(parts={"1": b"old"}, log=numbers(5))})
    await account.commit({"a": write("2", parts={"2": b"new"}, log=[b"9"], replaces=True)})
    assert await account.record("a") == Record("2", b"value", {"2": b"new"}, [b"9"])


async def test_a_record_keeps_the_balances_that_its_commit_left(account):
    writes = {"plain": write(), "receipt": write(keeps_balances=True)}
    change = {"additions": [account.addition("1.5", tokens=7)], "holds": [account.hold("h", "0.25")]}
    applied = await account.commit(writes, counters=[COUNTER, "other/"], **change)
    assert applied == Applied([Balance(Decimal("1.5"), 7, Decimal("0.25"), 1), Balance()])
    await account.charge(1)
    assert [(await account.record(key)).balances for key in writes] == [[], applied.balances]


async def test_a_dropped_record_leaves_nothing_and_its_key_can_be_used_again(account):
    await account.commit({"a": write(parts={"1": b"old"}, log=[b"1"]), "b": write()}, history=b"trip")
    await account.commit(dropped=["a", "unknown"])
    assert await account.scan() == ["b"]
    assert not await account.applies({"a": write("2")}, seen=[Seen("1")])
    assert await account.applies({"a": write("2")}, seen=[Seen()])
    assert await account.outbox() == [(b"trip", True)]
    assert await account.record("a") == Record("2", b"value")  # the sync has not dropped it again


async def test_a_scan_finds_every_record_with_its_prefix(account):
    keys = sorted(f"app:{n}" for n in range(1100))
    await account.commit({key: write(log=[b"1"]) for key in (*keys, "app-receipt:1", "apq:1", "ap")})
    assert await account.scan("app:") == keys


# Counters and holds


async def test_sums_are_exact_from_a_picodollar_to_the_largest_amount(account):
    dice = random.Random(1)
    amounts = [Decimal(text) for text in ("0.1", "0.2", "0.999999999999")] + [PICO, MAX_USD, MAX_USD - PICO]
    amounts += [Decimal(dice.randrange(10 ** dice.randrange(1, 22))).scaleb(-12) for _ in range(30)]
    total = 0
    for n, usd in enumerate(amounts, 1):
        total += usd
        change = {
            "additions": [account.addition(usd, tokens=10**12 + 1)],
            "holds": [account.hold(str(n), usd)],
        }
        assert (await account.commit(**change)).balances == [Balance(total, n * (10**12 + 1), total, n)]
    assert await account.in_database() == await account.balance()
    assert await account.applies(at_most=[2 * total])
    assert not await account.applies(at_most=[2 * total - PICO])
    held = total
    for n, usd in enumerate(amounts, 1):
        held -= usd
        assert (await account.commit(releases=[str(n)])).balances[0].held_usd == held


async def test_a_refund_takes_no_counter_below_zero(account):
    steps = [("2.25", "2.25"), ("-0.5", "1.75"), (-PICO, "1.749999999999"), (-2, 0), ("0.1", "0.1")]
    for usd, total in steps:
        assert await account.charge(usd) == Decimal(total)
    assert (await account.in_database()).usd == Decimal("0.1")


async def test_at_most_counts_what_is_spent_and_held_beforehand(account):
    assert not await account.applies(at_most=[-PICO])
    change = {"additions": [account.addition("0.6")], "holds": [account.hold("h", "0.7")]}
    assert await account.applies(at_most=[0], **change)
    assert await account.applies(at_most=["1.3"])
    for most in (Decimal("1.3") - PICO, 0):
        assert not await account.applies(at_most=[most])


async def test_every_counter_must_have_room(account):
    await account.commit(holds=[account.hold("h", 2, ["app", "ann"]), account.hold("i", 3, ["app", "bob"])])
    counters = [COUNTER, "app/month", "ann/day"]
    assert await account.applies(counters=counters, at_most=[5, 5, 2])
    assert await account.applies(counters=counters, at_most=[None, None, 2])
    for most in ([4, 5, 2], [5, 4, 2], [None, None, 1]):
        assert not await account.applies(counters=counters, at_most=most)


async def test_of_200_holds_at_once_with_room_for_50_exactly_50_are_granted(connect, backend):
    servers = [connect(**backend) for _ in range(4)]
    granted = await asyncio.gather(
        *(
            server.applies(at_most=["0.98"], holds=[server.hold(str(n), "0.02")], history=b"%d" % n)
            for n, server in enumerate(servers * 50)
        )
    )
    assert sum(granted) == 50
    assert await servers[0].balance() == await servers[1].in_database() == Balance(0, 0, 1, 50)
    stored = sorted(int(history) for history, _ in await servers[2].outbox())
    assert stored == [n for n in range(200) if granted[n]]


async def test_a_charge_counts_once_while_its_id_lives(connect, backend):
    servers = [connect(**backend) for _ in range(3)]
    results = await asyncio.gather(
        *(each.commit(additions=[each.addition(3)], charge_id="a", history=b"a") for each in servers * 4)
    )
    assert sum(isinstance(result, Applied) for result in results) == 1
    assert all(result.is_charged for result in results if isinstance(result, Values))
    account = servers[0]
    assert [(await account.read(charge_id=name)).is_charged for name in "ab"] == [True, False]
    assert await account.charge(2, charge_id="b") == (await account.in_database()).usd == 5
    assert await account.outbox() == [(b"a", True)]


async def test_settling_turns_a_hold_into_spend_once(account):
    await account.commit(holds=[account.hold("a", 4), account.hold("b", 2)])
    for _ in range(2):
        await account.commit(releases=["a"], additions=[account.addition(1)], charge_id="a")
        await account.commit(releases=["a", "unknown"])
        assert await account.balance() == await account.in_database() == Balance(1, 0, 2, 1)


async def test_a_repeated_hold_counts_once(account):
    for _ in range(2):
        await account.commit(holds=[account.hold("a", 4)])
    assert await account.balance() == await account.in_database() == Balance(0, 0, 4, 1)


async def test_the_hold_that_is_being_settled_can_be_left_out(account):
    await account.commit(holds=[account.hold("a", 4, ["app", "ann"]), account.hold("b", 2, ["app", "bob"])])
    values = await account.read(counters=[COUNTER, "ann/", "bob/"], without_hold="a")
    assert values.balances == [Balance(0, 0, 2, 1), Balance(), Balance(0, 0, 2, 1)]
    assert await account.balance(without_hold="unknown") == Balance(0, 0, 6, 2)
    assert not await account.applies(at_most=[2])
    assert await account.commit(at_most=[2], without_hold="a") == Applied([Balance(0, 0, 6, 2)])
    await account.commit(releases=["a"])
    assert await account.balance(without_hold="a") == Balance(0, 0, 2, 1)


async def test_a_hold_expires_and_is_not_released_twice(account, clock):
    await account.commit(holds=[account.hold("a", 4, seconds=500.25), account.hold("b", 2)])
    clock.now += 500
    assert await account.balance() == Balance(0, 0, 6, 2)
    clock.now += 0.25
    assert await account.balance() == Balance(0, 0, 2, 1)
    await account.commit(releases=["a"])
    assert await account.balance() == await account.in_database() == Balance(0, 0, 2, 1)


async def test_a_hold_from_a_clock_far_ahead_does_not_stay(account, clock):
    await account.commit(holds=[account.hold("a", 4, seconds=LONGEST_HOLD_SECONDS + 60)], counters=())
    assert await account.balance() == Balance()


async def test_a_cleared_counter_loses_its_scopes_holds_and_no_other_does(account):
    additions = [account.addition(1, name, 5) for name in (COUNTER, "session/")]
    await account.commit(additions=additions, holds=[account.hold("old", 5, ["app", "session"])])
    await account.commit(cleared=["session/"])
    assert await account.balance("session/") == await account.in_database("session/") == Balance()
    assert await account.balance() == Balance(1, 5, 5, 1)

    await account.commit(holds=[account.hold("new", 3, ["app", "session"])])
    assert await account.balance("session/", without_hold="old") == Balance(0, 0, 3, 1)
    await account.commit(releases=["old"])
    assert await account.balance("session/") == await account.in_database("session/") == Balance(0, 0, 3, 1)
    assert await account.balance() == Balance(1, 5, 3, 1)


# Time


async def test_a_counter_lives_until_its_latest_expiry_and_then_starts_afresh(account, clock):
    for seconds in (HOUR, 2 * HOUR, 60):
        await account.commit(additions=[account.addition(1, tokens=1, seconds=seconds)])
    clock.now += 2 * HOUR - 1
    assert await account.balance() == Balance(3, 3)
    clock.now += 1
    assert await account.balance() == Balance()
    assert await account.charge(2) == (await account.in_database()).usd == 2


async def test_an_expired_mark_is_none(account, clock):
    await account.commit(marks={"a": Mark(clock.now + 60, "halted")})
    clock.now += 60
    assert (await account.read("a")).marks == [None]
    assert await account.applies({"a": write()}, seen=[Seen()])


@pytest.fixture
def age(request, account, backend, clock):
    """Redis expires keys by its own clock, so their expiries are brought forward too."""

    def age(seconds):
        clock.now += seconds
        if "redis_url" in backend:
            node = account.holder(
                request.getfixturevalue("standalone" if "database_url" in backend else "cluster")
            )
            for key in account.keys_in(node):
                if (left := node.run("PTTL", key)) >= 0:
                    node.run("PEXPIRE", key, left - seconds * 1000)

    return age


async def test_a_record_expires_with_its_log_unless_it_is_written_again(account, age):
    await account.commit({key: write(parts={"1": b"run"}, log=[b"1"]) for key in "ab"}, history=b"trip")
    age(HOUR - 600)
    await account.commit({"b": write("2")})
    age(601)
    assert await account.record("a") is None
    assert await account.record("b") == Record("2", b"value", {"1": b"run"}, [b"1"])
    assert await account.applies({"a": write("3")}, seen=[Seen()])
    assert await account.record("a") == Record("3", b"value")
    assert await account.outbox() == [(b"trip", True)]


async def test_a_charges_id_expires(account, age):
    await account.charge(3, charge_id="a")
    age(HOUR - 600)
    assert await account.charge(3, charge_id="a") == 3
    age(601)
    assert await account.charge(3, charge_id="a") == (await account.in_database()).usd == 6


async def test_a_sweep_deletes_what_has_expired_and_nothing_else(account, age, clock):
    for name, seconds in (("short", 60), ("long", HOUR)):
        await account.commit(
            {name: write(seconds=seconds, log=[b"1"])},
            additions=[account.addition(1, f"{name}/", seconds=seconds)],
            holds=[account.hold(name, 2, [name], seconds)],
            marks={name: Mark(clock.now + seconds, name)},
            history=name.encode(),
        )
    await account.sync()
    age(61)
    await account.stores.sweep([account.number])
    clock.now -= 61  # so that whatever is still stored would be seen
    values = await account.read("short", "long", counters=["short/", "long/"], with_logs=True)
    assert values.records == [None, Record("1", b"value", log=[b"1"])]
    assert values.marks == [None, Mark(clock.now + HOUR, "long")]
    assert values.balances == [Balance(), Balance(1, 0, 2, 1)]
    assert await account.in_database("short/") == Balance()
    assert await account.outbox() == [(b"short", True), (b"long", True)]


# Accounts, the outbox and callers


async def test_accounts_share_nothing(account, new_number, clock):
    other = account.other(new_number())
    await account.commit(
        {"a": write()},
        additions=[account.addition(5)],
        holds=[account.hold("h", 1)],
        marks={"a": Mark(clock.now + HOUR, "halted")},
        charge_id="c",
        history=b"first",
    )
    assert await other.read("a", counters=[COUNTER], charge_id="c") == Values([None], [None], [Balance()])
    assert await other.scan() == []
    await other.commit(cleared=[COUNTER], releases=["h"], dropped=["a"], charge_id="c", history=b"second")
    assert [await each.outbox() for each in (account, other)] == [[(b"first", True)], [(b"second", True)]]
    assert (await account.balance(), await account.scan()) == (Balance(5, 0, 1, 1), ["a"])


async def test_history_waits_in_order_until_it_is_acknowledged(account):
    sql = account.stores.sql
    for history in numbers(3):
        await account.commit(history=history)
    assert await account.outbox() == await account.outbox() == [(history, True) for history in numbers(3)]
    rows = await sql.pending(100, account.number)
    await sql.acknowledge(rows)
    await account.commit(history=b"new")
    await account.sync()
    await sql.acknowledge(rows)  # by a server that is late
    assert await account.outbox() == [(b"new", True)]


async def test_a_cancelled_call_leaves_the_others_their_own_answers(account, clock):
    keys = [str(n) for n in range(20)]
    await account.commit({key: write(key) for key in keys})
    route = await account.stores.route(account.number)
    reads = [asyncio.ensure_future(route.read(Query(clock.now, [key]))) for key in keys]
    commit = asyncio.ensure_future(route.commit(Commit(Query(clock.now, ["a"]), writes=[write()])))
    await asyncio.sleep(0)
    for task in (commit, *reads[::2]):
        task.cancel()
    assert [(await read).records[0].version for read in reads[1::2]] == keys[1::2]
    assert await account.charge(1) == 1


async def test_the_copies_for_a_database_outage_are_replaced_and_outlast_a_sweep(account, clock):
    copies, name = account.stores.copies, f"copy-{account.number}"
    assert await copies.get(name) is None
    for value in (b"old", b"new"):
        await copies.put({name: value})
    clock.now += DAY
    await account.stores.sweep([])
    assert await copies.get(name) == b"new"
