"""An app's Data tab: erasing a customer or a session, and removing the app."""

from urllib.parse import quote, unquote

from starlette.responses import Response

from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, redirect
from runguard.db.database import DatabaseUnavailableError
from runguard.history.erasure.eraser import Eraser
from runguard.state.base import StoreBusyError, StoreUnavailableError
from runguard.web.customer_ids import as_stored
from runguard.web.lenient import MAX_ID_CHARACTERS

_STORE_ERRORS = (StoreUnavailableError, StoreBusyError, DatabaseUnavailableError)
_UNFINISHED = "A store did not answer, so this is not finished. Send the form again in a moment."


async def show_data(visit: Visit) -> Response:
    return await _page(visit, 200)


async def erase_customer(visit: Visit) -> Response:
    app, customer_id = visit.app(), _typed_id(visit, "customer_id")
    if refusal := await _refuse_id(visit, "customer", customer_id) or await _refuse_name(visit, "customer"):
        return refusal
    try:
        counts = await Eraser(visit.services).erase_customer(visit.actor, app, as_stored(customer_id))
    except _STORE_ERRORS:
        return await _page(visit, 503, "customer", _UNFINISHED)
    return redirect(f"/apps/{app.app_id}/data", erased="customer", **counts)


async def erase_session(visit: Visit) -> Response:
    app, session_id, eraser = visit.app(), _typed_id(visit, "session_id"), Eraser(visit.services)
    if refusal := await _refuse_id(visit, "session", session_id) or await _refuse_name(visit, "session"):
        return refusal
    try:
        if not await eraser.apps_with_session([app], session_id):
            problem = "This app has nothing stored for that session. Check the id, letter case included."
            return await _page(visit, 422, "session", problem, "id")
        counts = await eraser.erase_session(visit.actor, app, session_id)
    except _STORE_ERRORS:
        return await _page(visit, 503, "session", _UNFINISHED)
    return redirect(f"/apps/{app.app_id}/data", erased="session", **counts)


async def remove_app(visit: Visit) -> Response:
    if refusal := await _refuse_name(visit, "app"):
        return refusal
    try:
        await Eraser(visit.services).remove_app(visit.actor, visit.app())
    except _STORE_ERRORS:
        return await _page(visit, 503, "app", _UNFINISHED)
    return redirect("/apps", done="app_removed")


def _typed_id(visit: Visit, name: str) -> str:
    """A text field drops line breaks, so an id that was filled in for the visitor also travels encoded."""
    typed, exact = visit.form.get(name, "").strip(), unquote(visit.form.get("exact", ""))
    return exact if typed == _as_field_holds(exact) else typed


def _as_field_holds(text: str) -> str:
    return text.replace("\r", "").replace("\n", "").replace("\0", "\ufffd").strip()


async def _refuse_id(visit: Visit, kind: str, name: str) -> Response | None:
    if 0 < len(name) <= MAX_ID_CHARACTERS:
        return None
    return await _page(
        visit, 422, kind, f"Give the {kind}'s id, of 1 to {MAX_ID_CHARACTERS} characters.", "id"
    )


async def _refuse_name(visit: Visit, kind: str) -> Response | None:
    if visit.form.get("confirm", "").strip() == (app_id := visit.app().app_id):
        return None
    return await _page(visit, 422, kind, f"Nothing was changed. To confirm, type {app_id}.", "confirm")


async def _page(visit: Visit, status: int, sent: str = "", problem: str = "", field: str = "") -> Response:
    """`sent` names the form that has the problem, and `field` the field."""
    ids = {kind: visit.query.get(f"{kind}_id", "") for kind in ("customer", "session")}
    if sent in ids:
        ids[sent] = _typed_id(visit, f"{sent}_id")
    counts = [visit.query.get(name, "") for name in ("sessions", "runs", "trips")]
    is_report = visit.query.get("erased") in ids and all(n.isdecimal() and len(n) < 16 for n in counts)
    app = visit.app()
    return await visit.page(
        "data",
        status,
        app=app,
        apps=visit.apps,
        address=f"/apps/{app.app_id}/data",
        ids={kind: (_as_field_holds(name), quote(name, safe="")) for kind, name in ids.items()},
        counts=[int(count) for count in counts] if is_report else None,
        sent=sent,
        problem=problem,
        field=field,
    )


PAGES = [
    Page("GET", "/apps/{app_id}/data", show_data),
    Page("POST", "/apps/{app_id}/data/customer", erase_customer),
    Page("POST", "/apps/{app_id}/data/session", erase_session),
    Page("POST", "/apps/{app_id}/remove", remove_app),
]
