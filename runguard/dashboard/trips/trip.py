"""One trip: what the agent did, why it was stopped, what it had spent, and what to do about it."""

import contextlib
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
from runguard.dashboard.trips.raises import Remedy
from runguard.dashboard.trips.remedies import overridden, remedies
from runguard.dashboard.trips.replay_export import trip_offer
from runguard.guard.counters import OWN_CAPS
from runguard.guard.dry_run import DryRun, asked_again, prepare_dry_run
from runguard.guard.obstacles import in_the_way_of, stops_in_the_way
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
    dry_run, channels = await _dry_run_of(visit, app, trip, table), services.channels
    obstacles = [*stops_in_the_way(services.stops, app, trip["session_id"]), *in_the_way_of(dry_run)]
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
        obstacles=[] if trip["observed"] else obstacles,
        alike=len(alike) - 1,
        more_alike=more is not None,
        remedies=remedies(trip, table, dry_run),
        overridden=overridden(trip, dry_run),
        replay=await trip_offer(visit, trip),
        deliveries=await channels.deliveries_of_event(app, trip["id"]),
        channels=await channels.of(app),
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
    was_live = await visit.services.controls.reset(visit.actor, visit.app(trip["app_id"]), trip["session_id"])
    return redirect(f"/trips/{trip['id']}", done="trip_reset" if was_live else "not_reset")


async def apply_remedy(visit: Visit) -> Response:
    trip = await _trip(visit)
    app, table = visit.app(trip["app_id"]), read_timeline_table(trip["timeline"], trip)
    await visit.services.customer_caps.poll()  # another server may have changed them a moment ago
    offered = remedies(trip, table, await _dry_run_of(visit, app, trip, table))
    chosen = next((remedy for remedy in offered if remedy.name == visit.form.get("remedy")), None)
    if chosen is None or (chosen.account_budget and not visit.may("/account/policy")):
        return redirect(f"/trips/{trip['id']}", done="nothing")
    await _apply(visit, app, chosen, trip["customer_id"])
    is_resumed = False
    if not trip["shadow"]:
        with contextlib.suppress(StoreUnavailableError, StoreBusyError):
            is_resumed = await visit.services.controls.resume_run(
                visit.actor, visit.app(app.app_id), trip["session_id"], trip["run_id"], chosen.add_usd
            )
    is_in_policy = chosen.settings or chosen.account_budget
    done = "cap_raised" if chosen.own_caps else "policy_changed" if is_in_policy else "budget_added"
    if done == "budget_added" and not is_resumed:
        done = "nothing"
    return redirect(f"/trips/{trip['id']}", done=done, resumed="yes" if is_resumed else None)


async def _apply(visit: Visit, app: App, remedy: Remedy, customer_id: str) -> None:
    try:
        if remedy.settings:
            await patch_policy(visit, app, {check: dict(new) for check, new in remedy.settings.items()})
        if remedy.account_budget:
            await patch_policy(visit, None, {"budget": dict(remedy.account_budget)})
    except PolicyError as error:
        raise invalid(error.field, error.problem) from None
    if remedy.own_caps:
        caps = visit.services.customer_caps.of(app.uid).get(customer_id, Caps())
        raised = caps._replace(**{OWN_CAPS[setting]: usd for setting, usd in remedy.own_caps.items()})
        await store_customer_caps(visit, app, customer_id, raised)


async def _dry_run_of(visit: Visit, app: App, trip: dict[str, Any], table: TimelineTable) -> DryRun:
    """The trip's step, as if it were sent again now. While the state store is down, by itself."""
    guard, customer_id = visit.services.guard, trip["customer_id"]
    step = asked_again(table.tripping_step, trip["run_id"])
    if not visit.outage.state_is_down:
        with contextlib.suppress(StoreUnavailableError):
            live = await guard.sessions.read(app, trip["session_id"])
            parts = trip["evidence"], *trip["evidence"].get("also", ())
            key_id = next((part["key_id"] for part in parts if "key_id" in part), None)
            key_id = key_id or (live.stored.session.key_id if live else None)
            return await prepare_dry_run(guard, app, live, step, customer_id, key_id)
    return DryRun(step, customer_id, guard.sessions.rules(app, customer_id), visit.now)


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
