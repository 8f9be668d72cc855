"""Rows of runs whose halt has ended with no further step, which would have rewritten them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, select, tuple_, update

from runguard.db.tables import indexed_name
from runguard.engine.session import SESSION_IDLE_SECONDS
from runguard.history.runs.storage import wait_for_other_writers
from runguard.history.runs.tables import HALTED, LIVE, runs

_MOST_LOOKED_AT = 200


class HaltedRun(NamedTuple):
    id: str
    app_uid: str
    session_id: str
    last_at: float


def lately_halted(connection: Connection, app_uids: Collection[str], now: float) -> list[HaltedRun]:
    """The latest of those whose session is sure to be live."""
    query = select(*runs.c[HaltedRun._fields]).where(
        runs.c.state == HALTED, runs.c.last_at > now - SESSION_IDLE_SECONDS, runs.c.app_uid.in_(app_uids)
    )
    rows = connection.execute(query.order_by(runs.c.last_at.desc()).limit(_MOST_LOOKED_AT))
    return [HaltedRun(*row) for row in rows]


def release_runs(connection: Connection, lifted: Sequence[HaltedRun]) -> None:
    """Unless they have taken a step since they were read."""
    _release(connection, tuple_(runs.c.id, runs.c.last_at).in_([(run.id, run.last_at) for run in lifted]))


def release_session(connection: Connection, app_uid: str, session_id: str, before: float) -> int:
    """Returns how many of its runs were halted."""
    of_session = runs.c.app_uid == app_uid, runs.c.session_id == indexed_name(session_id)
    return _release(connection, *of_session, runs.c.last_at <= before)


def _release(connection: Connection, *conditions: ColumnElement[bool]) -> int:
    wait_for_other_writers(connection)
    halted = update(runs).where(runs.c.state == HALTED, *conditions)
    return connection.execute(halted.values(state=LIVE, halted_by=None)).rowcount
