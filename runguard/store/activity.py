"""What an app has been sending, for people who are wiring it up."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, delete, insert, select

from runguard.lib.times import utc
from runguard.store.database import upsert
from runguard.store.events import RETENTION
from runguard.store.tables import app_activity, apps, rejections

REJECTIONS_KEPT = 20
GAPS_KEPT = 20  # of each kind, for each app
ANY_CALL = ""
# The other subjects are checks, or gaps in the metering: one of these kinds, and then a name.
FALLBACK_PRICE = "fallback:"
UNMETERED_ROUTE = "unmetered:"
_GAPS = (FALLBACK_PRICE, UNMETERED_ROUTE)


class Rejection(Struct):
    at: datetime
    path: str
    status: int
    code: str
    detail: str


class AppActivity(Struct):
    last_call_at: datetime | None
    check_ran_at: dict[str, datetime]  # a check that is missing here has never had input
    rejections: list[Rejection]  # newest first
    fallback_priced_at: dict[str, datetime]  # by model, newest first
    unmetered_at: dict[str, datetime]  # by route, newest first


def save_activity(
    connection: Connection,
    seen: Mapping[str, set[str]],
    rejected: Mapping[str, Sequence[Rejection]],
    now: float,
) -> None:
    known = set(connection.scalars(select(apps.c.uid).where(apps.c.uid.in_({*seen, *rejected}))))
    rows = [
        {"app_uid": uid, "subject": subject, "last_at": utc(now)}
        for uid in sorted(known & seen.keys())
        for subject in sorted(seen[uid])
    ]
    if rows:
        statement = upsert(connection, app_activity).on_conflict_do_update(
            index_elements=list(app_activity.primary_key), set_={"last_at": utc(now)}
        )
        connection.execute(statement, rows)
    for uid in sorted(known & seen.keys()):
        for kind in _GAPS:
            if any(subject.startswith(kind) for subject in seen[uid]):
                _keep_latest_gaps(connection, uid, kind)
    for uid in sorted(known & rejected.keys()):
        connection.execute(insert(rejections), [asdict(item) | {"app_uid": uid} for item in rejected[uid]])
        own = rejections.c.app_uid == uid
        latest = select(rejections.c.id).where(own).order_by(rejections.c.id.desc()).limit(REJECTIONS_KEPT)
        connection.execute(delete(rejections).where(own, rejections.c.id.not_in(latest)))


def _keep_latest_gaps(connection: Connection, app_uid: str, kind: str) -> None:
    subject = app_activity.c.subject
    own = (app_activity.c.app_uid == app_uid) & subject.startswith(kind)
    latest = select(subject).where(own).order_by(app_activity.c.last_at.desc(), subject).limit(GAPS_KEPT)
    connection.execute(delete(app_activity).where(own, subject.not_in(latest)))


def get_activity(connection: Connection, app_uid: str) -> AppActivity:
    own = select(app_activity).where(app_activity.c.app_uid == app_uid)
    rows = connection.execute(own.order_by(app_activity.c.last_at.desc(), app_activity.c.subject))
    times = {row.subject: row.last_at for row in rows}
    gaps = [
        {subject.removeprefix(kind): times.pop(subject) for subject in [*times] if subject.startswith(kind)}
        for kind in _GAPS
    ]
    columns = [rejections.c[name] for name in Rejection.__struct_fields__]
    latest = select(*columns).where(rejections.c.app_uid == app_uid).order_by(rejections.c.id.desc())
    return AppActivity(
        times.pop(ANY_CALL, None), times, [Rejection(*row) for row in connection.execute(latest)], *gaps
    )


def prune_activity(connection: Connection, now: float) -> None:
    for kind in _GAPS:
        is_old = app_activity.c.last_at < utc(now) - RETENTION
        connection.execute(delete(app_activity).where(app_activity.c.subject.startswith(kind), is_old))
    connection.execute(delete(rejections).where(rejections.c.at < utc(now) - RETENTION))
