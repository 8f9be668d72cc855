"""An app's Data tab: erasing a customer or a session, and removing the app."""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

from starlette.responses import Response

from runguard.accounts.key_cache import App
from runguard.common.masking.stand_ins import with_stand_ins
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, redirect
from runguard.db.database import DatabaseUnavailableError
from runguard.history.erasure.eraser import Eraser
from runguard.state.base import StoreBusyError, StoreUnavailableError
from runguard.web.customer_ids import as_stored
from runguard.web.lenient import MAX_ID_CHARACTERS

_STORE_ERRORS = (StoreUnavailableError, StoreBusyError, DatabaseUnavailableError)
_UNFINISHED = "A store did not answer, so this is not finished. Send the form again in a moment."
_ALL_APPS = "all apps"
_APPS_COUNTS = re.compile(r"([^,:]+):([0-9]{1,15}):([0-9]{1,15}):([0-9]{1,15})")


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
    return _report(app, "customer", {app.app_id: counts})


async def erase_customer_everywhere(visit: Visit) -> Response:
    app, customer_id = _app(visit), _typed_id(visit, "everywhere_id")
    if refusal := await _refuse_id(visit, "everywhere", customer_id) or await _refuse_name(
        visit, "everywhere"
    ):
        return refusal
    try:
        by_app = await Eraser(visit.services).erase_customer_from(
            visit.actor, visit.apps, as_stored(customer_id)
        )
    except _STORE_ERRORS:
        return await _page(visit, 503, "everywhere", _UNFINISHED)
    return _report(app, "everywhere", by_app)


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
    return _report(app, "session", {app.app_id: counts})


async def remove_app(visit: Visit) -> Response:
    if refusal := await _refuse_name(visit, "app"):
        return refusal
    try:
        await Eraser(visit.services).remove_app(visit.actor, visit.app())
    except _STORE_ERRORS:
        return await _page(visit, 503, "app", _UNFINISHED)
    return redirect("/apps", done="app_removed")


def _app(visit: Visit) -> App:
    """Whose Data tab this is. The form for all apps names it in a field."""
    return visit.app(visit.path.get("app_id") or visit.form.get("app_id"))


def _report(app: App, form: str, by_app: Mapping[str, Mapping[str, int]]) -> Response:
    """Apps that had nothing are left out, to keep the address short."""
    found = (
        ":".join([name, *map(str, counts.values())])
        for name, counts in by_app.items()
        if any(counts.values())
    )
    return redirect(f"/apps/{app.app_id}/data", erased=form, counts=",".join(found))


def _typed_id(visit: Visit, name: str) -> str:
    """A text field drops line breaks, so an id that was filled in for the visitor also travels encoded."""
    typed, exact = visit.form.get(name, "").strip(), unquote(visit.form.get("exact", ""))
    return with_stand_ins(exact if typed == _as_field_holds(exact) else typed)


def _as_field_holds(text: str) -> str:
    return text.replace("\r", "").replace("\n", "").replace("\0", "\ufffd").strip()


async def _refuse_id(visit: Visit, kind: str, name: str) -> Response | None:
    if 0 < len(name) <= MAX_ID_CHARACTERS:
        return None
    owner = "session" if kind == "session" else "customer"
    return await _page(
        visit, 422, kind, f"Give the {owner}'s id, of 1 to {MAX_ID_CHARACTERS} characters.", "id"
    )


async def _refuse_name(visit: Visit, kind: str) -> Response | None:
    wanted = _ALL_APPS if kind == "everywhere" else visit.app().app_id
    if visit.form.get("confirm", "").casefold().split() == wanted.casefold().split():
        return None
    return await _page(visit, 422, kind, f"Nothing was changed. To confirm, type {wanted}.", "confirm")


async def _page(visit: Visit, status: int, sent: str = "", problem: str = "", field: str = "") -> Response:
    """`sent` names the form that has the problem, and `field` the field."""
    ids = {kind: visit.query.get(f"{kind}_id", "") for kind in ("customer", "session")}
    ids["everywhere"] = ids["customer"]
    if sent in ids:
        ids[sent] = _typed_id(visit, f"{sent}_id")
    reported = _APPS_COUNTS.findall(visit.query.get("counts", ""))
    app, own = _app(visit), {each.app_id for each in visit.apps}
    return await visit.page(
        "data",
        status,
        app=app,
        apps=visit.apps,
        address=f"/apps/{app.app_id}/data",
        ids={kind: (_as_field_holds(name), quote(name, safe="")) for kind, name in ids.items()},
        erased=erased if (erased := visit.query.get("erased")) in ids else None,
        counts={name: [*map(int, numbers)] for name, *numbers in reported if name in own},
        all_apps=_ALL_APPS,
        sent=sent,
        problem=problem,
        field=field,
    )


PAGES = [
    Page("GET", "/apps/{app_id}/data", show_data),
    Page("POST", "/apps/{app_id}/data/customer", erase_customer),
    Page("POST", "/customers/erase", erase_customer_everywhere),
    Page("POST", "/apps/{app_id}/data/session", erase_session),
    Page("POST", "/apps/{app_id}/remove", remove_app),
]
