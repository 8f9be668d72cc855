"""The records in which an app's streaks of repeated runs are kept. There is one for each slot that is in use.

A decision assumes that a record is as this server last saw it, or absent, and its commit checks that. If it is
rejected, it decides on the records that come back and writes over whatever is there by then. So a busy task may lose
a count, and never holds up a request.
"""

import contextlib
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from math import ceil

import msgspec
from msgspec.structs import replace

from runguard.accounts.key_cache import App
from runguard.checks.spiral.repeats.streaks import SLOTS, Streak, worth_keeping
from runguard.common.ids import new_id
from runguard.state.base import Commit, Query, Record, Seen, Values, Write, pack
from runguard.state.cache import Cache
from runguard.state.failover import Stores
from runguard.wire import digest

_EMPTY_SECONDS = 5
_READ_AT_A_TIME = 100

_unpack = msgspec.msgpack.Decoder(list[Streak]).decode


def tasks_of(app_uid: str) -> str:
    """How the keys of an app's task records begin."""
    return f"{app_uid}-task"


def key_of(app_uid: str, slot: int) -> str:
    return f"{tasks_of(app_uid)}:{slot:04x}"


def mark_of(name: str | None) -> int:
    """Of a session's key or a customer's id."""
    return 0 if name is None else digest(name)


def streaks_in(record: Record | None) -> list[Streak]:
    with contextlib.suppress(msgspec.DecodeError, UnicodeError):
        return _unpack(record.value) if record else []
    return []


class TaskView:
    """One request's view of its app's tasks."""

    __slots__ = (
        "_app_uid",
        "_assumed",
        "_cache",
        "_edited",
        "_found",
        "_now",
        "_open",
        "customer",
        "session",
    )

    def __init__(self, app_uid: str, session_key: str, cache: Cache) -> None:
        self.session, self.customer = mark_of(session_key), 0
        self._app_uid, self._cache = app_uid, cache
        self._found: dict[str, Record | None] = {}  # from a rejected commit

    def begin(self, customer_id: str | None, now: float) -> None:
        """Before each attempt to decide."""
        self.customer, self._now = mark_of(customer_id), now
        self._assumed: dict[str, Seen] = {}
        self._open: dict[int, list[Streak]] = {}
        self._edited: set[int] = set()

    def read(self, slot: int) -> list[Streak]:
        if slot not in self._open:
            key = key_of(self._app_uid, slot)
            if key in self._found:
                record = self._found[key]
            else:
                record = self._cache.task(key, self._now)
                self._assumed[key] = Seen.of(record, None)
            self._open[slot] = streaks_in(record)
        return self._open[slot]

    def edit(self, slot: int) -> list[Streak]:
        self._edited.add(slot)
        return self.read(slot)

    def add_to(self, commit: Commit) -> None:
        if self._assumed:
            commit.query = replace(commit.query, keys=[*commit.query.keys, *self._assumed])
            commit.seen = [*commit.seen, *self._assumed.values()]
        if self._edited:
            writes = {
                key_of(self._app_uid, slot): _write(self._open[slot], self._now) for slot in self._edited
            }
            commit.side_writes = {**commit.side_writes, **writes}

    def applied(self, commit: Commit) -> None:
        for slot in self._edited:
            write = commit.side_writes[key := key_of(self._app_uid, slot)]
            self._cache.keep_task(key, Record(write.version, write.value), self._now + write.seconds)

    def rejected(self, values: Values) -> Values:
        """Returns the values of the request's own query."""
        if not (count := len(self._assumed)):
            return values
        for key, record in zip(self._assumed, values.records[-count:], strict=True):
            self._found[key] = record
            self._cache.keep_task(key, record, self._now + _seconds(streaks_in(record), self._now))
        return replace(values, records=values.records[:-count], marks=values.marks[:-count])


class ObservedTasks(TaskView):
    """For many sessions' spans at once. Their streaks have slots of their own, and so refuse no other door."""

    __slots__ = ()

    def __init__(self, app_uid: str, cache: Cache) -> None:
        super().__init__(app_uid, "", cache)

    def turn_to(self, session_key: str, customer_id: str | None) -> None:
        self.session, self.customer = mark_of(session_key), mark_of(customer_id)

    def read(self, slot: int) -> list[Streak]:
        return super().read(slot | SLOTS)

    def edit(self, slot: int) -> list[Streak]:
        return super().edit(slot | SLOTS)


async def forget_streaks(
    stores: Stores,
    app: App,
    is_chosen: Callable[[Streak], bool],
    now: float,
    slots: Collection[int] | None = None,
) -> bool:
    """In these slots, or else in all. Returns whether there were any."""
    were_any = False
    async for keys in _keys(stores, app, slots):
        records = (await stores.read(app.account_id, Query(now, keys))).records
        writes = {}
        for key, streaks in zip(keys, map(streaks_in, records), strict=True):
            if any(map(is_chosen, streaks)):
                writes[key] = _write([streak for streak in streaks if not is_chosen(streak)], now)
        if writes:
            await stores.commit(app.account_id, Commit(Query(now), side_writes=writes))
            were_any = True
    return were_any


async def _keys(stores: Stores, app: App, slots: Collection[int] | None) -> AsyncIterator[Sequence[str]]:
    if slots is None:
        async for keys in stores.usual.scan(app.account_id, tasks_of(app.uid)):
            for start in range(0, len(keys), _READ_AT_A_TIME):
                yield keys[start : start + _READ_AT_A_TIME]
    elif slots:
        yield [key_of(app.uid, slot) for slot in slots]


def _write(streaks: list[Streak], now: float) -> Write:
    kept = worth_keeping(streaks, now)
    return Write(new_id(), pack(kept), _seconds(kept, now))


def _seconds(streaks: list[Streak], now: float) -> int:
    return max([_EMPTY_SECONDS, *(ceil(streak.expires - now) for streak in streaks)])
