"""How each channel's latest attempts went, and when a failed alert was resent."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

_LATEST_ATTEMPT = """
    SELECT {} FROM deliveries
    WHERE channel_id = channels.id AND (status = 'delivered' OR detail IS NOT NULL) AND attempts > 0
    ORDER BY last_attempt_at DESC LIMIT 1
"""
_IS_LOST_ALERT = "status = 'failed' AND COALESCE(event_id, notification_id) IS NOT NULL"


def upgrade() -> None:
    op.add_column("channels", sa.Column("failing_since", sa.DateTime(timezone=True)))
    op.add_column("channels", sa.Column("failure", sa.Text))
    op.add_column("channels", sa.Column("dead_since", sa.DateTime(timezone=True)))
    op.add_column("deliveries", sa.Column("resent_at", sa.DateTime(timezone=True)))
    for column, value in (
        ("failing_since", "CASE WHEN status != 'delivered' THEN last_attempt_at END"),
        ("failure", "detail"),
        ("dead_since", f"CASE WHEN {_IS_LOST_ALERT} THEN last_attempt_at END"),
    ):
        op.execute(f"UPDATE channels SET {column} = ({_LATEST_ATTEMPT.format(value)})")
