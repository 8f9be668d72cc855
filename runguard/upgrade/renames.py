"""Gives stand-ins to the credentials that old live state has as ids and names.

Its keys are hashes. So the migrations note each hash that changes, and queued runs, spend and trips tell the rest.
"""

import contextlib
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Column, Connection, MetaData, Table, Text, select

from runguard.common.ids import scoped_key
from runguard.common.masking.stand_ins import with_stand_ins
from runguard.db.database import upsert
from runguard.engine.session import Run, Session, run_key
from runguard.guard.history_rows import RunSummary, SpendRow
from runguard.history.spend.storage import wait_for_other_writers
from runguard.state.base import pack
from runguard.upgrade.old import Batch
from runguard.upgrade.old_secrets import masked

# It exists only from a migration that has renamed something until the live state is converted.
_noted = Table(
    "state_old_hashes", MetaData(), Column("old", Text, primary_key=True), Column("new", Text, nullable=False)
)


class Renames:
    """The hashes of sessions' and customers' ids, each with the hash of its stand-in."""

    def __init__(self, hashes: Iterable[tuple[str, str]] = ()) -> None:
        self._hashes = dict(hashes)

    @classmethod
    def stored(cls, connection: Connection) -> "Renames":
        wait_for_other_writers(connection)  # one of which may be dropping the table
        if not connection.dialect.has_table(connection, _noted.name):
            return cls()
        return cls((row.old, row.new) for row in connection.execute(select(_noted)))

    def store(self, connection: Connection) -> None:
        if self._hashes:
            _noted.create(connection, checkfirst=True)
            rows = [{"old": old, "new": new} for old, new in self._hashes.items()]
            connection.execute(upsert(connection, _noted).on_conflict_do_nothing(), rows)

    @staticmethod
    def drop(connection: Connection) -> None:
        _noted.drop(connection, checkfirst=True)

    def learn(self, old_id: str) -> str:
        """Returns the id as it is kept today."""
        if (new_id := with_stand_ins(old_id)) != old_id:
            self._hashes[_hash(old_id)] = _hash(new_id)
        return new_id

    def key(self, old_key: str) -> str:
        """Of a session, or of a customer's book."""
        app_uid, _, name = old_key.partition(":")
        return f"{app_uid}:{self._hashes[name]}" if name in self._hashes else old_key

    def batch(self, batch: Batch) -> Batch:
        sums = [each._replace(row=self._spend(each.row)) for each in batch.sums]
        return batch._replace(sums=sums, runs=[self._summary(run) for run in batch.runs])

    def _spend(self, row: SpendRow) -> SpendRow:
        return replace(row, customer_id=self.learn(row.customer_id), model=with_stand_ins(row.model))

    def _summary(self, run: RunSummary) -> RunSummary:
        names = _masked_fields(run, "run_id", "customer_id", "model", "flow", "last_tool")
        return replace(run, session_id=self.learn(run.session_id), **names)


def rename_in_session(session: Session, runs: dict[int, Run]) -> dict[int, Run]:
    """Edits them in place. Returns the runs by their new keys, which are digests of their ids."""
    session.customer_id = masked(session.customer_id, "customer_id")
    keys = {}
    for key, run in runs.items():
        if (run_id := masked(run.id, "run_id")) != run.id:
            run.id, keys[key] = run_id, run_key(run_id)
        for name, value in _masked_fields(run, "model", "flow", "last_tool").items():
            setattr(run, name, value)
        run.waiting = [replace(call, **_masked_fields(call, "tool", "worker")) for call in run.waiting]
        if run.halt is not None:
            run.halt.detail = masked(run.halt.detail, "detail")
    for packed in (session.memos, session.states, *(run.states for run in runs.values())):
        packed.update({name: _renamed_in_packed(value) for name, value in packed.items()})
    session.runs = [keys.get(key, key) for key in session.runs]
    session.halted = sorted(keys.get(key, key) for key in session.halted)
    return {keys.get(key, key): run for key, run in runs.items()}


def _masked_fields(struct: msgspec.Struct, *names: str) -> dict[str, Any]:
    return {name: masked(getattr(struct, name), name) for name in names}


def _renamed_in_packed(stored: bytes) -> bytes:
    """What a check or a door has kept. Anything but MessagePack stays as it is."""
    with contextlib.suppress(msgspec.DecodeError, UnicodeError):
        value = msgspec.msgpack.decode(stored)
        if (renamed := _renamed(value)) != value:
            return pack(renamed)
    return stored


def _renamed(value: Any) -> Any:
    if isinstance(value, dict):
        return {_renamed(name): _renamed(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_renamed(item) for item in value]
    if isinstance(value, bytes):
        return _renamed_in_packed(value)
    return with_stand_ins(value) if isinstance(value, str) else value


def _hash(name: str) -> str:
    return scoped_key("", name).removeprefix(":")
