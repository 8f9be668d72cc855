"""The sums behind the Spend page."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import Decimal

from runguard.accounts.reach import Reach
from runguard.dashboard.charts import Columns, spend_columns
from runguard.dashboard.rendering import money
from runguard.dashboard.spend.periods import Period
from runguard.db.database import Connection
from runguard.history.spend.query import Group, SpendQuery, SpendSum, find_spend

CUSTOMERS_ON_A_PAGE = 20
_MODELS_SHOWN = 20
_COLOURS = 5
_OTHERS = "others"


@dataclass(frozen=True)
class Report:
    """Each list has the costliest first."""

    total: SpendSum
    apps: list[SpendSum]
    models: list[SpendSum]
    more_models: int
    customers: list[SpendSum]  # by app, since an id means one customer only within an app
    has_more_customers: bool
    fallback_apps: dict[
        str | None, str | None
    ]  # for each model, the app where most of it was fallback-priced
    stacked_by: Group
    series: dict[str, str]  # the chart's colours, and what each stands for
    chart: Columns


def during(period: Period, wanted: SpendQuery) -> SpendQuery:
    return replace(wanted, since=period.first, until=period.last + timedelta(1))


def read_report(
    connection: Connection, reach: Reach, period: Period, wanted: SpendQuery, page: int
) -> Report:
    def costliest(*groups: Group, limit: int | None = None, offset: int = 0) -> list[SpendSum]:
        query = replace(during(period, wanted), group_by=groups, order="cost", limit=limit, offset=offset)
        return find_spend(connection, reach, query)

    (total,), apps, models = costliest(), costliest("app_id"), costliest("model")
    customers = costliest(
        "app_id", "customer_id", limit=CUSTOMERS_ON_A_PAGE + 1, offset=(page - 1) * CUSTOMERS_ON_A_PAGE
    )
    pairs = costliest("app_id", "model") if total.fallback_usd else []
    stacked_by: Group = "app_id" if len(apps) > 1 else "model"
    names = [getattr(row, stacked_by) for row in (apps if stacked_by == "app_id" else models)]
    colours = {name: str(place) for place, name in enumerate(names[:_COLOURS])}
    series = {colour: name or "No model named" for name, colour in colours.items()}
    if len(names) > _COLOURS:
        series[_OTHERS] = "Others"
    by_day = _by_day(period, costliest("day", stacked_by), stacked_by, colours)
    return Report(
        total,
        apps,
        models[:_MODELS_SHOWN],
        len(models[_MODELS_SHOWN:]),
        customers[:CUSTOMERS_ON_A_PAGE],
        len(customers) > CUSTOMERS_ON_A_PAGE,
        {row.model: row.app_id for row in sorted(pairs, key=lambda row: row.fallback_usd)},
        stacked_by,
        series,
        spend_columns(by_day, list(series), money),
    )


def _by_day(
    period: Period, rows: Iterable[SpendSum], group: Group, colours: dict[str, str]
) -> dict[date, dict[str, float]]:
    sums: defaultdict[date | None, defaultdict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    for row in rows:
        sums[row.day][colours.get(getattr(row, group), _OTHERS)] += row.cost_usd
    return {day: {colour: float(usd) for colour, usd in sums[day].items()} for day in period.days}
