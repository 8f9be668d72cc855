"""One trip: what the agent did, why it was stopped, what it had spent, and what to do about it."""

from typing import Any

from starlette.responses import Response

from runguard.accounts.cap_cache import Caps
from runguard.accounts.key_cache import App
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, redirect
from runguard.dashboard.policy.pages import patch_policy, store_customer_caps
from runguard.dashboard.runs.plots import plots
from runguard.dashboard.runs.timeline_rows import TimelineTable, read_timeline_table
from runguard.dashboard.trips.evidence import facts_about, what_happened_next
from runguard.dashboard.trips.obstacles import halted_runs, obstacles
from runguard.dashboard.trips.remedies import Remedy, remedies
from runguard.dashboard.trips.replay_export import trip_offer
from runguard.guard.session_view import inspect_session
from runguard.history.trips.events import EventFilter, find_events, get_event
from runguard.history.trips.verdicts import mark_trip
from runguard.policy import PolicyError
from runguard.state.base import StoreBusyError, StoreUnavailableError
from runguard.web.api.events import NOTE_CHARACTERS, NewVerdict
from runguard.web.errors import ApiError, invalid, not_found
from runguard.web.lenient import validate

_ALIKE_COUNTED = 100


async def show_trip(visit: Visit, problem: str | None = None) -> Response:
    services, trip = visit.services, await _trip(visit)
    app, table = visit.app(trip["app_id"]), read_timeline_table(trip["timeline"], trip)
    try:
        session = await inspect_session(services.guard.sessions, app, trip["session_id"], visit.now)
        afterwards = what_happened_next(trip, session)
    except StoreUnavailableError:
        session, afterwards = None, "The session store is not answering, so what came next is unknown."
        visit.outage = visit.outage._replace(state_is_down=True)
    wanted = EventFilter(
        app_id=app.app_id, reason=trip["reason"], tool_name=trip["tool_name"], limit=_ALIKE_COUNTED
    )
    alike, more = await services.database.read(find_events, visit.caller.reach, wanted, visit.now)
    return await visit.page(
        "trip",
        422 if problem else 200,
        address=f"/trips/{trip['id']}",
        problem=problem,
        note_characters=NOTE_CHARACTERS,
        trip=trip,
        table=table,
        charts=plots(table, None, trip),
        facts=facts_about(trip, table),
        afterwards=afterwards,
        is_live=session is not None,
        is_stopped=services.keys.stops.find(app.uid, trip["session_id"]) is not None,
        obstacles=[] if trip["observed"] else await obstacles(visit, app, trip, session),
        alike=len(alike) - 1,
        more_alike=more is not None,
        remedies=_remedies(visit, app, trip, table),
        replay=await trip_offer(visit, trip),
        deliveries=await services.channels.deliveries_of_event(app, trip["id"]),
    )


async def mark(visit: Visit) -> Response:
    trip, pressed = await _trip(visit), visit.form.get("verdict")
    edit = visit.edit({"verdict": trip["verdict"] or "", "note": trip["verdict_note"] or ""}, ["note"])
    if edit.is_stale:
        return await show_trip(visit)
    verdict = note = None
    if pressed != "unmarked":
        try:
            given = validate(NewVerdict, {"verdict": pressed, "note": edit.values["note"]})
        except ApiError as error:
            return await show_trip(visit, error.detail)
        verdict, note = given.verdict, given.note
    replaced, write = (trip["verdict"], trip["verdict_note"]), visit.services.database.write
    await write(mark_trip, visit.actor, visit.caller.reach, trip["id"], verdict, note, replaced)
    return redirect(f"/trips/{trip['id']}", done="marked" if verdict else "unmarked")


async def reset(visit: Visit) -> Response:
    trip = await _trip(visit)
    await visit.services.controls.reset(visit.actor, visit.app(trip["app_id"]), trip["session_id"])
    return redirect(f"/trips/{trip['id']}", done="trip_reset")


async def apply_remedy(visit: Visit) -> Response:
    trip = await _trip(visit)
    app, table = visit.app(trip["app_id"]), read_timeline_table(trip["timeline"], trip)
    offered = {remedy.name: remedy for remedy in _remedies(visit, app, trip, table)}
    if (chosen := offered.get(visit.form.get("setting", ""))) is None:
        return redirect(f"/trips/{trip['id']}", done="nothing")
    try:
        if chosen.settings:
            await patch_policy(visit, app, {check: dict(new) for check, new in chosen.settings.items()})
        if chosen.account_settings:
            await patch_policy(visit, None, {"budget": dict(chosen.account_settings)})
    except PolicyError as error:
        raise invalid(error.field, error.problem) from None
    if chosen.own_caps is not None:
        await store_customer_caps(visit, app, trip["customer_id"], chosen.own_caps)
    is_resumed = not trip["shadow"] and await _resume_after_remedy(visit, trip)
    done = "cap_raised" if chosen.own_caps else "policy_changed"
    return redirect(f"/trips/{trip['id']}", done=done, resumed="yes" if is_resumed else None)


async def _resume_after_remedy(visit: Visit, trip: dict[str, Any]) -> bool:
    """Lift the trip's halt. An operator's stop and other checks' halts stay, since the remedy fixes neither."""
    services, app = visit.services, visit.app(trip["app_id"])  # now with its new policy
    try:
        session = await inspect_session(services.guard.sessions, app, trip["session_id"], visit.now)
        if session is None or any(run["halt"]["reason"] != trip["reason"] for run in halted_runs(session)):
            return False
        return await services.controls.lift_halts(visit.actor, app, trip["session_id"])
    except (StoreUnavailableError, StoreBusyError):
        return False


def _remedies(visit: Visit, app: App, trip: dict[str, Any], table: TimelineTable) -> list[Remedy]:
    own_caps = visit.services.customer_caps.of(app.uid).get(trip["customer_id"], Caps())
    found = remedies(trip, table.tripping_step, app.policy, own_caps)
    return [remedy for remedy in found if visit.caller.reach.app is None or not remedy.account_settings]


async def _trip(visit: Visit) -> dict[str, Any]:
    services = visit.services
    await visit.catch_up()
    trip = await services.database.read(get_event, visit.caller.reach, visit.path["id"], visit.now)
    if trip is None:
        if visit.outage:
            raise not_found(
                "This trip is not in the history. If it is new, it appears once the outage is over."
            )
        raise not_found("This account has no such trip. Trips are kept for 30 days.")
    return trip


PAGES = [
    Page("GET", "/trips/{id}", show_trip),
    Page("POST", "/trips/{id}/verdict", mark),
    Page("POST", "/trips/{id}/reset", reset, needs_state_store=True),
    Page("POST", "/trips/{id}/remedy", apply_remedy),
]
