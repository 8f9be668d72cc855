"""Gives stand-ins to the credentials that are stored as ids and names. 0020 has done so in trips and alerts."""

import json
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from alembic import op

from runguard.alerts.queueing.outbox import Outbox
from runguard.common.masking.stand_ins import with_stand_ins
from runguard.upgrade.old_rows import rows, table
from runguard.upgrade.renames import Renames
from runguard.wire import kept_name

revision = "0022"
down_revision = "0021"

_NAMES_AT_A_TIME = 5000


def upgrade() -> None:
    connection, renames = op.get_bind(), Renames()
    _rename_runs(connection, renames)
    _rename_customers(connection, renames)
    _rename_models(connection)
    _rename_stops(connection, renames)
    _rename_audited(connection, renames)
    _rename_in_policies(connection)
    renames.store(connection)


def _update(connection: sa.Connection, target: sa.TableClause, old: dict[str, Any], **new: Any) -> None:
    connection.execute(sa.update(target).filter_by(**old).values(new))


def _rename_runs(connection: sa.Connection, renames: Renames) -> None:
    renamers: dict[str, Callable[[str], str]] = {"session_id": renames.learn, "last_tool": kept_name}
    renamers |= dict.fromkeys(("run_id", "customer_id", "model", "flow"), with_stand_ins)
    runs = table("runs", " ".join(("id", *renamers)))
    for run in rows(connection, sa.select(runs), runs.c.id, at_a_time=_NAMES_AT_A_TIME):
        changed = {
            column: new
            for column, rename in renamers.items()
            if (old := getattr(run, column)) and (new := rename(old)) != old
        }
        if changed:
            _update(connection, runs, {"id": run.id}, **changed)


def _rename_customers(connection: sa.Connection, renames: Renames) -> None:
    """In their caps, in their spend, and in the marks that keep an alert about a cap from being sent again."""
    marks = table("cap_marks", "id", "ends_at")
    ends = connection.scalars(sa.select(marks.c.ends_at).distinct())
    days = [end.date() - timedelta(days=1) for end in ends]
    periods = {("day", str(day)) for day in days} | {("month", str(day.replace(day=1))) for day in days}
    for name in ("customer_caps", "spend"):
        owned = table(name, "app_uid customer_id")
        for row in rows(connection, sa.select(owned).distinct(), *owned.c, at_a_time=_NAMES_AT_A_TIME):
            if (customer_id := renames.learn(row.customer_id)) != row.customer_id:
                _update(connection, owned, row._asdict(), customer_id=customer_id)
                key = Outbox(connection, row.app_uid, 0).key
                for period in periods:
                    _update(
                        connection, marks, {"id": key(row.customer_id, *period)}, id=key(customer_id, *period)
                    )


def _rename_models(connection: sa.Connection) -> None:
    spend, totals = (table(name, "app_uid model", "day") for name in ("spend", "spend_totals"))
    key = totals.c.app_uid, totals.c.day, totals.c.model
    for row in rows(connection, sa.select(totals), *key, at_a_time=_NAMES_AT_A_TIME):
        if (model := with_stand_ins(row.model)) != row.model:
            for sums in (spend, totals):
                _update(connection, sums, row._asdict(), model=model)


def _rename_stops(connection: sa.Connection, renames: Renames) -> None:
    stops = table("stops", "app_uid session")
    for row in rows(connection, sa.select(stops), *stops.c):
        if (old := json.loads(row.session)) and (new := renames.learn(old)) != old:
            _update(connection, stops, row._asdict(), session=json.dumps(new, ensure_ascii=False))


def _rename_audited(connection: sa.Connection, renames: Renames) -> None:
    audit = table("audit_entries", "kind name", "id")
    named = sa.select(audit).where(audit.c.kind.in_(("session", "customer")), audit.c.name.is_not(None))
    for entry in rows(connection, named, audit.c.id, at_a_time=_NAMES_AT_A_TIME):
        if (name := renames.learn(entry.name)) != entry.name:
            _update(connection, audit, {"id": entry.id}, name=name)


def _rename_in_policies(connection: sa.Connection) -> None:
    """And in their earlier versions, which can be restored."""
    apps, audit = table("apps", "uid", "policy"), table("audit_entries", "action", "id before after")
    for app in rows(connection, sa.select(apps), apps.c.uid):
        if (policy := _renamed_policy(app.policy)) != app.policy:
            _update(connection, apps, {"uid": app.uid}, policy=policy)
    for entry in rows(connection, sa.select(audit).where(audit.c.action.startswith("policy.")), audit.c.id):
        before, after = _renamed_policy(entry.before), _renamed_policy(entry.after)
        if (before, after) != (entry.before, entry.after):
            _update(connection, audit, {"id": entry.id}, before=before, after=after)


def _renamed_policy(policy: dict[str, Any] | None) -> dict[str, Any] | None:
    if not policy:
        return policy
    budget, spiral = policy.get("budget") or {}, policy.get("spiral") or {}
    if prices := budget.get("prices"):
        renamed = {with_stand_ins(model): price for model, price in prices.items()}
        policy = policy | {"budget": budget | {"prices": renamed}}
    lists = [name for name in ("ignore_tools", "polling_tools") if spiral.get(name)]
    if lists:
        policy = policy | {"spiral": spiral | {name: _renamed_tools(spiral[name]) for name in lists}}
    return policy


def _renamed_tools(names: list[str] | str) -> list[str] | str:
    if isinstance(names, str):  # a policy is stored as it was typed
        return ",".join(map(_renamed_tool, names.split(",")))
    return [*map(_renamed_tool, names)]


def _renamed_tool(name: str) -> str:
    """A wildcard may stand where a secret would, and must not be masked as one."""
    return "*".join(map(with_stand_ins, name.split("*"))) if "*" in name else kept_name(name)
