"""Sessions, events and marks: the same on SQLite, Redis and Redis Cluster."""

import asyncio
import json

import pytest

from runguard.engine.session import SESSION_IDLE_SECONDS
from runguard.store.state.base import (
    IDEMPOTENCY_SECONDS,
    TIMELINE_ENTRIES,
    Claim,
    IdempotencyConflictError,
    Snapshot,
    scoped_key,
)
from tests.store.steps import APP, KEY, KEYS, change, count, take_one

CLAIM = Claim(scoped_key(APP, "idempotency key"), "body", "a1")
OTHER_BODY = Claim(CLAIM.key, "other", "b2")
LARGEST_RUN = 2**64 - 1


def numbers(*span):
    return [b"%d" % n for n in range(*span)]


async def test_an_unknown_session_is_empty(store):
    assert await store.sessions.load(KEY, 7) == Snapshot(b"", None, {7: None})
    assert await store.sessions.timeline(KEY) == []
    assert await store.sessions.delete(KEY) is False


async def test_any_bytes_come_back_through_another_connection(store, backend, closing):
    data = bytes(range(256))
    assert await store.sessions.commit(KEY, change(version=data, head=data, runs={LARGEST_RUN: data})) is True
    assert await closing(backend.open()).sessions.load(KEY, LARGEST_RUN) == Snapshot(
        data, data, {LARGEST_RUN: data}
    )


async def test_a_commit_on_a_stale_version_writes_nothing(store):
    await store.sessions.commit(KEY, change(runs={1: b"run"}, entries=[b"1"]))
    everything = {"entries": [b"2"], "events": [b"trip"], "claim": CLAIM, "receipt": b"answer"}
    for stale in (b"", b"0"):
        loser = change(stale, b"2", b"other", {1: b"other"}, fresh=True, **everything)
        assert await store.sessions.commit(KEY, loser) is False
    assert await store.sessions.load(KEY, 1) == Snapshot(b"1", b"head", {1: b"run"})
    assert await store.sessions.timeline(KEY) == [b"1"]
    assert await store.trips.oldest(256) == []
    assert await store.sessions.commit(KEY, change(b"1", b"2", claim=CLAIM)) is True  # no receipt was left


async def test_a_commit_does_not_bring_back_a_deleted_session(store):
    await store.sessions.commit(KEY, change(runs={1: b"run"}, entries=[b"1"]))
    assert await store.sessions.delete(KEY) is True
    assert await store.sessions.commit(KEY, change(b"1", b"2")) is False
    assert await store.sessions.commit(KEY, change()) is True
    assert (await store.sessions.load(KEY, 1)).runs == {1: None}
    assert await store.sessions.timeline(KEY) == []


async def test_runs_are_kept_until_they_are_dropped(store):
    await store.sessions.commit(KEY, change(runs={1: b"a", 2: b"b", 3: b"c"}))
    await store.sessions.commit(KEY, change(b"1", b"2", runs={3: b"new"}, dropped_runs=[1, 99]))
    assert [(await store.sessions.load(KEY, run)).runs[run] for run in (1, 2, 3)] == [None, b"b", b"new"]


async def test_a_fresh_commit_forgets_runs_and_timeline(store):
    await store.sessions.commit(KEY, change(runs={1: b"old"}, entries=numbers(5)))
    await store.sessions.commit(KEY, change(b"1", b"2", entries=[b"9"], fresh=True))
    assert await store.sessions.load(KEY, 1) == Snapshot(b"2", b"head", {1: None})
    assert await store.sessions.timeline(KEY) == [b"9"]


async def test_the_timeline_keeps_its_newest_entries(store):
    await store.sessions.commit(KEYS[0], change(entries=[b"0"]))
    await store.sessions.commit(KEY, change(entries=numbers(200)))
    assert await store.sessions.timeline(KEY) == numbers(200 - TIMELINE_ENTRIES, 200)
    await store.sessions.commit(KEY, change(b"1", b"2", entries=numbers(200, 203)))
    assert await store.sessions.timeline(KEY) == numbers(203 - TIMELINE_ENTRIES, 203)
    assert await store.sessions.timeline(KEYS[0]) == [b"0"]


async def test_an_event_keeps_the_timeline_up_to_its_own_step(store):
    await store.sessions.commit(KEY, change(entries=[b"1"]))
    await store.sessions.commit(KEY, change(b"1", b"2", entries=[b"2"], events=[b"first", b"second"]))
    await store.sessions.commit(KEY, change(b"2", b"3", entries=[b"3"]))
    await store.sessions.delete(KEY)
    queued = [(item.event, json.loads(item.timeline)) for item in await store.trips.oldest(256)]
    assert queued == [(b"first", [1, 2]), (b"second", [1, 2])]


async def test_events_stay_queued_until_dequeued(store):
    await store.trips.add(KEY, [b"first", b"second"], numbers(200))
    first, second = await store.trips.oldest(256)
    assert json.loads(first.timeline) == list(range(200 - TIMELINE_ENTRIES, 200))
    assert await store.trips.oldest(256) == [first, second]
    await store.trips.remove([first])
    assert await store.trips.oldest(256) == [second]


async def test_a_late_second_dequeue_takes_no_newer_event(store):
    await store.trips.add(KEY, [b"old"], [])
    seen = await store.trips.oldest(256)
    await store.trips.remove(seen)
    await store.trips.add(KEY, [b"new"], [])
    await store.trips.remove(seen)
    assert [item.event for item in await store.trips.oldest(256)] == [b"new"]


async def test_draining_finds_the_events_of_every_shard_once(store):
    await asyncio.gather(*(store.sessions.commit(key, change(events=[key.encode()])) for key in KEYS))
    drained = []
    while batch := await store.trips.oldest(128):
        assert len(batch) <= 128
        drained += [item.event.decode() for item in batch]
        await store.trips.remove(batch)
    assert sorted(drained) == sorted(KEYS)


async def test_a_receipt_answers_a_repeat_in_place_of_its_commit(store):
    assert await store.sessions.commit(KEY, change(claim=CLAIM, receipt=b"first")) is True
    for expected in (b"", b"1"):
        repeat = change(expected, b"2", events=[b"trip"], claim=CLAIM, receipt=b"second")
        assert await store.sessions.commit(KEY, repeat) == b"first"
    assert (await store.sessions.load(KEY, 0)).version == b"1"
    assert await store.trips.oldest(256) == []


async def test_one_of_many_claims_wins(store, backend, closing):
    stores = [store, closing(backend.open())]
    changes = [change(claim=Claim(CLAIM.key, "body", f"{n:x}"), receipt=b"%d" % n) for n in range(20)]
    answers = await asyncio.gather(*(stores[n % 2].sessions.commit(KEY, changes[n]) for n in range(20)))
    assert answers.count(b"%d" % answers.index(True)) == 19


async def test_a_claimed_key_refuses_another_body(store):
    await store.sessions.commit(KEY, change(claim=CLAIM, receipt=b"answer"))
    with pytest.raises(IdempotencyConflictError):
        await store.sessions.commit(KEY, change(b"1", b"2", claim=OTHER_BODY, events=[b"trip"]))
    assert (await store.sessions.load(KEY, 0)).version == b"1"
    assert await store.trips.oldest(256) == []


async def test_a_race_admits_exactly_as_many_as_there_is_room_for(backend, closing):
    stores = [closing(backend.open()) for _ in range(4)]
    admitted = await asyncio.gather(*(take_one(stores[n % 4], limit=25) for n in range(100)))
    assert sum(admitted) == await count(stores[0]) == 25


async def test_a_session_expires_only_when_idle(store, backend):
    for key in KEYS[:2]:
        await store.sessions.commit(key, change(runs={1: b"run"}, entries=[b"1"], events=[b"trip"]))
    backend.age(SESSION_IDLE_SECONDS - 600)
    await store.sweep()
    assert await store.sessions.commit(KEYS[1], change(b"1", b"2", entries=[b"2"])) is True
    backend.age(601)
    await store.sweep()
    assert await store.sessions.load(KEYS[0], 1) == Snapshot(b"", None, {1: None})
    assert await store.sessions.timeline(KEYS[0]) == []
    assert await store.sessions.load(KEYS[1], 1) == Snapshot(b"2", b"head", {1: b"run"})
    assert await store.sessions.timeline(KEYS[1]) == [b"1", b"2"]
    assert len(await store.trips.oldest(256)) == 2


async def test_claims_and_receipts_expire(store, backend):
    await store.sessions.commit(KEY, change(claim=CLAIM, receipt=b"answer"))
    backend.age(IDEMPOTENCY_SECONDS - 300)
    assert await store.sessions.commit(KEY, change(b"1", b"2", claim=CLAIM)) == b"answer"
    backend.age(301)
    assert await store.sessions.commit(KEY, change(b"1", b"2", claim=OTHER_BODY)) is True


async def test_the_copy_of_the_keys_is_replaced_and_never_expires(store, backend):
    assert (await store.key_copy.revision(), await store.key_copy.load()) == (None, None)
    await store.key_copy.save("1", b"old")
    await store.key_copy.save("2", b"new")
    backend.age(10**8)
    await store.sweep()
    assert (await store.key_copy.revision(), await store.key_copy.load()) == ("2", b"new")


async def test_a_cancelled_call_leaves_the_others_their_own_answers(store):
    await asyncio.gather(*(store.sessions.commit(key, change(head=key.encode())) for key in KEYS[:20]))
    loads = [asyncio.ensure_future(store.sessions.load(key, 0)) for key in KEYS[:20]]
    write = asyncio.ensure_future(store.sessions.commit(KEY, change()))
    await asyncio.sleep(0)
    for task in (write, *loads[::2]):
        task.cancel()
    assert [(await load).head.decode() for load in loads[1::2]] == KEYS[1:20:2]
    assert await take_one(store, KEYS[20])
