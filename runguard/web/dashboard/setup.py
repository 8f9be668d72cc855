"""How to connect an app, and whether it is connected well."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from starlette.responses import Response

from runguard.accounts.key_cache import App
from runguard.checks.budget import BudgetSettings
from runguard.policy import Policy, PolicyError
from runguard.store.activity import AppActivity, get_activity
from runguard.web.dashboard.page import Page, Visit, redirect
from runguard.web.dashboard.policies import store_policy
from runguard.web.dashboard.wording import about
from runguard.wire import Usage

_LAPSE = timedelta(days=1)  # a check with no input for this long, while the app calls, has lapsed
_PRICE_FIELDS = {"input_mtok": "Input", "cached_input_mtok": "Cached input", "output_mtok": "Output"}


class CheckStatus(NamedTuple):
    check: str
    mode: str
    state: Literal["off", "waiting", "skipped", "lapsed", "calls_only", "running"]
    ran_at: datetime | None
    needs: str


async def open_setup(visit: Visit) -> Response:
    newest = max(visit.apps, key=lambda app: app.created_at, default=None)
    return redirect(f"/apps/{newest.app_id}/setup" if newest else "/apps")


async def show_setup(visit: Visit) -> Response:
    return await _page(visit, visit.app(), 200)


async def set_price(visit: Visit) -> Response:
    app, form = visit.app(), visit.form
    if not (model := form.get("model", "")):
        return await _page(visit, app, 422)
    price = {name: text for name in _PRICE_FIELDS if (text := form.get(name, "").strip().removeprefix("$"))}
    document = app.policy.document
    budget = document.get("budget", {})
    try:
        policy = Policy(document | {"budget": budget | {"prices": budget.get("prices", {}) | {model: price}}})
    except PolicyError as error:
        field = next((name for name in _PRICE_FIELDS if error.field.endswith(f".{name}")), "input_mtok")
        problem = (
            f"{_PRICE_FIELDS[field]}: give US dollars for a million tokens, such as 2.50, or 0 if it is free."
        )
        return await _page(visit, app, 422, {field: problem})
    await store_policy(visit, app, policy)
    return redirect(f"/apps/{app.app_id}/setup", done="policy")


async def _page(visit: Visit, app: App, status: int, problems: dict[str, str] | None = None) -> Response:
    await visit.services.setup_status.flush()
    activity = await visit.services.database.read(get_activity, app.uid)
    statuses = [
        _check_status(name, settings.mode, activity) for name, settings in app.policy.settings.items()
    ]
    return await visit.page(
        "setup",
        status,
        app=app,
        apps=visit.apps,
        activity=activity,
        statuses=statuses,
        url=visit.server_url,
        unpriced=_still_unpriced(activity, app.policy.budget, visit.now),
        price_fields=_PRICE_FIELDS,
        problems=problems or {},
    )


def _still_unpriced(activity: AppActivity, budget: BudgetSettings, now: float) -> dict[str, datetime]:
    """The policy or a newer price list may have given a model its price since."""
    return {
        model: at
        for model, at in activity.fallback_priced_at.items()
        if budget.price(Usage(model=model, input_tokens=1), now).price_is_fallback
    }


def _check_status(check: str, mode: str, activity: AppActivity) -> CheckStatus:
    status = CheckStatus(check, mode, "running", activity.check_ran_at.get(check), about(check).needs)
    if mode == "off":
        return status._replace(state="off")
    if activity.last_call_at is None:
        return status._replace(state="waiting")
    if status.ran_at is None:
        return status._replace(state="skipped")
    if activity.last_call_at - status.ran_at > _LAPSE:
        return status._replace(state="lapsed")
    if check == "budget" and "usage" not in activity.check_ran_at:
        return status._replace(state="calls_only")
    return status


PAGES = [
    Page("GET", "/setup", open_setup),
    Page("GET", "/apps/{app_id}/setup", show_setup),
    Page("POST", "/apps/{app_id}/prices", set_price),
]
