"""Finds a page of runs. Each app and state is read from its own stretch of an index, and the parts are merged."""

import heapq
from collections.abc import Collection, Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field, FiniteFloat
from sqlalchemy import ColumnElement, Connection, Row, Select, select

from runguard.common.times import utc
from runguard.db.paging import Page, Paging, cut_page
from runguard.db.tables import indexed_name
from runguard.engine.refusals import STOPPED
from runguard.history.runs.peaks import is_recent, passes_any, read_thresholds
from runguard.history.runs.tables import ENDED, HALTED, RETENTION, STATES, runs

_SHOWN = (
    *("id", "session_id", "run_id", "customer_id", "state", "halted_by", "has_tripped"),
    *("calls", "cost_usd", "model", "flow", "last_tool", "peaks", "observed"),
)


def _valid_thresholds(text: str) -> str:
    read_thresholds(text)
    return text


class RunFilter(Paging):
    sort_key = tuple[FiniteFloat, str]

    state: Literal["live", "ended", "halted"] | None = None
    app_id: str | None = None
    customer_id: Annotated[str, AfterValidator(indexed_name)] | None = None
    session_id: Annotated[str, AfterValidator(indexed_name)] | None = None
    peaks: Annotated[str, AfterValidator(_valid_thresholds)] | None = Field(
        None,
        description="The last 7 days' runs that meet any of these conditions: `budget.calls>100,budget.spent_usd>=2`.",
    )
    sort: Literal["newest", "cost"] = "newest"


class ListedApp(NamedTuple):
    uid: str
    app_id: str
    is_stopped: bool = False
    stopped_sessions: Collection[str] = ()


class _Part(NamedTuple):
    stored_state: str
    is_stopped: bool
    conditions: Sequence[ColumnElement[bool]] = ()
    has_few: bool = False

    @property
    def state(self) -> str:
        return HALTED if self.is_stopped else self.stored_state


def find_runs(
    connection: Connection, apps: Sequence[ListedApp], wanted: RunFilter, now: float
) -> Page[dict[str, Any]]:
    """Call `end_idle_runs` first."""
    is_narrow = wanted.session_id is not None or wanted.customer_id is not None
    # SQLite has no statistics. Unless told to sort a few runs, it would walk all of an app's in their order.
    is_sqlite = connection.dialect.name == "sqlite"
    queries = {few: _matching(wanted, now, is_sqlite and (few or is_narrow)) for few in (False, True)}
    candidates = (
        (row, app, part)
        for app in apps
        for part in _parts(app)
        if wanted.state in (None, part.state)
        for row in connection.execute(
            queries[part.has_few].where(
                runs.c.app_uid == app.uid, runs.c.state == part.stored_state, *part.conditions
            )
        )
    )
    found = heapq.nlargest(wanted.limit + 1, candidates, key=_sort_key)
    page, cursor = cut_page(found, wanted.limit, _sort_key)
    return [_shown(*run) for run in page], cursor


def get_run(
    connection: Connection, app_uids: Collection[str], row_id: str, now: float
) -> dict[str, Any] | None:
    """As it is stored, so its state knows nothing of stops."""
    is_kept = runs.c.last_at >= now - RETENTION.total_seconds()
    query = select(runs).where(runs.c.id == indexed_name(row_id), runs.c.app_uid.in_(app_uids), is_kept)
    row = connection.execute(query).first()
    return None if row is None else row._asdict()


def _sort_key(found: tuple[Row[Any], ListedApp, _Part]) -> tuple[float, str]:
    return found[0].position, found[0].id


def _matching(wanted: RunFilter, now: float, must_sort: bool) -> Select[Any]:
    order: ColumnElement[float] = runs.c.cost_order if wanted.sort == "cost" else runs.c.started_at
    order = order + 0 if must_sort else order
    query = select(runs, order.label("position"))
    for name in ("customer_id", "session_id"):
        if (value := getattr(wanted, name)) is not None:
            query = query.where(runs.c[name] == value)
    if wanted.peaks is not None:
        query = query.where(is_recent(now), passes_any(read_thresholds(wanted.peaks)))
    else:
        # The sum keeps planners from choosing the index of activity, which does not give the order.
        query = query.where(runs.c.last_at + RETENTION.total_seconds() >= now)
    return wanted.narrow(query, order, runs.c.id)


def _parts(app: ListedApp) -> Iterator[_Part]:
    """A stop halts every run of its session, or the live runs of its app. It cannot reach an observed run."""
    for state in STATES:
        if app.is_stopped and state != ENDED:
            yield _Part(state, True, [~runs.c.observed])
            yield _Part(state, False, [runs.c.observed])
        elif app.stopped_sessions:
            is_stopped = runs.c.session_id.in_(sorted(app.stopped_sessions)) & ~runs.c.observed
            yield _Part(state, True, [is_stopped], has_few=True)
            yield _Part(state, False, [~is_stopped])
        else:
            yield _Part(state, False)


def _shown(row: Row[Any], app: ListedApp, part: _Part) -> dict[str, Any]:
    return {
        "app_id": app.app_id,
        **{name: getattr(row, name) for name in _SHOWN},
        "state": part.state,
        "halted_by": STOPPED if part.is_stopped else row.halted_by,
        "started_at": utc(row.started_at),
        "last_at": utc(row.last_at),
    }
