"""One trip: what the agent did, why it was stopped, what it had spent, and what to do about it."""

from typing import Any

from starlette.responses import Response

from runguard.accounts.customer_caps import Caps
from runguard.guard.session_view import inspect_session, reset_session
from runguard.policy import Policy, PolicyError
from runguard.store.events import EventFilter, find_events, get_event
from runguard.store.state.base import StoreUnavailableError
from runguard.web.dashboard.evidence import facts_about, what_happened_next
from runguard.web.dashboard.page import Page, Visit, redirect
from runguard.web.dashboard.plots import plots
from runguard.web.dashboard.policies import store_customer_caps, store_policy
from runguard.web.dashboard.remedies import remedies
from runguard.web.dashboard.replay_export import trip_offer
from runguard.web.dashboard.timeline_rows import read_story
from runguard.web.errors import invalid, not_found

_ALIKE_COUNTED = 100


async def show_trip(visit: Visit) -> Response:
    services, trip = visit.services, await _trip(visit)
    app, story = visit.app(trip["app_id"]), read_story(trip["timeline"], trip)
    try:
        session = await inspect_session(services.state.sessions, app, trip["session_id"], visit.now)
        afterwards = what_happened_next(trip, session)
    except StoreUnavailableError:
        session, afterwards = None, "The session store is not answering, so what came next is unknown."
    wanted = EventFilter(
        app_id=app.app_id, reason=trip["reason"], tool_name=trip["tool_name"], limit=_ALIKE_COUNTED
    )
    alike, more = await services.database.read(find_events, app.account_id, wanted, visit.now)
    return await visit.page(
        "trip",
        trip=trip,
        story=story,
        charts=plots(story, None, trip),
        facts=facts_about(trip, story),
        afterwards=afterwards,
        is_live=session is not None,
        alike=len(alike) - 1,
        more_alike=more is not None,
        remedies=remedies(trip, app.policy, services.customer_caps.of(app.uid)),
        replay=await trip_offer(visit, trip),
        deliveries=await services.channels.deliveries_of_event(app, trip["id"]),
    )


async def reset(visit: Visit) -> Response:
    trip = await _trip(visit)
    await reset_session(visit.services.state.sessions, visit.app(trip["app_id"]), trip["session_id"])
    return redirect(f"/trips/{trip['id']}", done="reset")


async def apply_remedy(visit: Visit) -> Response:
    trip = await _trip(visit)
    app, check = visit.app(trip["app_id"]), trip["reason"]
    own_caps = visit.services.customer_caps.of(app.uid)
    offered = {remedy.setting: remedy for remedy in remedies(trip, app.policy, own_caps)}
    if (chosen := offered.get(visit.form.get("setting", ""))) is None:
        return redirect(f"/trips/{trip['id']}", done="nothing")
    if chosen.customer_id is not None:
        caps = own_caps.get(chosen.customer_id, Caps())._replace(**{chosen.setting: chosen.value})
        await store_customer_caps(visit, app, chosen.customer_id, caps)
        return redirect(f"/trips/{trip['id']}", done="raised")
    document = app.policy.document
    try:
        policy = Policy(document | {check: document.get(check, {}) | {chosen.setting: chosen.value}})
    except PolicyError as error:
        raise invalid(error.field, error.problem) from None
    await store_policy(visit, app, policy)
    return redirect(f"/trips/{trip['id']}", done="remedy")


async def _trip(visit: Visit) -> dict[str, Any]:
    services = visit.services
    await services.trip_writer.catch_up()
    trip = await services.database.read(get_event, visit.caller.account_id, visit.path["id"], visit.now)
    if trip is None:
        raise not_found("This account has no such trip. Trips are kept for 30 days.")
    return trip


PAGES = [
    Page("GET", "/trips/{id}", show_trip),
    Page("POST", "/trips/{id}/reset", reset),
    Page("POST", "/trips/{id}/remedy", apply_remedy),
]
