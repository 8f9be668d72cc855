"""The audit log: who changed what, when, and from what to what."""

import re
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from pydantic import Field
from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Connection,
    ForeignKey,
    Index,
    Integer,
    Row,
    Table,
    Text,
    delete,
    insert,
    select,
    update,
)

from runguard.accounts.reach import AppNames, Reach
from runguard.common.times import utc
from runguard.common.typed import fold
from runguard.db.paging import Page, Paging, Utc, cut_page
from runguard.db.spellings import spellings
from runguard.db.tables import UserText, UtcDateTime, indexed_name, metadata

RETENTION = timedelta(days=400)
ERASED = "(erased)"
_PRUNED_AT_A_TIME = 5000

# It has no foreign key to an app or a key, since it outlives them.
audit_entries = Table(
    "audit_entries",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("account_id", ForeignKey("accounts.id"), nullable=False),
    Column("at", UtcDateTime, nullable=False),
    Column("actor", UserText, nullable=False),
    Column("actor_key_id", Text),
    Column("action", UserText, nullable=False),
    Column("app_uid", Text),
    Column("app_id", UserText),
    Column("kind", Text, nullable=False),  # of the target
    Column("name", UserText),  # of the target; none for an app, or once it is erased
    Column("before", JSON),
    Column("after", JSON),
    Index("audit_by_account", "account_id", "at", "id"),
    Index("audit_by_app", "app_uid", "action", "at", "id"),
    Index("audit_by_time", "at"),
)


Kind = Literal["account", "app", "key", "provider-key", "channel", "session", "customer", "trip"]
Values = Mapping[str, Any] | None


class Actor(NamedTuple):
    """Who makes a change, and when."""

    account_id: int
    name: str
    at: float
    key_id: str | None = None  # None on the command line


class Target(NamedTuple):
    """What is changed: the account, an app, something of an app's, or a team key."""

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


class AuditPaging(Paging):
    sort_key = tuple[Utc, Annotated[int, Field(ge=0, lt=2**63)]]


class AuditFilter(AuditPaging):
    app_id: str | None = None
    actor: str | None = Field(
        None, description="A key's or a person's name in any letter case, or a key's id."
    )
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
    connection: Connection, reach: Reach, wanted: AuditFilter, now: float, kind: Kind | None = None
) -> Page[Entry]:
    """Newest first."""
    columns = audit_entries.c
    query = select(audit_entries).where(reach.rows_of(audit_entries), columns.at >= utc(now) - RETENTION)
    for name, value in (("app_id", wanted.app_id), ("kind", kind)):
        if value is not None:
            query = query.where(columns[name] == value)
    if (actor := wanted.actor) is not None:
        names = spellings(connection, columns.actor, actor, reach.rows_of(audit_entries))
        query = query.where(columns.actor.in_(names) | (columns.actor_key_id == indexed_name(fold(actor))))
    if action := fold(wanted.action or ""):
        is_of_kind = columns.action.startswith(f"{action}.", autoescape=True)
        query = query.where((columns.action == action) | is_of_kind)
    if wanted.since is not None:
        query = query.where(columns.at >= wanted.since)
    if wanted.until is not None:
        query = query.where(columns.at < wanted.until)
    found = [_entry(row) for row in connection.execute(wanted.narrow(query, columns.at, columns.id))]
    return cut_page(found, wanted.limit, lambda entry: (entry.at, int(entry.id)))


def get_entry(connection: Connection, reach: Reach, kind: Kind, entry_id: int) -> Entry | None:
    columns = audit_entries.c
    query = select(audit_entries).where(
        reach.rows_of(audit_entries), columns.kind == kind, columns.id == entry_id
    )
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
    if row.kind == "account":
        path = ["account"]
    elif row.kind != "app":
        path += [f"{row.kind}s", ERASED if row.name is None else row.name]
    return Entry(
        *(str(row.id), row.at, row.actor, row.actor_key_id, row.action),
        *("/".join(path), row.app_id, row.before, row.after),
    )
