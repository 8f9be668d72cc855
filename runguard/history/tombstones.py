"""A tombstone says, by a hash, that something was erased and when.

It stops what was already under way from being stored afterwards. What begins later is new, and is kept.
"""

import zlib
from collections.abc import Collection, Sequence

from sqlalchemy import Column, Connection, Double, Table, Text, delete, func, select

from runguard.db.database import upsert
from runguard.db.tables import metadata
from runguard.guard.tombstone_names import KEPT_SECONDS, covering, of_app

_LOCK_CLASS = 0x52474572  # "RGEr"


tombstones = Table(
    "tombstones",
    metadata,
    Column("name", Text, primary_key=True),
    Column("at", Double, nullable=False),  # epoch seconds
)


def place(connection: Connection, app_uid: str, names: Collection[str], now: float) -> None:
    wait_for_trip_writers(connection, app_uid)
    statement = upsert(connection, tombstones).on_conflict_do_update(
        index_elements=["name"], set_={"at": now}
    )
    connection.execute(statement, [{"name": name, "at": now} for name in sorted(names)])


def stands(connection: Connection, name: str) -> bool:
    return connection.scalar(select(tombstones.c.at).where(tombstones.c.name == name)) is not None


class Tombstones:
    """Those that may cover steps made at these times. None is placed in these apps until the transaction ends."""

    def __init__(self, connection: Connection, app_uids: Collection[str], times: Sequence[float]) -> None:
        if connection.dialect.name == "postgresql":
            for lock in sorted(set(map(_lock_of, app_uids))):
                connection.execute(select(func.pg_advisory_xact_lock_shared(_LOCK_CLASS, lock)))
        is_relevant = (tombstones.c.at >= min(times, default=0)) | tombstones.c.name.in_(
            [*map(of_app, app_uids)]
        )
        self._placed = {row.name: row.at for row in connection.execute(select(tombstones).where(is_relevant))}

    def covers(self, app_uid: str, session_id: str | None, customer_id: str | None, at: float) -> bool:
        if not (placed := self._placed):
            return False
        app, session, *customer = covering(app_uid, session_id or "", customer_id)
        others = customer if session_id is None else [session, *customer]
        return app in placed or any(name in placed and at <= placed[name] for name in others)


def wait_for_trip_writers(connection: Connection, app_uid: str) -> None:
    """Until the transaction ends, no server stores a trip of this app."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_LOCK_CLASS, _lock_of(app_uid))))


def prune_tombstones(connection: Connection, now: float) -> None:
    connection.execute(delete(tombstones).where(tombstones.c.at < now - KEPT_SECONDS))


def _lock_of(app_uid: str) -> int:
    return zlib.crc32(app_uid.encode()) >> 1
