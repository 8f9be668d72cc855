"""One run, by its id."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, select

from runguard.store.run_tables import RETENTION, runs
from runguard.store.tables import indexed_name


def get_run(
    connection: Connection, app_uids: Collection[str], row_id: str, now: float
) -> dict[str, Any] | None:
    """As it is stored, so its state knows nothing of stops."""
    is_kept = runs.c.last_at >= now - RETENTION.total_seconds()
    query = select(runs).where(runs.c.id == indexed_name(row_id), runs.c.app_uid.in_(app_uids), is_kept)
    row = connection.execute(query).first()
    return None if row is None else row._asdict()
