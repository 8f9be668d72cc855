"""The history of trips, operators' verdicts on them, and counts of them."""

from datetime import date, datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field
from starlette.responses import Response

from runguard.common.typed import Typed
from runguard.history.trips.events import EventFilter, EventSearch, find_events, get_event
from runguard.history.trips.stats import StatsFilter, trip_stats
from runguard.history.trips.verdicts import mark_trip
from runguard.replay.steps import TripVerdict
from runguard.web.api.stops import StrictBody
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import not_found
from runguard.web.lenient import validate
from runguard.web.replay_files import JSON_LINES, marked_set

NOTE_CHARACTERS = 1000
_NO_SUCH_EVENT = "There is no such event. Events are kept for 30 days."


def _as_typed(note: Any) -> Any:
    """A browser sends each line break as two characters, though it counts it as one."""
    return note.replace("\r\n", "\n").strip() if isinstance(note, str) else note


class NewVerdict(StrictBody, Typed):
    verdict: TripVerdict
    note: Annotated[str, Field(max_length=NOTE_CHARACTERS), BeforeValidator(_as_typed)] = ""


class Event(BaseModel):
    id: str
    at: datetime
    app_id: str
    session_id: str
    run_id: str | None
    decision_id: str
    reason: str
    tool_name: str | None
    worker: str | None
    customer_id: str | None
    model: str | None
    flow: str | None
    shadow: bool
    halt: bool
    retryable: bool
    detail: str
    verdict: TripVerdict | None
    verdict_note: str | None
    verdict_by: str | None
    verdict_at: datetime | None
    observed: bool


class EventPage(BaseModel):
    events: list[Event]
    next_cursor: str | None


class EventDetail(Event):
    evidence: dict[str, Any]
    timeline: list[dict[str, Any]] = Field(
        description="The session's latest steps. The one that tripped has the whole run's `run_totals`."
    )
    total_steps: int | None = Field(description="With those that the timeline lacks. Null if not counted.")


class DayCount(BaseModel):
    day: date
    trips: int
    checks: dict[str, int]


class VerdictCount(BaseModel):
    check: str
    right: int
    wrong: int


class Stats(BaseModel):
    total: int
    shadow: int
    observed: int
    by_day: list[DayCount]
    by_check: list[dict[str, str | int]]
    by_app: list[dict[str, str | int]]
    by_tool: list[dict[str, str | int]]
    verdicts: list[VerdictCount]


async def list_events(call: ApiCall) -> dict[str, Any]:
    wanted = call.query(EventFilter)
    services = call.services
    await call.catch_up()
    events, cursor = await services.database.read(find_events, call.caller.reach, wanted, services.clock())
    return {"events": events, "next_cursor": cursor}


async def show_event(call: ApiCall) -> dict[str, Any]:
    services = call.services
    await call.catch_up()
    event = await services.database.read(get_event, call.caller.reach, call.path["id"], services.clock())
    if event is None:
        raise not_found(_NO_SUCH_EVENT)
    return event


async def put_verdict(call: ApiCall) -> dict[str, Any]:
    given = validate(NewVerdict, await call.json())
    return await _mark(call, given.verdict, given.note)


async def delete_verdict(call: ApiCall) -> None:
    await _mark(call, None)


async def _mark(call: ApiCall, verdict: TripVerdict | None, note: str | None = None) -> dict[str, Any]:
    await call.catch_up()
    write = call.services.database.write
    event = await write(mark_trip, call.actor, call.caller.reach, call.path["id"], verdict, note)
    if event is None:
        raise not_found(_NO_SUCH_EVENT)
    return event


async def export_marked(call: ApiCall) -> Response:
    services = call.services
    return await marked_set(services.database, call.caller.reach, call.query(EventFilter), services.clock())


async def show_stats(call: ApiCall) -> dict[str, Any]:
    services, wanted = call.services, call.query(StatsFilter)
    await call.catch_up()
    return await services.database.read(trip_stats, call.caller.reach, wanted, services.clock())


ENDPOINTS = [
    Endpoint(
        "GET",
        "/api/events",
        list_events,
        "Search trips, newest first",
        EventFilter,
        response=EventPage,
    ),
    Endpoint(
        "GET",
        "/api/events/replay.jsonl",
        export_marked,
        "Export the marked trips for `runguard replay`",
        EventSearch,
        response={"type": "string"},
        media_types=[JSON_LINES],
    ),
    Endpoint("GET", "/api/events/{id}", show_event, "Read a trip with its timeline", response=EventDetail),
    Endpoint(
        "PUT",
        "/api/events/{id}/verdict",
        put_verdict,
        "Mark a trip right or wrong",
        body=NewVerdict,
        response=Event,
    ),
    Endpoint("DELETE", "/api/events/{id}/verdict", delete_verdict, "Take a trip's mark back", status=204),
    Endpoint(
        "GET",
        "/api/stats",
        show_stats,
        "Count trips by day, check, app and tool",
        StatsFilter,
        response=Stats,
    ),
]
