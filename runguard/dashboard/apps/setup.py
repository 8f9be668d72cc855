"""How to connect an app, and whether it is connected well."""

from datetime import datetime
from typing import Literal, NamedTuple

from starlette.responses import Response

from runguard.accounts.key_cache import App
from runguard.accounts.setup.activity import (
    GAPS_KEPT,
    LAPSE,
    OBSERVED,
    UNKNOWN_FIELD,
    UNMETERED_ROUTE,
    USAGE,
    AppActivity,
    is_replaced,
)
from runguard.accounts.setup.findings import still_unpriced
from runguard.accounts.setup.rejections import CAUSES_KEPT
from runguard.common.numbers import ambiguity
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, redirect
from runguard.dashboard.policy.pages import patch_policy
from runguard.dashboard.wording import about
from runguard.policy import PolicyError
from runguard.web.api.setup import examine

_PRICE_FIELDS = {"input_mtok": "Input", "cached_input_mtok": "Cached input", "output_mtok": "Output"}


class CheckStatus(NamedTuple):
    check: str
    mode: str
    state: Literal[
        "off", "waiting", "skipped", "lapsed", "calls_only", "spend_stopped", "watching", "running"
    ]
    ran_at: datetime | None
    needs: str


async def open_setup(visit: Visit) -> Response:
    if app_id := visit.query.get("app_id"):
        return redirect(f"/apps/{visit.app(app_id).app_id}/setup")
    newest = max(visit.apps, key=lambda app: app.created_at, default=None)
    return redirect(f"/apps/{newest.app_id}/setup" if newest else "/apps")


async def show_setup(visit: Visit) -> Response:
    return await _page(visit, visit.app(), 200)


async def set_price(visit: Visit) -> Response:
    app, form = visit.app(), visit.form
    if not (model := form.get("model", "")):
        return await _page(visit, app, 422)
    stored = app.policy.document.get("budget", {}).get("prices", {}).get(model, {})
    edit = visit.edit({name: stored.get(name) or "" for name in _PRICE_FIELDS}, _PRICE_FIELDS)
    if edit.is_stale:
        return await _page(visit, app, 409)
    price = {name: text or None for name, text in edit.values.items()}
    try:
        await patch_policy(visit, app, {"budget": {"prices": {model: price}}})
    except PolicyError as error:
        field = next((name for name in _PRICE_FIELDS if error.field.endswith(f".{name}")), "input_mtok")
        advice = "give US dollars for a million tokens, such as 2.50, or 0 if it is free."
        problem = f"{_PRICE_FIELDS[field]}: {ambiguity(form.get(field, '')) or advice}"
        return await _page(visit, app, 422, {field: problem})
    return redirect(f"/apps/{app.app_id}/setup", done="policy")


async def _page(visit: Visit, app: App, status: int, problems: dict[str, str] | None = None) -> Response:
    activity, findings = await examine(visit.services, app)
    keys = [(key, activity.of_key(key.key_id)) for key in visit.services.keys.guard_keys(app, visit.now)]
    reporting = {key.key_id for key, own in keys if USAGE in own.seen}
    stopped = {finding.key_id for finding in findings if finding.code == "spend_stopped"}
    has_spend_stopped = bool(stopped) and stopped >= reporting
    statuses = [
        _check_status(name, settings.mode, activity, has_spend_stopped)
        for name, settings in app.policy.settings.items()
    ]
    return await visit.page(
        "setup",
        status,
        app=app,
        apps=visit.apps,
        activity=activity,
        statuses=statuses,
        keys=keys,
        gaps_kept=GAPS_KEPT,
        causes_kept=CAUSES_KEPT,
        url=visit.server_url,
        findings=findings,
        channels=await visit.services.channels.of(app),
        unpriced=still_unpriced(activity, app, visit.now),
        unmetered=activity.gaps(UNMETERED_ROUTE),
        unknown_fields=activity.gaps(UNKNOWN_FIELD),
        price_fields=_PRICE_FIELDS,
        problems=problems or {},
    )


def _check_status(check: str, mode: str, activity: AppActivity, has_spend_stopped: bool) -> CheckStatus:
    status = CheckStatus(check, mode, "running", activity.last_at(check), about(check).needs)
    if mode == "off":
        return status._replace(state="off")
    if activity.last_call_at is None:
        return status._replace(state="waiting")
    if is_replaced(status.ran_at, observed_at := activity.last_at(OBSERVED + check)):
        status = status._replace(state="watching", ran_at=observed_at)
    if status.ran_at is None:
        return status._replace(state="skipped")
    if activity.last_call_at - status.ran_at > LAPSE:
        return status._replace(state="lapsed")
    if check == "budget" and USAGE not in activity.seen:
        return status._replace(state="calls_only")
    if check == "budget" and has_spend_stopped:
        return status._replace(state="spend_stopped", ran_at=activity.last_at(USAGE))
    return status


PAGES = [
    Page("GET", "/setup", open_setup),
    Page("GET", "/apps/{app_id}/setup", show_setup),
    Page("POST", "/apps/{app_id}/prices", set_price),
]
