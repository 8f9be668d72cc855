"""Accounts, apps, keys, events and activity."""

import logging

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    _create_accounts()
    _create_events()
    _create_activity()
    if op.get_bind().dialect.name == "postgresql":
        _index_search()


def _create_accounts() -> None:
    op.create_table(
        "accounts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("created_at", MOMENT, nullable=False),
    )
    op.create_table(
        "apps",
        sa.Column("uid", sa.Text, primary_key=True),
        sa.Column("account_id", sa.Integer, sa.ForeignKey("accounts.id"), nullable=False),
        sa.Column("app_id", sa.Text, nullable=False),
        sa.Column("policy", sa.JSON, nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.UniqueConstraint("account_id", "app_id", name="apps_one_name"),
    )
    op.create_table(
        "keys",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("account_id", sa.Integer, sa.ForeignKey("accounts.id"), nullable=False),
        sa.Column("app_uid", sa.Text, sa.ForeignKey("apps.uid")),
        sa.Column("hash", sa.Text, nullable=False, unique=True),
        sa.Column("prefix", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("revoked_at", MOMENT),
    )
    revisions = op.create_table("directory_revision", sa.Column("revision", sa.Text, primary_key=True))
    op.bulk_insert(revisions, [{"revision": "0"}])


def _create_events() -> None:
    op.create_table(
        "events",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("at", MOMENT, nullable=False),
        sa.Column("account_id", sa.Integer, nullable=False),
        sa.Column("app_id", sa.Text, nullable=False),
        sa.Column("session_id", sa.Text, nullable=False),
        sa.Column("run_id", sa.Text),
        sa.Column("decision_id", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("tool_name", sa.Text),
        sa.Column("worker", sa.Text),
        sa.Column("shadow", sa.Boolean, nullable=False),
        sa.Column("halt", sa.Boolean, nullable=False),
        sa.Column("retryable", sa.Boolean, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
        sa.Column("search", sa.Text, nullable=False),
    )
    op.create_index("events_by_time", "events", ["at"])
    op.create_index("events_by_account", "events", ["account_id", "at", "id"])
    for name, column in {
        "app": "app_id",
        "session": "session_id",
        "reason": "reason",
        "tool": "tool_name",
    }.items():
        op.create_index(f"events_by_{name}", "events", ["account_id", column, "at", "id"])
    op.create_table(
        "event_details",
        sa.Column("event_id", sa.Text, sa.ForeignKey("events.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("evidence", sa.JSON, nullable=False),
        sa.Column("timeline", sa.JSON, nullable=False),
    )
    op.create_table(
        "trip_counts",
        sa.Column("account_id", sa.Integer, primary_key=True),
        sa.Column("day", sa.Date, primary_key=True),
        sa.Column("app_id", sa.Text, primary_key=True),
        sa.Column("reason", sa.Text, primary_key=True),
        sa.Column("tool_name", sa.Text, primary_key=True),
        sa.Column("shadow", sa.Boolean, primary_key=True),
        sa.Column("trips", sa.BigInteger, nullable=False),
    )


def _create_activity() -> None:
    op.create_table(
        "app_activity",
        sa.Column("app_uid", sa.Text, sa.ForeignKey("apps.uid"), primary_key=True),
        sa.Column("subject", sa.Text, primary_key=True),
        sa.Column("last_at", MOMENT, nullable=False),
    )
    op.create_table(
        "rejections",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("app_uid", sa.Text, sa.ForeignKey("apps.uid"), nullable=False),
        sa.Column("at", MOMENT, nullable=False),
        sa.Column("path", sa.Text, nullable=False),
        sa.Column("status", sa.Integer, nullable=False),
        sa.Column("code", sa.Text, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
    )
    op.create_index("rejections_by_app", "rejections", ["app_uid", "id"])


def _index_search() -> None:
    try:
        with op.get_bind().begin_nested():
            op.execute("CREATE EXTENSION IF NOT EXISTS pg_trgm")
            op.execute("CREATE INDEX events_search ON events USING gin (search gin_trgm_ops)")
    except sa.exc.DBAPIError:
        logging.getLogger("runguard").warning(
            "The pg_trgm extension cannot be created, so searching a long history will be slow."
        )
