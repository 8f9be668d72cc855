"""Alert channels and their deliveries."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "channels",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("app_uid", sa.Text, sa.ForeignKey("apps.uid"), nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("key_id", sa.Text, nullable=False),
        sa.Column("sealed", sa.Text, nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("disabled_at", MOMENT),
        sa.Column("free_at", MOMENT, nullable=False),
        sa.Column("lease", sa.Text),
    )
    op.create_index("channels_by_app", "channels", ["app_uid"])
    op.create_table(
        "deliveries",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("channel_id", sa.Text, sa.ForeignKey("channels.id", ondelete="CASCADE"), nullable=False),
        sa.Column("event_id", sa.Text, sa.ForeignKey("events.id", ondelete="CASCADE")),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("last_attempt_at", MOMENT),
        sa.Column("next_attempt_at", MOMENT),
        sa.Column("status_code", sa.Integer),
        sa.Column("detail", sa.Text),
    )
    op.create_index("deliveries_by_channel", "deliveries", ["channel_id", "created_at", "id"])
    op.create_index("deliveries_by_event", "deliveries", ["event_id"])
    pending = sa.text("next_attempt_at IS NOT NULL")
    op.create_index(
        "deliveries_pending",
        "deliveries",
        ["channel_id", "next_attempt_at"],
        postgresql_where=pending,
        sqlite_where=pending,
    )
