"""The requests of each app that were turned away unchecked, counted by their cause."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, delete, insert, select, update

from runguard.accounts.tables import rejections
from runguard.common.tally import Tally
from runguard.common.times import utc

CAUSES_KEPT = 20  # for each app and code, so that a flood of one kind leaves the others alone
REVOKED_KEY, EXPIRED_KEY = DEAD_KEYS = "revoked_key", "expired_key"
_VARYING_PARTS = re.compile(r"""(?<=: ).*(?= is a template)|"[^"]*"|(?<!\w)'[^']*'|\(.*\)|\d+""", re.S)


class Rejection(Struct, frozen=True):
    """The latest request with some cause, and a tally of them all."""

    path: str
    status: int
    code: str
    detail: str
    tally: Tally

    @property
    def at(self) -> datetime:
        return utc(self.tally.last_at)

    @property
    def cause(self) -> tuple[str, ...]:
        """The same for rejections that differ only in a quoted value or a position."""
        if self.code in DEAD_KEYS:
            return self.code, self.detail
        return self.code, self.path, _VARYING_PARTS.sub("", self.detail)

    def plus(self, other: "Rejection | None") -> "Rejection":
        if other is None:
            return self
        latest = self if self.tally.last_at >= other.tally.last_at else other
        return replace(latest, tally=self.tally.plus(other.tally))


def save_rejections(connection: Connection, app_uid: str, rejected: Iterable[Rejection]) -> None:
    stored = {item.cause: (row_id, item) for row_id, item in _rows(connection, app_uid)}
    for item in rejected:
        row_id, before = stored.get(item.cause, (None, None))
        total = item.plus(before)
        row = {
            "at": total.at,
            "path": total.path,
            "status": total.status,
            "code": total.code,
            "detail": total.detail,
            "longest_pause": total.tally.longest_pause,
        }
        if row_id is None:
            connection.execute(insert(rejections).values(**row, app_uid=app_uid, times=item.tally.times))
        else:
            times = rejections.c.times + item.tally.times  # another server may be adding its own
            connection.execute(update(rejections).where(rejections.c.id == row_id).values(**row, times=times))
    _forget_oldest(connection, app_uid)


def list_rejections(connection: Connection, app_uid: str) -> list[Rejection]:
    """Newest first. A cause may have several rows, as when two servers store it at once."""
    by_cause: dict[tuple[str, ...], Rejection] = {}
    for _, item in _rows(connection, app_uid):
        by_cause[item.cause] = item.plus(by_cause.pop(item.cause, None))
    return [*reversed(by_cause.values())]


def _forget_oldest(connection: Connection, app_uid: str) -> None:
    counted: Counter[str] = Counter()
    is_kept: dict[tuple[str, ...], bool] = {}
    for row_id, item in reversed(_rows(connection, app_uid)):
        if item.cause not in is_kept:
            counted[item.code] += 1
            is_kept[item.cause] = counted[item.code] <= CAUSES_KEPT
        if not is_kept[item.cause]:
            connection.execute(delete(rejections).where(rejections.c.id == row_id))


def _rows(connection: Connection, app_uid: str) -> list[tuple[int, Rejection]]:
    """With their ids, oldest first."""
    own = select(rejections).where(rejections.c.app_uid == app_uid)
    found = []
    for row in connection.execute(own.order_by(rejections.c.at, rejections.c.id)):
        tally = Tally(row.at.timestamp(), row.times, row.longest_pause)
        found.append((row.id, Rejection(row.path, row.status, row.code, row.detail, tally)))
    return found
