"""The audit log: who changed what, when, and from what to what."""

import re
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple, Protocol

import msgspec
from pydantic import AfterValidator, BaseModel, Field
from sqlalchemy import Connection, Row, delete, insert, select, tuple_, update

from runguard.lib.times import utc
from runguard.store.audit_tables import audit_entries
from runguard.store.events import Utc

RETENTION = timedelta(days=400)
ERASED = "(erased)"
_PRUNED_AT_A_TIME = 5000

Kind = Literal["app", "key", "channel", "session", "customer"]
Values = Mapping[str, Any] | None


class Actor(NamedTuple):
    """Who makes a change, and when."""

    account_id: int
    name: str
    at: float
    key_id: str | None = None  # None on the command line


class AppNames(Protocol):
    uid: str
    app_id: str


class Target(NamedTuple):
    """What is changed: an app, something of an app's, or a team key."""

    app: AppNames | None
    kind: Kind = "app"
    name: str | None = None  # leave it out for a customer or session that is being erased


class Entry(msgspec.Struct):
    id: str
    at: datetime
    actor: str
    actor_key_id: str | None
    action: str
    target: str  # such as apps/shop, apps/shop/sessions/42 or keys/3f9a0c5e11b2
    app_id: str | None
    before: dict[str, Any] | None
    after: dict[str, Any] | None


def _valid_cursor(cursor: str) -> str:
    if entry_number(cursor) is None:
        raise ValueError("send the next_cursor of the page before, unchanged")
    return cursor


class Paging(BaseModel):
    limit: int = Field(50, ge=1, le=500)
    cursor: Annotated[str, AfterValidator(_valid_cursor)] | None = None


class AuditFilter(Paging):
    app_id: str | None = None
    actor: str | None = Field(None, description="A key's name.")
    action: str | None = Field(None, description="Such as key.created, or key for all that concern keys.")
    since: Utc | None = Field(None, description="ISO 8601 or epoch seconds; UTC unless it names a zone.")
    until: Utc | None = Field(None, description="Not included.")


def entry_number(entry_id: str) -> int | None:
    return int(entry_id) if re.fullmatch(r"[0-9]{1,18}", entry_id) else None


def record(
    connection: Connection,
    actor: Actor,
    action: str,
    target: Target,
    before: Values = None,
    after: Values = None,
) -> None:
    """Call this in the change's own transaction. `before` and `after` must hold no secret."""
    app = target.app
    connection.execute(
        insert(audit_entries).values(
            account_id=actor.account_id,
            at=utc(actor.at),
            actor=actor.name,
            actor_key_id=actor.key_id,
            action=action,
            app_uid=app and app.uid,
            app_id=app and app.app_id,
            kind=target.kind,
            name=target.name,
            before=msgspec.to_builtins(before),
            after=msgspec.to_builtins(after),
        )
    )


def find_entries(
    connection: Connection, account_id: int, wanted: AuditFilter, now: float, app_uid: str | None = None
) -> tuple[list[Entry], str | None]:
    """Newest first, and the cursor of the next page."""
    columns = audit_entries.c
    query = select(audit_entries).where(columns.account_id == account_id, columns.at >= utc(now) - RETENTION)
    for name, value in (("app_id", wanted.app_id), ("app_uid", app_uid), ("actor", wanted.actor)):
        if value is not None:
            query = query.where(columns[name] == value)
    if (action := wanted.action) is not None:
        is_of_kind = columns.action.startswith(f"{action}.", autoescape=True)
        query = query.where((columns.action == action) | is_of_kind)
    if wanted.since is not None:
        query = query.where(columns.at >= wanted.since)
    if wanted.until is not None:
        query = query.where(columns.at < wanted.until)
    if wanted.cursor is not None:
        last = select(columns.at, columns.id).where(
            columns.account_id == account_id, columns.id == int(wanted.cursor)
        )
        query = query.where(tuple_(columns.at, columns.id) < last.correlate(None).scalar_subquery())
    rows = connection.execute(query.order_by(columns.at.desc(), columns.id.desc()).limit(wanted.limit + 1))
    found = [_entry(row) for row in rows]
    return found[: wanted.limit], found[wanted.limit - 1].id if len(found) > wanted.limit else None


def get_entry(connection: Connection, app_uid: str, entry_id: int) -> Entry | None:
    query = select(audit_entries).where(audit_entries.c.app_uid == app_uid, audit_entries.c.id == entry_id)
    row = connection.execute(query).first()
    return None if row is None else _entry(row)


def erase_names(connection: Connection, app_uid: str, kind: Kind, names: Collection[str] | None) -> None:
    """Keep the entries about these customers or sessions, but not their ids. None stands for all of them."""
    columns = audit_entries.c
    statement = update(audit_entries).where(columns.app_uid == app_uid, columns.kind == kind)
    if names is not None:
        statement = statement.where(columns.name.in_(names))
    connection.execute(statement.values(name=None))


def prune_audit(connection: Connection, now: float) -> int:
    """Delete some of the entries that are too old, and return how many."""
    old = select(audit_entries.c.id).where(audit_entries.c.at < utc(now) - RETENTION).limit(_PRUNED_AT_A_TIME)
    return connection.execute(delete(audit_entries).where(audit_entries.c.id.in_(old))).rowcount


def _entry(row: Row[Any]) -> Entry:
    path = [] if row.app_id is None else ["apps", row.app_id]
    if row.kind != "app":
        path += [f"{row.kind}s", ERASED if row.name is None else row.name]
    return Entry(
        *(str(row.id), row.at, row.actor, row.actor_key_id, row.action),
        *("/".join(path), row.app_id, row.before, row.after),
    )
