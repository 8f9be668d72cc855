"""How much of each cap is used, and how long the rest will last."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from runguard.accounts.cap_cache import Caps
from runguard.accounts.key_cache import App
from runguard.accounts.reach import Reach
from runguard.checks.budget import WARN_AT
from runguard.common.ids import key_label
from runguard.common.money import ZERO
from runguard.common.times import utc
from runguard.dashboard.frame.visit import Visit
from runguard.dashboard.rendering import link
from runguard.db.database import Connection
from runguard.history.spend.query import SpendQuery, find_spend
from runguard.history.trips.cap_refusals import CapRefusal
from runguard.state.base import StoreBusyError, StoreUnavailableError
from runguard.wire import CapUse

_DAY = 86_400
_LEAST_SECONDS = 600  # so that one charge early in a period does not inflate the rate


class Gauge(NamedTuple):
    app: App
    use: CapUse
    now: float
    since_yesterday_usd: Decimal = ZERO  # lets a week's or a month's forecast notice a surge
    key_name: str = ""
    is_own: bool = False  # a customer's, in place of the app's for every customer
    refusal: CapRefusal | None = None  # its latest in this period

    @property
    def is_at_limit(self) -> bool:
        return self.share >= 1 or self.refusal is not None

    @property
    def share(self) -> float:
        return float(self.use.spent_usd / self.use.cap_usd) if self.use.cap_usd else 1

    @property
    def is_default(self) -> bool:
        return self.use.setting == "app_daily_usd" and self.app.policy.budget.has_default_limit

    @property
    def tone(self) -> str:
        return "bad" if self.is_at_limit else "warn" if self.share >= float(WARN_AT) else "good"

    @property
    def period(self) -> str:
        return self.use.period.current

    @property
    def owner(self) -> str:
        named = {"account": "The account", "app": self.app.app_id, "key": self.key_name}
        return named.get(self.use.scope.name) or self.use.owner_id or ""

    @property
    def name(self) -> str:
        """Which cap it is, and where it comes from."""
        use, app_id = self.use, self.app.app_id
        cap = f"{use.period.adjective} cap"
        if self.refusal is not None and self.refusal.is_from_overrides:
            return f"The {use.scope.name}'s {cap} in {app_id}, set by the request's overrides"
        if use.scope.name == "account":
            return f"The account's {cap}"
        if self.is_default:
            return "The default limit"
        if self.is_own:
            return f"Their own {cap} in {app_id}"
        whose = f"of each {use.scope.name} of {app_id}" if use.scope.is_one_of_many else f"of {app_id}"
        is_inherited = use.setting not in self.app.own_policy.document.get("budget", {})
        return f"The {cap} {whose}" + (", from the account's policy" if is_inherited else "")

    @property
    def set_at(self) -> str:
        """The page on which it is raised."""
        if self.use.customer_id and f"{self.use.period.adjective}_usd" in Caps._fields:
            return link("/spend", app_id=self.app.app_id, customer_id=self.use.customer_id)
        owner = "/account" if self.use.scope.name == "account" else f"/apps/{self.app.app_id}"
        return link(f"{owner}/policy#budget")

    @property
    def resets_at(self) -> datetime:
        return utc(self.use.resets_at)

    @property
    def projected_usd(self) -> Decimal:
        """The projected spend at the end of the period."""
        return self.use.spent_usd + Decimal(self._usd_a_second * (self.resets_at.timestamp() - self.now))

    @property
    def runs_out_at(self) -> float | None:
        """None if it is spent already, or lasts until it resets."""
        if not 0 < self.share < 1:
            return None
        at = self.now + self.seconds_left
        return at if at < self.resets_at.timestamp() else None

    @property
    def seconds_left(self) -> int:
        """In whole minutes."""
        return 60 * math.ceil(float(self.use.cap_usd - self.use.spent_usd) / self._usd_a_second / 60)

    @property
    def _usd_a_second(self) -> float:
        average = float(self.use.spent_usd) / max(self.now - self.use.began_at, _LEAST_SECONDS)
        return max(average, float(self.since_yesterday_usd) / (_DAY + self.now % _DAY))


async def read_gauges(
    visit: Visit,
    apps: Sequence[App],
    customer_ids: Mapping[str, Sequence[str]],
    key_ids: Mapping[str, Sequence[str]],
) -> list[Gauge] | None:
    """The caps of the account, the apps and some customers and keys, by app id, fullest first.

    None if they cannot be read. A key that is limited to one app does not see the account's.
    """
    guard, keys = visit.services.guard, visit.services.keys
    try:
        uses = await asyncio.gather(
            *(
                guard.cap_uses(app, customer_ids.get(app.app_id, ()), key_ids.get(app.app_id, ()))
                for app in apps
            )
        )
    except (StoreUnavailableError, StoreBusyError):
        return None
    gauges: dict[object, Gauge] = {}
    for app, of_app in zip(apps, uses, strict=True):
        for use in of_app:
            if use.scope.name == "account" and visit.caller.reach.app is not None:
                continue
            key = keys.caller(use.key_id) if use.key_id else None
            gauge = Gauge(app, use, visit.now, key_name=key_label(key.name, key.key_id) if key else "")
            own = visit.services.customer_caps.of(app.uid).get(use.customer_id or "")
            if getattr(own, f"{use.period.adjective}_usd", None) is not None:
                gauge = gauge._replace(is_own=True)
            gauges.setdefault(
                use.setting if use.scope.name == "account" else use, gauge
            )  # each app has the account's
    return sorted(gauges.values(), key=lambda gauge: -gauge.share)


def with_recent_spend(connection: Connection, gauges: Sequence[Gauge]) -> list[Gauge]:
    def recent(gauge: Gauge) -> Gauge:
        use, yesterday = gauge.use, utc(gauge.now - _DAY).date()
        wanted = SpendQuery(customer_id=use.customer_id, key_id=use.key_id, since=yesterday)
        reach = Reach(gauge.app.account_id, None if use.scope.name == "account" else gauge.app)
        (total,) = find_spend(connection, reach, wanted)
        return gauge._replace(since_yesterday_usd=total.cost_usd)

    return [recent(gauge) if gauge.use.period.longest.days > 1 else gauge for gauge in gauges]
