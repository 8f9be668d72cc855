"""Encrypts the URLs in policies, and puts placeholders in the policies, their history and the audit log."""

import logging
import time
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

from runguard.db.tables import UtcDateTime
from runguard.keyring import KEY_FILE, Keyring
from runguard.routing import may_hold_secret, new_placeholder, replace_urls

revision = "0021"
down_revision = "0020"

log = logging.getLogger("runguard.migrations")

_apps = sa.table("apps", sa.column("uid"), sa.column("policy", sa.JSON))
_audit = sa.table(
    "audit_entries",
    *map(sa.column, ("id", "action", "app_uid")),
    sa.column("at", UtcDateTime),
    sa.column("before", sa.JSON),
    sa.column("after", sa.JSON),
)


def upgrade() -> None:
    table = op.create_table(
        "policy_urls",
        sa.Column("app_uid", sa.Text, sa.ForeignKey("apps.uid"), primary_key=True),
        sa.Column("placeholder", sa.Text, primary_key=True),
        sa.Column("key_id", sa.Text, nullable=False),
        sa.Column("sealed", sa.Text, nullable=False),
        sa.Column("retired_at", UtcDateTime),
    )
    connection, config = op.get_bind(), op.get_context().config
    assert config is not None
    settings = config.attributes["settings"]
    placeholders: dict[tuple[str, str], str] = {}  # by app and URL
    retired_at: dict[tuple[str, str], datetime | None] = {}

    def hidden(app_uid: str, document: dict[str, Any] | None, at: datetime | None) -> dict[str, Any] | None:
        def hide(_: str, url: str) -> str:
            if not may_hold_secret(url):
                return url
            retired_at[app_uid, url] = at
            return placeholders.setdefault((app_uid, url), new_placeholder(url))

        return document and replace_urls(document, hide)

    # Oldest first and the current policies last, so that each URL is left with the time of its last use.
    versions = sa.select(_audit).where(_audit.c.action.startswith("policy.")).order_by(_audit.c.at)
    for entry in connection.execute(versions).all():
        before, after = (hidden(entry.app_uid, each, entry.at) for each in (entry.before, entry.after))
        if (before, after) != (entry.before, entry.after):
            connection.execute(
                sa.update(_audit).where(_audit.c.id == entry.id).values(before=before, after=after)
            )
    policies = {app.uid: app.policy for app in connection.execute(sa.select(_apps))}
    for app_uid, policy in policies.items():
        if (changed := hidden(app_uid, policy, None)) != policy:
            connection.execute(sa.update(_apps).where(_apps.c.uid == app_uid).values(policy=changed))

    keyring, rows = Keyring(settings), []
    for (app_uid, url), placeholder in placeholders.items():
        if app_uid in policies:  # nothing can restore a removed app's policy
            key_id, token = keyring.seal(url)
            row = {"app_uid": app_uid, "placeholder": placeholder, "key_id": key_id, "sealed": token}
            rows.append(row | {"retired_at": retired_at[app_uid, url]})
    if not rows:
        return
    op.bulk_insert(table, rows)
    # So that no server takes its copy of the policies for current.
    connection.execute(
        sa.text("UPDATE directory_revision SET revision = :now"), {"now": f"{time.time_ns():020}-{revision}"}
    )
    if connection.dialect.name == "postgresql" and settings.secret_key is None:
        log.warning(
            "RUNGUARD_SECRET_KEY is not set, so the policies' URLs are now encrypted with %s. Keep that file. No "
            "other machine can relay to them until you set RUNGUARD_SECRET_KEY on every server, this one included.",
            settings.data_dir / KEY_FILE,
        )
