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
ANY_CALL = ""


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
    for uid in sorted(known & rejected.keys()):
        connection.execute(insert(rejections), [asdict(item) | {"app_uid": uid} for item in rejected[uid]])
        own = rejections.c.app_uid == uid
        latest = select(rejections.c.id).where(own).order_by(rejections.c.id.desc()).limit(REJECTIONS_KEPT)
        connection.execute(delete(rejections).where(own, rejections.c.id.not_in(latest)))


def get_activity(connection: Connection, app_uid: str) -> AppActivity:
    rows = connection.execute(select(app_activity).where(app_activity.c.app_uid == app_uid))
    times = {row.subject: row.last_at for row in rows}
    columns = [rejections.c[name] for name in Rejection.__struct_fields__]
    latest = select(*columns).where(rejections.c.app_uid == app_uid).order_by(rejections.c.id.desc())
    return AppActivity(
        times.pop(ANY_CALL, None), times, [Rejection(*row) for row in connection.execute(latest)]
    )


def prune_rejections(connection: Connection, now: float) -> None:
    connection.execute(delete(rejections).where(rejections.c.at < utc(now) - RETENTION))
