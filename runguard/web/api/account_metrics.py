"""An account's spend, limits and trips for Prometheus. They come from the stores, so every server says the same.

No label names a customer, a session or a tool, and an app has a bounded number of models and keys.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Literal

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.responses import Response

from runguard.accounts.queries import own_keys
from runguard.accounts.reach import Reach
from runguard.common.times import utc
from runguard.db.database import Connection
from runguard.history.spend.query import SpendQuery, find_spend
from runguard.history.spend.spikes import last_hours
from runguard.history.trips.stats import trips_of_day
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.wire import CapUse

MOST_NAMES = 20  # of models, and of keys, in one app
_OTHERS = "(others)"
_LIMIT_LABELS = ("scope", "period", "app_id", "key_id")
METRICS = {
    "runguard_spend_usd": ("Spend in this UTC day or month.", ("app_id", "period")),
    "runguard_spend_last_hour_usd": ("Spend in the last 60 minutes.", ("app_id",)),
    "runguard_model_spend_usd": ("Spend in this UTC day, by model.", ("app_id", "model")),
    "runguard_key_spend_usd": ("Spend in this UTC day, by guard key.", ("app_id", "key_id")),
    "runguard_limit_usd": ("A limit of the account, an app or a key.", _LIMIT_LABELS),
    "runguard_limit_spent_usd": ("What counts against that limit in its current period.", _LIMIT_LABELS),
    "runguard_trips": ("Trips in this UTC day.", ("app_id", "check", "mode")),
}

_Sample = tuple[str, tuple[str, ...], float | Decimal]  # the metric, its labels' values and its value


class _Scrape(Collector):
    """Not the library's Gauges: under several workers they go to shared files, and so to the public /metrics."""

    def __init__(self, samples: Iterable[_Sample]) -> None:
        self._values = {
            (name, labels): value for name, labels, value in samples
        }  # each app has the account's limits

    def collect(self) -> Iterable[GaugeMetricFamily]:
        families = {
            name: GaugeMetricFamily(name, text, labels=labels) for name, (text, labels) in METRICS.items()
        }
        for (name, labels), value in self._values.items():
            families[name].add_metric(labels, float(value))
        return families.values()


async def show_account_metrics(call: ApiCall) -> Response:
    services, app_ids = call.services, [app.app_id for app in call.apps]
    await call.catch_up()
    samples = await services.database.read(_history, call.caller.reach, app_ids, services.clock())
    text = generate_latest(_Scrape([*samples, *await _limits(call)]))
    return Response(text, headers={"Cache-Control": "no-store"}, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _history(connection: Connection, reach: Reach, app_ids: Sequence[str], now: float) -> list[_Sample]:
    today, samples = utc(now).date(), list[_Sample]()
    for period, since in (("day", today), ("month", today.replace(day=1))):
        rows = find_spend(connection, reach, SpendQuery(["app_id"], since=since))
        spent = {row.app_id: row.cost_usd for row in rows}
        samples += [("runguard_spend_usd", (app_id, period), spent.get(app_id, 0)) for app_id in app_ids]
    hours = last_hours(connection, reach, now)
    samples += [("runguard_spend_last_hour_usd", (app_id,), hours.get(app_id, 0)) for app_id in app_ids]
    samples += _costliest(connection, reach, "runguard_model_spend_usd", "model", now)
    samples += _costliest(connection, reach, "runguard_key_spend_usd", "key_id", now)
    for app_id, check, is_shadow, trips in trips_of_day(connection, reach, today):
        samples.append(("runguard_trips", (app_id, check, "shadow" if is_shadow else "enforce"), trips))
    return samples


def _costliest(
    connection: Connection, reach: Reach, metric: str, group: Literal["model", "key_id"], now: float
) -> list[_Sample]:
    sums: defaultdict[tuple[str, str], Decimal] = defaultdict(Decimal)
    places: Counter[str | None] = Counter()
    for row in find_spend(
        connection, reach, SpendQuery(["app_id", group], since=utc(now).date(), order="cost")
    ):
        places[row.app_id] += 1
        name = getattr(row, group) if places[row.app_id] <= MOST_NAMES else _OTHERS
        sums[row.app_id or "", name] += row.cost_usd
    return [(metric, labels, usd) for labels, usd in sums.items()]


async def _limits(call: ApiCall) -> list[_Sample]:
    services, apps, uses = call.services, call.apps, []
    for app in apps:
        keys = []
        if app.policy.budget.caps("key"):
            keys = await services.database.read(own_keys, call.caller.reach, app.app_id)
        key_ids = [key.id for key in keys if key.revoked_at is None]
        uses.append(await services.guard.cap_uses(app, key_ids=key_ids))
    samples: list[_Sample] = []
    for app, of_app in zip(apps, uses, strict=True):
        for use in _fullest(of_app):
            is_accounts = use.scope.name == "account"
            if not is_accounts or call.caller.reach.app is None:
                labels = use.scope.name, use.period.name, "" if is_accounts else app.app_id, use.key_id or ""
                samples.append(("runguard_limit_usd", labels, use.cap_usd))
                samples.append(("runguard_limit_spent_usd", labels, use.spent_usd))
    return samples


def _fullest(uses: Iterable[CapUse]) -> Iterable[CapUse]:
    """An app's keys share their limits, so those that have spent most are the nearest to them."""
    places: Counter[str] = Counter()
    for use in sorted(uses, key=lambda use: -use.spent_usd):
        places[use.setting] += 1
        if places[use.setting] <= MOST_NAMES:
            yield use


ENDPOINTS = [
    Endpoint(
        "GET",
        "/api/metrics",
        show_account_metrics,
        "Read spend, limits and trips, for Prometheus",
        response=str,
        media_types=["text/plain"],
    )
]
