"""The first page: trips by day, where they come from, and spend against the app budgets."""

import asyncio
from decimal import Decimal
from typing import NamedTuple

from starlette.responses import Response

from runguard.accounts.key_cache import App
from runguard.store.events import EventFilter, find_events
from runguard.store.state.base import StoreBusyError, StoreUnavailableError
from runguard.store.stats import StatsFilter, trip_stats
from runguard.web.dashboard.charts import stacked_columns
from runguard.web.dashboard.page import Page, Visit

_PERIODS = {"7": 7, "14": 14, "30": 30}
_LATEST = 5


class CapUsage(NamedTuple):
    app_id: str
    period: str
    spent: Decimal
    cap: Decimal

    @property
    def share(self) -> float:
        return float(self.spent / self.cap) if self.cap else 1


async def show_overview(visit: Visit) -> Response:
    services, account_id = visit.services, visit.caller.account_id
    app_id = visit.query.get("app_id")
    apps = [visit.app(app_id)] if app_id else visit.apps
    wanted = StatsFilter(app_id=app_id, days=_PERIODS.get(visit.query.get("days", ""), 30))
    await services.trip_writer.catch_up()
    stats = await services.database.read(trip_stats, account_id, wanted, visit.now)
    newest = EventFilter(app_id=app_id, limit=_LATEST)
    latest, _ = await services.database.read(find_events, account_id, newest, visit.now)
    return await visit.page(
        "overview",
        apps=visit.apps,
        days=wanted.days,
        periods=_PERIODS.values(),
        stats=stats,
        chart=stacked_columns(stats["by_day"], [row["check"] for row in stats["by_check"]]),
        latest=latest,
        cap_usages=await _cap_usages(visit, [app for app in apps if app.policy.budget.caps_app]),
    )


async def _cap_usages(visit: Visit, apps: list[App]) -> list[CapUsage] | None:
    """Spend against each daily and monthly cap, nearest to its cap first. None if the state store is down."""
    try:
        spends = await asyncio.gather(
            *(visit.services.guard.ledger.spend(app.uid, visit.now) for app in apps)
        )
    except (StoreUnavailableError, StoreBusyError):
        return None
    cap_usages = [
        CapUsage(app.app_id, period, spent, cap)
        for app, spend in zip(apps, spends, strict=True)
        for period, spent, cap in (
            ("today", spend.day_usd, app.policy.budget.app_daily_usd),
            ("this month", spend.month_usd, app.policy.budget.app_monthly_usd),
        )
        if cap is not None
    ]
    return sorted(cap_usages, key=lambda usage: -usage.share)


PAGES = [Page("GET", "/", show_overview)]
