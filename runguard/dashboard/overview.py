"""The first page: what every app spent, trips by day, where they come from, and the apps' caps."""

from starlette.responses import Response

from runguard.common.times import utc
from runguard.dashboard.charts import trip_columns
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit
from runguard.dashboard.spend.cap_gauges import read_gauges
from runguard.dashboard.spend.periods import Period
from runguard.history.spend.query import SpendQuery, find_spend
from runguard.history.spend.spikes import reported_spikes
from runguard.history.trips.events import EventFilter, find_events
from runguard.history.trips.stats import StatsFilter, trip_stats

_PERIODS = {"7": 7, "14": 14, "30": 30}
_LATEST = 5
_SPIKES_SHOWN, _SPIKE_SHOWN_SECONDS = 3, 86_400


async def show_overview(visit: Visit) -> Response:
    services, reach = visit.services, visit.caller.reach
    app_id, today = visit.query.get("app_id"), utc(visit.now).date()
    apps = [visit.app(app_id)] if app_id else visit.apps
    wanted = StatsFilter(app_id=app_id, days=_PERIODS.get(visit.query.get("days", ""), 30))
    await visit.catch_up()
    read = services.database.read
    stats = await read(trip_stats, reach, wanted, visit.now)
    latest, _ = await read(find_events, reach, EventFilter(app_id=app_id, limit=_LATEST), visit.now)
    period = Period(stats["by_day"][0]["day"], today)
    spends = await read(find_spend, reach, SpendQuery(["app_id"], app_id, since=period.first))
    (spent_today,) = await read(find_spend, reach, SpendQuery(app_id=app_id, since=today))
    spent = {row.app_id: row.cost_usd for row in spends}
    return await visit.page(
        "overview",
        apps=visit.apps,
        days=wanted.days,
        periods=_PERIODS.values(),
        period=period,
        spent=sum(spent.values()),
        spent_today=spent_today.cost_usd,
        spent_by_app=sorted(
            ((app.app_id, spent.get(app.app_id, 0)) for app in apps), key=lambda row: -row[1]
        ),
        stats=stats,
        trips_by_app={row["app_id"]: row["trips"] for row in stats["by_app"]},
        chart=trip_columns(stats["by_day"], [row["check"] for row in stats["by_check"]]),
        latest=latest,
        spikes=await read(
            reported_spikes, reach, app_id, visit.now - _SPIKE_SHOWN_SECONDS, visit.now, _SPIKES_SHOWN
        ),
        troubled=await services.channels.troubled(apps),
        gauges=await read_gauges(visit, apps, {}, {}),
    )


PAGES = [Page("GET", "/", show_overview)]
