"""Apps now have a default limit of $100 a day. One with no limit gets five times its costliest day, if that is more."""

import time
from collections import defaultdict
from datetime import UTC, datetime
from decimal import ROUND_CEILING, Decimal

import sqlalchemy as sa
from alembic import op

from runguard.common.money import UNLIMITED, dollars, from_parts, plain
from runguard.db.tables import UserText, UtcDateTime

revision = "0017"
down_revision = "0016"

_DEFAULT_USD = 100
_DAYS = "SELECT app_uid, sum(cost_dollars), sum(cost_picos) FROM spend_totals GROUP BY app_uid, day"
_apps = sa.table("apps", *map(sa.column, ("uid", "account_id", "app_id")), sa.column("policy", sa.JSON))
_audit = sa.table(
    "audit_entries",
    *map(sa.column, ("account_id", "action", "app_uid", "app_id", "kind")),
    sa.column("at", UtcDateTime),
    sa.column("actor", UserText),
    sa.column("before", sa.JSON),
    sa.column("after", sa.JSON),
)


def upgrade() -> None:
    connection = op.get_bind()
    costliest: defaultdict[str, Decimal] = defaultdict(Decimal)
    for app_uid, whole, picos in connection.execute(sa.text(_DAYS)):
        costliest[app_uid] = max(costliest[app_uid], from_parts(int(whole), int(picos)))

    for app in connection.execute(sa.select(_apps)).all():
        budget = app.policy.get("budget") or {}
        has_limit = budget.get("app_daily_usd") is not None or budget.get("app_monthly_usd") is not None
        day = min(costliest[app.uid], UNLIMITED).quantize(Decimal("0.01"), ROUND_CEILING)
        if has_limit or 5 * day <= _DEFAULT_USD:
            continue
        policy = app.policy | {"budget": budget | {"app_daily_usd": plain(min(5 * day, UNLIMITED))}}
        connection.execute(sa.update(_apps).where(_apps.c.uid == app.uid).values(policy=policy))
        connection.execute(
            sa.insert(_audit).values(
                account_id=app.account_id,
                at=datetime.now(UTC),
                actor=f"upgrade: 5 times the costliest day ({dollars(day)})",
                action="policy.limit_added",
                app_uid=app.uid,
                app_id=app.app_id,
                kind="app",
                before=app.policy,
                after=policy,
            )
        )
    # So that no server takes its copy of the policies for current.
    connection.execute(
        sa.text("UPDATE directory_revision SET revision = :now"), {"now": f"{time.time_ns():020}-0017"}
    )
