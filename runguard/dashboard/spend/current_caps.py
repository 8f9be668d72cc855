"""Which caps the Spend page shows as "Caps right now"."""

from collections.abc import Sequence
from typing import NamedTuple

from runguard.accounts.key_cache import App
from runguard.accounts.queries import own_keys
from runguard.common.limits import LIMITS
from runguard.common.times import utc
from runguard.dashboard.frame.visit import Visit
from runguard.dashboard.spend.cap_gauges import Gauge, read_gauges, with_recent_spend
from runguard.dashboard.spend.periods import preset_period
from runguard.dashboard.spend.report import CUSTOMERS_ON_A_PAGE, Report, during
from runguard.history.spend.query import SpendQuery, find_spend
from runguard.history.trips.cap_refusals import CapRefusal, find_cap_refusals
from runguard.wire import CapUse

_MOST_AT_THEIR_LIMIT = 24
_FULLEST_OTHERS = 4


class CurrentCaps(NamedTuple):
    apps: list[App]  # in a customer's view, those that know the customer
    shown: list[Gauge] | None  # None if they cannot be read
    of_customers: list[Gauge]  # fullest first, with those that are not shown
    more_at_their_limit: bool = False
    more_with_room: bool = False


async def read_current_caps(
    visit: Visit, apps: list[App], report: Report, customer_id: str | None
) -> CurrentCaps:
    """Of all customers' caps, those that refuse someone are shown, and the fullest few of the rest."""
    read, app_id = visit.services.database.read, apps[0].app_id if len(apps) == 1 else None
    refusals, has_older = await read(find_cap_refusals, visit.caller.reach, app_id, customer_id, visit.now)
    known = apps
    if customer_id:
        known = await _apps_of_customer(visit, apps, report, refusals, customer_id)
        apps = known or apps
        customer_ids = {app.app_id: [customer_id] for app in apps}
        key_ids = _owners(refusals, "key")
    else:
        customer_ids, key_ids = await _customers(visit, apps, report, refusals), await _keys(visit, apps)
    if (gauges := await read_gauges(visit, apps, customer_ids, key_ids)) is None:
        return CurrentCaps(known, None, [])
    gauges = _with_refusals(visit, gauges, refusals)
    of_customers = [gauge for gauge in gauges if gauge.use.customer_id]
    at_limit = [gauge for gauge in of_customers if gauge.is_at_limit and not customer_id]
    with_room = [gauge for gauge in of_customers if not gauge.is_at_limit and not customer_id]
    left_out = {gauge.use for gauge in (*at_limit[_MOST_AT_THEIR_LIMIT:], *with_room[_FULLEST_OTHERS:])}
    shown = await read(with_recent_spend, [gauge for gauge in gauges if gauge.use not in left_out])
    more_at_limit = len(at_limit) > _MOST_AT_THEIR_LIMIT or (has_older and not customer_id)
    return CurrentCaps(known, shown, of_customers, more_at_limit, len(with_room) > _FULLEST_OTHERS)


def _with_refusals(visit: Visit, gauges: Sequence[Gauge], refusals: Sequence[CapRefusal]) -> list[Gauge]:
    """Those at their limit first. A refusal is left out if its cap has changed since."""
    by_cap = {_identity(gauge.app.app_id, gauge.use): gauge for gauge in gauges}
    apps = {app.app_id: app for app in visit.apps}
    for refusal in reversed(refusals):
        identity = _identity(refusal.app_id, refusal)
        if identity in by_cap:
            by_cap[identity] = by_cap[identity]._replace(refusal=refusal)
        elif refusal.is_from_overrides and (app := apps.get(refusal.app_id)):
            began = LIMITS[refusal.setting].period.began(visit.now)
            use = CapUse(
                app.uid, refusal.setting, refusal.owner_id, began, refusal.spent_usd, refusal.cap_usd
            )
            by_cap[identity] = Gauge(app, use, visit.now, refusal=refusal)
    return sorted(by_cap.values(), key=lambda gauge: (not gauge.is_at_limit, -gauge.share))


def _identity(app_id: str, cap: CapUse | CapRefusal) -> tuple[object, ...]:
    is_of_account = LIMITS[cap.setting].scope.name == "account"
    return None if is_of_account else app_id, cap.setting, cap.owner_id, cap.cap_usd


def _owners(refusals: Sequence[CapRefusal], scope: str) -> dict[str, list[str]]:
    """The keys or customers that were refused by their caps, by app."""
    owners: dict[str, list[str]] = {}
    for refusal in refusals:
        if refusal.owner_id and LIMITS[refusal.setting].scope.name == scope:
            owners.setdefault(refusal.app_id, []).append(refusal.owner_id)
    return owners


async def _apps_of_customer(
    visit: Visit, apps: list[App], report: Report, refusals: Sequence[CapRefusal], customer_id: str
) -> list[App]:
    own_caps = visit.services.customer_caps
    await own_caps.poll()  # another server may have set them a moment ago
    if len(apps) == 1:
        return apps
    seen_in = {row.app_id for row in report.apps} | {refusal.app_id for refusal in refusals}
    return [app for app in apps if app.app_id in seen_in or customer_id in own_caps.of(app.uid)]


async def _customers(
    visit: Visit, apps: list[App], report: Report, refusals: Sequence[CapRefusal]
) -> dict[str, list[str]]:
    services, rows = visit.services, list(report.customers)
    # Caps apply to today or this month, whatever period is shown, so add those periods' top customers.
    for app in apps:
        if app.policy.budget.caps("customer") or services.customer_caps.of(app.uid):
            top = SpendQuery(["app_id", "customer_id"], app.app_id, order="cost", limit=CUSTOMERS_ON_A_PAGE)
            for preset in ("today", "month"):
                wanted = during(preset_period(preset, utc(visit.now).date()), top)
                rows += await services.database.read(find_spend, visit.caller.reach, wanted)
    customer_ids = _owners(refusals, "customer")
    for row in rows:
        if row.app_id and row.customer_id:
            customer_ids.setdefault(row.app_id, []).append(row.customer_id)
    return customer_ids


async def _keys(visit: Visit, apps: list[App]) -> dict[str, list[str]]:
    key_ids = {}
    for app in apps:
        if app.policy.budget.caps("key"):
            keys = await visit.services.database.read(own_keys, visit.caller.reach, app.app_id)
            key_ids[app.app_id] = [key.id for key in keys if key.revoked_at is None]
    return key_ids
