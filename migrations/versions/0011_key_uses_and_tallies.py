"""When each key was last used, and how often a rejection or a gap has been seen."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "key_uses",
        sa.Column("key_id", sa.Text, sa.ForeignKey("keys.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("last_at", sa.DateTime(timezone=True), nullable=False),
    )
    for table in ("app_activity", "rejections"):
        op.add_column(table, sa.Column("times", sa.BigInteger, nullable=False, server_default="1"))
        op.add_column(table, sa.Column("longest_pause", sa.Integer, nullable=False, server_default="0"))
