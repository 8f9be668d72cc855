"""The sums behind the Spend page."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from runguard.accounts.reach import Reach
from runguard.dashboard.charts import Columns, spend_columns
from runguard.dashboard.rendering import money
from runguard.dashboard.spend.periods import Period
from runguard.db.database import Connection
from runguard.history.spend.query import Group, SpendQuery, SpendSum, find_spend, key_names
from runguard.history.spend.tables import NO_HOUR

CUSTOMERS_ON_A_PAGE = 20
_MODELS_SHOWN = _KEYS_SHOWN = 20
_COLOURS = 5
_OTHERS = "others"


@dataclass(frozen=True)
class Report:
    """Each list has the costliest first."""

    total: SpendSum
    apps: list[SpendSum]
    models: list[SpendSum]
    more_models: int
    keys: list[SpendSum]  # with their apps
    more_keys: int
    key_names: dict[str, str]
    customers: list[SpendSum]  # by app, since an id means one customer only within an app
    has_more_customers: bool
    fallback_apps: dict[
        str | None, str | None
    ]  # for each model, the app where most of it was fallback-priced
    stacked_by: Group
    series: dict[str, str]  # the chart's colours, and what each stands for
    chart: Columns
    is_by_hour: bool
    hourless_usd: Decimal  # of a single day: what is known only by its day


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
    by_key = costliest("app_id", "key_id")
    hours = costliest("hour", stacked_by) if period.first == period.last else []
    timed = [row for row in hours if row.hour != NO_HOUR]
    if timed:
        starts = [datetime.combine(period.first, time(hour)) for hour in range(24)]
        columns = _columns(starts, ((starts[row.hour or 0], row) for row in timed), stacked_by, colours)
    else:
        by_day = costliest("day", stacked_by)
        columns = _columns(period.days, ((row.day, row) for row in by_day), stacked_by, colours)
    return Report(
        total,
        apps,
        models[:_MODELS_SHOWN],
        len(models[_MODELS_SHOWN:]),
        by_key[:_KEYS_SHOWN],
        len(by_key[_KEYS_SHOWN:]),
        key_names(connection, by_key[:_KEYS_SHOWN]),
        customers[:CUSTOMERS_ON_A_PAGE],
        len(customers) > CUSTOMERS_ON_A_PAGE,
        {row.model: row.app_id for row in sorted(pairs, key=lambda row: row.fallback_usd)},
        stacked_by,
        series,
        spend_columns(columns, list(series), money),
        bool(timed),
        sum((row.cost_usd for row in hours if row.hour == NO_HOUR), Decimal()),
    )


def _columns(
    starts: Iterable[date],
    rows: Iterable[tuple[date | None, SpendSum]],
    group: Group,
    colours: dict[str, str],
) -> dict[date, dict[str, float]]:
    """Dollars by colour, for each day or hour."""
    sums: defaultdict[date | None, defaultdict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    for start, row in rows:
        sums[start][colours.get(getattr(row, group), _OTHERS)] += row.cost_usd
    return {start: {colour: float(usd) for colour, usd in sums[start].items()} for start in starts}
