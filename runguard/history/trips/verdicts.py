"""What operators thought of trips. A mark is part of its trip's row, so it expires and is erased with it."""

from typing import Any

from sqlalchemy import Connection, select, update

from runguard.accounts.audit import Actor, Target, record
from runguard.accounts.reach import Reach
from runguard.accounts.tables import apps, keys
from runguard.common.ids import key_label
from runguard.common.masking.redact import mask
from runguard.common.times import utc
from runguard.db.database import StaleError
from runguard.db.spellings import spellings
from runguard.history.trips.events import visible_events
from runguard.history.trips.tables import events


def mark_trip(
    connection: Connection,
    actor: Actor,
    reach: Reach,
    event_id: str,
    verdict: str | None,
    note: str | None = None,
    replaced: tuple[str | None, str | None] | None = None,
) -> dict[str, Any] | None:
    """With no verdict, take the mark back. Returns the event, or None if there is none within reach.

    Raises StaleError if `replaced` is given, and the trip has another verdict or note.
    """
    query = visible_events(reach, actor.at).where(events.c.id == event_id)
    trip = connection.execute(query.with_for_update(key_share=True)).mappings().first()
    if trip is None:
        return None
    if replaced not in (None, (trip["verdict"], trip["verdict_note"])):
        raise StaleError
    note = mask(note) if verdict and note else None
    if (verdict, note) == (trip["verdict"], trip["verdict_note"]):
        return dict(trip)
    by, at = (_signature(connection, actor), utc(actor.at)) if verdict else (None, None)
    change = update(events).where(events.c.id == event_id)
    connection.execute(change.values(verdict=verdict, verdict_note=note, verdict_by=by, verdict_at=at))

    is_its_app = (apps.c.account_id == actor.account_id) & (apps.c.app_id == trip["app_id"])
    app = connection.execute(select(apps.c.uid, apps.c.app_id).where(is_its_app)).first()
    action = "note_changed" if verdict == trip["verdict"] else "marked" if verdict else "unmarked"
    # The note stays out of the audit log, which outlives the trip and its erasure.
    before, after = {"verdict": trip["verdict"]}, {"verdict": verdict}
    record(connection, actor, f"trip.{action}", Target(app, "trip", event_id), before, after)
    return dict(connection.execute(query).mappings().one())


def _signature(connection: Connection, actor: Actor) -> str:
    """With the key's id, if another team key has its name."""
    others = keys.c.account_id == actor.account_id, keys.c.role.is_not(None), keys.c.id != actor.key_id
    if actor.key_id and spellings(connection, keys.c.name, actor.name, *others):
        return key_label(actor.name, actor.key_id)
    return actor.name
