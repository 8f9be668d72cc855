"""The Spend page, its export, and one customer's own caps."""

from dataclasses import replace
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from starlette.responses import Response

from runguard.accounts.cap_cache import Caps
from runguard.accounts.key_cache import App
from runguard.common.money import MoneyLimit
from runguard.common.numbers import ambiguity
from runguard.common.times import utc
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, redirect
from runguard.dashboard.policy.pages import store_customer_caps
from runguard.dashboard.spend.current_caps import read_current_caps
from runguard.dashboard.spend.periods import DEFAULT_PRESET, PRESETS, Period, preset_period, read_period
from runguard.dashboard.spend.report import CUSTOMERS_ON_A_PAGE, during, read_report
from runguard.history.spend.query import Group, SpendQuery
from runguard.history.spend.spikes import reported_spikes
from runguard.history.spend.storage import HOURS_RETENTION
from runguard.web.customer_ids import CustomerId, as_stored
from runguard.web.errors import ApiError
from runguard.web.lenient import validate
from runguard.web.spend_csv import spend_as_csv

_FILTERS = ("app_id", "model", "customer_id", "key_id")
_LAST_PAGE = 50  # ranking costs more with each page; the export has every customer
_SPIKES_SHOWN = 5
_EXPORTED: list[Group] = ["day", "app_id", "model", "customer_id"]
_MONEY: TypeAdapter[Decimal] = TypeAdapter(MoneyLimit)


class _Paging(BaseModel):
    page: int = Field(1, ge=1, le=_LAST_PAGE)


class _Customer(BaseModel):
    customer_id: CustomerId


async def show_spend(visit: Visit, cap_problems: dict[str, str] | None = None) -> Response:
    await visit.respell_filters("customer_id", "model")
    services, filters, today = visit.services, _filters(visit), utc(visit.now).date()
    apps = [visit.app(filters["app_id"])] if "app_id" in filters else visit.apps
    period, page, problem = preset_period(DEFAULT_PRESET, today), 1, None
    try:
        period, page = read_period(visit.query, today), validate(_Paging, visit.query).page
    except ApiError as error:
        problem = error.detail
    await visit.catch_up()
    report = await services.database.read(read_report, visit.caller.reach, period, _wanted(visit), page)
    customer_id = filters.get("customer_id")
    caps = await read_current_caps(visit, apps, report, customer_id)
    return await visit.page(
        "spend",
        422 if problem or cap_problems else 200,
        apps=visit.apps,
        filters=filters,
        period=period,
        presets=PRESETS,
        problem=problem,
        report=report,
        hours_kept_days=HOURS_RETENTION.days,
        spikes=await services.database.read(
            reported_spikes, visit.caller.reach, filters.get("app_id"), *period.seconds, _SPIKES_SHOWN
        ),
        prices=services.prices.status,
        page=page,
        first_rank=(page - 1) * CUSTOMERS_ON_A_PAGE + 1,
        is_last_page=page == _LAST_PAGE,
        current=caps,
        own_caps=[(app, _as_fields(_own_caps(visit, app, customer_id))) for app in caps.apps if customer_id],
        cap_problems=cap_problems or {},
    )


async def set_customer_caps(visit: Visit) -> Response:
    # The ids travel in the URL, because a form field would change a customer id's line breaks.
    app, customer_id = visit.app(visit.query.get("app_id")), validate(_Customer, visit.query).customer_id
    await visit.services.customer_caps.poll()
    stored = _own_caps(visit, app, customer_id)
    edit = visit.edit(_as_fields(stored), Caps._fields)
    amounts, problems = {}, {}
    for name, typed in edit.typed.items():
        try:
            amounts[name] = _MONEY.validate_python(typed) if typed else None
        except ValidationError:
            advice = "Give US dollars, such as 25 or 2.50, or the word unlimited, or leave it empty."
            problems[name] = ambiguity(typed) or advice
    if edit.is_stale or problems:
        return await show_spend(visit, problems)
    if edit.typed:
        await store_customer_caps(visit, app, customer_id, stored._replace(**amounts), stored)
    done = "caps" if edit.typed else "untouched"
    return redirect("/spend", **_filters(visit), **_period(visit).query, done=done)


async def export_csv(visit: Visit) -> Response:
    await visit.respell_filters("customer_id", "model")
    period, wanted = _period(visit), _wanted(visit)
    if wanted.app_id is not None:
        visit.app(wanted.app_id)
    await visit.catch_up()
    query = replace(during(period, wanted), group_by=_EXPORTED)
    file_name = f"runguard-spend-{period.first}-{period.last}.csv"
    return await spend_as_csv(visit.services.database, visit.caller.reach, query, file_name)


def _filters(visit: Visit) -> dict[str, Any]:
    given = {name: visit.query[name] for name in _FILTERS if name in visit.query}
    return given | ({"customer_id": as_stored(given["customer_id"])} if "customer_id" in given else {})


def _wanted(visit: Visit) -> SpendQuery:
    return SpendQuery(**_filters(visit))


def _period(visit: Visit) -> Period:
    return read_period(visit.query, utc(visit.now).date())


def _own_caps(visit: Visit, app: App, customer_id: str) -> Caps:
    return visit.services.customer_caps.of(app.uid).get(customer_id, Caps())


def _as_fields(caps: Caps) -> dict[str, str]:
    return {name: text or "" for name, text in caps.as_text().items()}


PAGES = [
    Page("GET", "/spend", show_spend),
    Page("GET", "/spend.csv", export_csv),
    Page("POST", "/spend/caps", set_customer_caps),
]
