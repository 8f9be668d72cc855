"""The history of trips: search, filters, paging and exports."""

from collections.abc import AsyncIterator, Callable
from datetime import datetime, time, timedelta
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response, StreamingResponse

from runguard.checks import installed_checks
from runguard.common.bodies.lenient_json import encode_json
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, attachment
from runguard.dashboard.spend.periods import day_in
from runguard.dashboard.trips.replay_export import replay_command
from runguard.history.trips.events import MOST_COUNTED, EventFilter, TypedFilter, count_events, find_events
from runguard.web.api.events import Event
from runguard.web.csv_export import csv_head, csv_rows
from runguard.web.errors import ApiError
from runguard.web.lenient import validate
from runguard.web.replay_files import JSON_LINES, MARKED_FILE, marked_set

_FILTERS = (
    "q",
    "app_id",
    "reason",
    "tool_name",
    "session_id",
    "customer_id",
    "model",
    "shadow",
    "observed",
    "verdict",
    "from",
    "to",
)
_EXPORT_PAGE = 500
_COLUMNS = list(Event.model_fields)

Events = list[dict[str, Any]]


async def show_history(visit: Visit) -> Response:
    events: Events = []
    cursor = problem = None
    total = marked = 0
    try:
        wanted = _wanted(visit, cursor=visit.query.get("cursor"))
    except ApiError as error:
        problem = error.detail
    else:
        await visit.catch_up()
        events, cursor = await _find(visit, wanted)
        total = await _count(visit, wanted) if cursor or wanted.cursor else len(events)
        if events and wanted.verdict is None:
            marked = await _count(visit, wanted.model_copy(update={"verdict": "marked"}))
        elif wanted.verdict != "unmarked":
            marked = total
    return await visit.page(
        "history",
        422 if problem else 200,
        apps=visit.apps,
        checks=list(installed_checks()),
        filters={name: visit.query[name] for name in _FILTERS if name in visit.query},
        events=events,
        total=min(total, MOST_COUNTED),
        has_more=total > MOST_COUNTED,
        has_marked=marked > 0,
        replay_command=replay_command(visit, MARKED_FILE),
        cursor=cursor,
        problem=problem,
    )


async def export_csv(visit: Visit) -> Response:
    def encode(events: Events) -> bytes:
        return csv_rows([event[name] for name in _COLUMNS] for event in events)

    return await _export(visit, "csv", "text/csv", encode, csv_head(_COLUMNS))


async def export_json_lines(visit: Visit) -> Response:
    def encode(events: Events) -> bytes:
        return b"".join(encode_json(event) + b"\n" for event in events)

    return await _export(visit, "jsonl", JSON_LINES, encode)


async def export_marked(visit: Visit) -> Response:
    return await marked_set(visit.services.database, visit.caller.reach, _wanted(visit), visit.now)


async def _export(
    visit: Visit, suffix: str, media_type: str, encode: Callable[[Events], bytes], head: bytes = b""
) -> Response:
    wanted = _wanted(visit, limit=_EXPORT_PAGE)
    await visit.catch_up()
    first, second = await _find(visit, wanted)  # before streaming, so that a failure gets an error page

    async def pages() -> AsyncIterator[bytes]:
        yield head + await run_in_threadpool(encode, first)
        wanted.cursor = second
        while wanted.cursor is not None:
            events, wanted.cursor = await _find(visit, wanted)
            yield await run_in_threadpool(encode, events)

    return StreamingResponse(pages(), headers=attachment(f"runguard-trips.{suffix}"), media_type=media_type)


async def _find(visit: Visit, wanted: EventFilter) -> tuple[Events, str | None]:
    return await visit.services.database.read(find_events, visit.caller.reach, wanted, visit.now)


async def _count(visit: Visit, wanted: EventFilter) -> int:
    return await visit.services.database.read(count_events, visit.caller.reach, wanted, visit.now)


def _wanted(visit: Visit, **paging: Any) -> EventFilter:
    given: dict[str, Any] = {name: visit.query.get(name, "").strip() or None for name in _FILTERS}
    for name, bound, days_after in (("from", "since", 0), ("to", "until", 1)):
        if given.pop(name) is not None:
            given[bound] = datetime.combine(day_in(visit.query, name), time()) + timedelta(days_after)
    return validate(TypedFilter, given | paging)


PAGES = [
    Page("GET", "/trips", show_history),
    Page("GET", "/trips.csv", export_csv),
    Page("GET", "/trips.jsonl", export_json_lines),
    Page("GET", "/trips/replay.jsonl", export_marked),
]
