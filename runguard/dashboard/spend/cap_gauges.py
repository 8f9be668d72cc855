"""How much of each cap is used, and how long the rest will last."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from runguard.accounts.key_cache import App
from runguard.accounts.reach import Reach
from runguard.checks.budget import WARN_AT
from runguard.common.money import ZERO
from runguard.common.times import utc
from runguard.dashboard.frame.visit import Visit
from runguard.db.database import Connection
from runguard.history.spend.query import SpendQuery, find_spend
from runguard.state.base import StoreBusyError, StoreUnavailableError
from runguard.wire import CapUse

_DAY = 86_400
_LEAST_SECONDS = 600  # so that one charge just after midnight does not inflate the rate


class Gauge(NamedTuple):
    app: App
    use: CapUse
    now: float
    since_yesterday_usd: Decimal = ZERO  # lets a monthly forecast notice a surge

    @property
    def share(self) -> float:
        return float(self.use.spent_usd / self.use.cap_usd) if self.use.cap_usd else 1

    @property
    def is_default(self) -> bool:
        return self.use.customer_id is None and self.app.policy.budget.has_default_limit

    @property
    def tone(self) -> str:
        return "bad" if self.share >= 1 else "warn" if self.share >= float(WARN_AT) else "good"

    @property
    def period(self) -> str:
        return "today" if self.use.period == "day" else "this month"

    @property
    def began_at(self) -> datetime:
        return datetime.fromisoformat(self.use.began).replace(tzinfo=UTC)

    @property
    def resets_at(self) -> datetime:
        if self.use.period == "day":
            return self.began_at + timedelta(1)
        return (self.began_at + timedelta(31)).replace(day=1)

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
        average = float(self.use.spent_usd) / max(self.now - self.began_at.timestamp(), _LEAST_SECONDS)
        return max(average, float(self.since_yesterday_usd) / (_DAY + self.now % _DAY))


async def read_gauges(
    visit: Visit, apps: Sequence[App], customer_ids: Mapping[str, Sequence[str]]
) -> list[Gauge] | None:
    """The apps' caps and those of some customers, by app id, fullest first. None if they cannot be read."""
    guard = visit.services.guard
    try:
        uses = await asyncio.gather(*(guard.cap_uses(app, customer_ids.get(app.app_id, ())) for app in apps))
    except (StoreUnavailableError, StoreBusyError):
        return None
    gauges = [Gauge(app, use, visit.now) for app, of_app in zip(apps, uses, strict=True) for use in of_app]
    return sorted(gauges, key=lambda gauge: -gauge.share)


def with_recent_spend(connection: Connection, gauges: Sequence[Gauge]) -> list[Gauge]:
    def recent(gauge: Gauge) -> Gauge:
        yesterday = utc(gauge.now - _DAY).date()
        wanted = SpendQuery(customer_id=gauge.use.customer_id, since=yesterday)
        (total,) = find_spend(connection, Reach(gauge.app.account_id, gauge.app), wanted)
        return gauge._replace(since_yesterday_usd=total.cost_usd)

    return [recent(gauge) if gauge.use.period == "month" else gauge for gauge in gauges]
