"""The history of trips, and counts of them."""

from datetime import date, datetime
from typing import Any

from pydantic import BaseModel

from runguard.history.trips.events import EventFilter, find_events, get_event
from runguard.history.trips.stats import StatsFilter, trip_stats
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import not_found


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


class EventPage(BaseModel):
    events: list[Event]
    next_cursor: str | None


class EventDetail(Event):
    evidence: dict[str, Any]
    timeline: list[dict[str, Any]]


class DayCount(BaseModel):
    day: date
    trips: int
    checks: dict[str, int]


class Stats(BaseModel):
    total: int
    shadow: int
    by_day: list[DayCount]
    by_check: list[dict[str, str | int]]
    by_app: list[dict[str, str | int]]
    by_tool: list[dict[str, str | int]]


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
        raise not_found("There is no such event. Events are kept for 30 days.")
    return event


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
    Endpoint("GET", "/api/events/{id}", show_event, "A trip with its timeline", response=EventDetail),
    Endpoint(
        "GET",
        "/api/stats",
        show_stats,
        "Trips by day, check, app and tool",
        StatsFilter,
        response=Stats,
    ),
]
