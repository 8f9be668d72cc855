"""Stopped apps and sessions."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "stops",
        sa.Column("app_uid", sa.Text, sa.ForeignKey("apps.uid", ondelete="CASCADE"), primary_key=True),
        sa.Column("session", sa.Text, primary_key=True),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
    )
