"""Alerts about caps, and summaries of alerts with one cause."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

MOMENT = sa.DateTime(timezone=True)


def _app() -> sa.Column[str]:
    return sa.Column("app_uid", sa.Text, sa.ForeignKey("apps.uid", ondelete="CASCADE"), nullable=False)


def upgrade() -> None:
    op.create_table(
        "notifications",
        sa.Column("id", sa.Text, primary_key=True),
        _app(),
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("at", MOMENT, nullable=False),
        sa.Column("incident_id", sa.Text, nullable=False),
        sa.Column("data", sa.JSON, nullable=False),
    )
    op.create_index("notifications_by_time", "notifications", ["at"])
    with op.batch_alter_table("deliveries") as deliveries:
        deliveries.add_column(sa.Column("notification_id", sa.Text))
        deliveries.create_foreign_key(
            "deliveries_notification", "notifications", ["notification_id"], ["id"], ondelete="CASCADE"
        )
    op.create_index("deliveries_by_notification", "deliveries", ["notification_id"])
    op.create_table(
        "folded_trips",
        sa.Column("event_id", sa.Text, sa.ForeignKey("events.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("notification_id", sa.Text, nullable=False),
    )
    op.create_table(
        "storms",
        sa.Column("id", sa.Text, primary_key=True),
        _app(),
        sa.Column("ends_at", MOMENT, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("incident_id", sa.Text),
        sa.Column("summaries", sa.Integer, nullable=False),
        sa.Column("summary_id", sa.Text),
        sa.Column("summary_due", MOMENT, nullable=False),
    )
    op.create_table(
        "cap_marks",
        sa.Column("id", sa.Text, primary_key=True),
        _app(),
        sa.Column("ends_at", MOMENT, nullable=False),
        sa.Column("alerted_at_usd", sa.Text),
        sa.Column("spent_at_usd", sa.Text),
        sa.Column("notification_id", sa.Text),
    )
    op.create_index("cap_marks_by_end", "cap_marks", ["ends_at"])
